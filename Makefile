PYTHON ?= python3
BIN = .venv/bin
READY = .venv/.ready
BENCHMARKS ?= doc_sites extractor shapes queues ranking

.PHONY: demo test lint bench

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[report]"
	touch $@

$(READY)-dev: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/python example_project/demo.py

test: $(READY)-dev
	$(BIN)/python -m compileall -q scrapy_strategies tests
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)-dev
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit 1; done
