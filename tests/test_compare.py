"""``compare`` in several processes, and with a start page that reaches little."""

import os
import re
import signal
import subprocess
import sys

import networkx as nx
import pytest

from tests.support import ROOT, scrapy, wait_until

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
OWN_SCHEDULERS = """
import os, pathlib, time
from scrapy_strategies import Strategy, StrategyScheduler

def scheduler(on_discovery):
    class Local(Strategy):
        def discovered(self, page, url, source):
            self.scores[page] = on_discovery(url)
    return type("Scheduler", (StrategyScheduler,), {"strategy": Local})

def sleep(url):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(200)

Longest, Sleepy, Broken = scheduler(len), scheduler(sleep), scheduler(lambda url: 1 / 0)
Killed = scheduler(lambda url: os.kill(os.getpid(), 9))
"""


def launch(folder, *arguments, method=None):
    code = (
        f"import multiprocessing, scrapy.cmdline; multiprocessing.set_start_method({method!r});"
        "scrapy.cmdline.execute()"
    )
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code, "strategies", *arguments],
        cwd=folder,
        env=ENVIRONMENT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def run(folder, *arguments):
    done = scrapy("strategies", *arguments, cwd=folder, env=ENVIRONMENT)
    return done.stdout, done.stderr


@pytest.fixture
def folder(tmp_path):
    graph = nx.gnm_random_graph(300, 1500, seed=2, directed=True)
    graph.add_edges_from((page % 7, page) for page in range(300, 400))  # pages of equal rank
    nx.write_edgelist(graph, tmp_path / "g.txt", data=False)
    (tmp_path / "mine.py").write_text(OWN_SCHEDULERS)
    return tmp_path


@pytest.mark.parametrize("method", [None, "spawn"])
def test_several_processes_print_what_one_does(folder, method):
    command = ["compare", "g.txt", "--scheduler", "mine.Longest", "--processes"]
    alone = run(folder, *command, "1")
    assert "\nLongest " in alone[0]
    assert launch(folder, *command, "2", method=method).communicate(timeout=200) == alone


def test_the_baselines_are_the_same_with_and_without_a_frontier(folder):
    unspent_budget = ["-s", "STRATEGY_SITE_BUDGET=1000"]
    assert run(folder, "compare", "g.txt") == run(folder, "compare", "g.txt", *unspent_budget)


@pytest.mark.parametrize(
    ("scheduler", "cause"), [("mine.Broken", "ZeroDivisionError"), ("mine.Killed", "signal 9")]
)
def test_a_replay_that_fails_ends_the_command(folder, scheduler, cause):
    process = launch(folder, "compare", "g.txt", "--scheduler", scheduler, "--processes", "2")
    output, errors = process.communicate(timeout=100)
    assert (process.returncode, output) == (1, "")
    assert cause in errors
    assert f"The replay of {scheduler}" in errors


def test_ctrl_c_leaves_no_process(folder):
    process = launch(folder, "compare", "g.txt", "--scheduler", "mine.Sleepy", "--processes", "2")
    wait_until(lambda: any(folder.glob("*.pid")))
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=100)
    assert process.returncode
    with pytest.raises(ProcessLookupError):
        os.kill(int(next(folder.glob("*.pid")).stem), 0)


def test_a_start_page_that_reaches_little(tmp_path):
    graph = nx.DiGraph([("corner", "end"), ("end", "corner"), ("end", "last"), ("5", "corner")])
    graph.update(nx.relabel_nodes(nx.balanced_tree(3, 4, nx.DiGraph), str))
    nx.write_edgelist(graph, tmp_path / "g.txt", data=False)
    pages, warning = run(tmp_path, "order", "g.txt")
    assert pages.split() == ["corner", "end", "last"]
    output = run(tmp_path, "compare", "g.txt", "--html", "report.html")[0]
    assert output.startswith("3 pages and 3 links\n")
    for text in (warning, output, (tmp_path / "report.html").read_text()):
        assert f"reaches only 3 of {len(graph)} pages" in text
        assert "SCHEDULER" not in text
        better = re.search(r"--start (\S+) reaches", text)[1]
        assert len(nx.descendants(graph, better)) == len(graph) - 1
    assert not run(tmp_path, "order", "g.txt", "--start", better)[1]
    assert "SCHEDULER" in run(tmp_path, "compare", "g.txt", "--start", better)[0]


def test_a_page_table_of_another_site_is_refused(folder):
    (folder / "pages.csv").write_text("url,items\nhttp://other.test/,1\n")
    errors = launch(folder, "compare", "g.txt", "--pages", "pages.csv").communicate(timeout=100)[1]
    assert "no item count for any page of the graph" in errors
