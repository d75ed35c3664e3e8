PYTHON ?= python3
BIN = .venv/bin
READY = .venv/.ready
BENCHMARKS ?= doc_sites extractor shapes queues ranking
RELEASES ?= 2.14 2.15 2.16 2.17 2.18 2.19 2.20
# Python compiles only what is imported, and keeps it. pip would compile everything.
INSTALL = pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test releases lint bench

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m $(INSTALL) --editable ".[report]"
	touch $@

$(READY)-dev: $(READY)
	$(BIN)/python -m $(INSTALL) --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/python example_project/demo.py

test: $(READY)-dev
	$(BIN)/python -m pytest --numprocesses 6 --dist worksteal

# The tests are copied, so that they import the wheel and not the source beside them.
releases: $(READY)-dev
	rm -rf build/wheel
	$(BIN)/python -m build --wheel --no-isolation --outdir build/wheel
	set -e; for release in $(RELEASES); do \
		folder=build/scrapy-$$release; rm -rf $$folder; \
		$(BIN)/python -m venv --without-pip $$folder; \
		PIP_PYTHON=$$folder $(BIN)/python -m $(INSTALL) "$$(ls build/wheel/*.whl)[redis]" \
			"scrapy==$$release.*" networkx pytest-timeout pytest-twisted pytest-xdist; \
		cp -r tests pyproject.toml $$folder; \
		(cd $$folder && OTHER_PYTHON=$(CURDIR)/$(BIN)/python bin/python -m pytest \
			--numprocesses 4 -m releases $$(grep -l mark.releases tests/test_*.py)); \
	done

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)-dev
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit 1; done
