"""``scrapy strategies order`` and ``compare``."""

import os
from itertools import pairwise

import networkx as nx
from pytest_twisted import ensureDeferred

from scrapy_strategies.analysis.crawled import crawled_web
from scrapy_strategies.analysis.graph_file import read_graph
from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.checkpoint.snapshot import read_directory
from scrapy_strategies.options import Options
from tests.support import (
    ONE_AT_A_TIME,
    ROOT,
    as_web,
    crawl,
    every_order,
    random_site,
    scrapy,
    strategy_of,
)
from tests.web import name, redirect


def strategies(*arguments, cwd, check=True):
    """Run the command outside any project."""
    return scrapy("strategies", *arguments, cwd=cwd, env=dict(os.environ), check=check)


@every_order
@ensureDeferred
async def test_the_simulator_repeats_a_real_crawl(web, order, tmp_path):
    start, web.pages = random_site(len(order), size=120, hosts=3)
    settings = ONE_AT_A_TIME | {"STRATEGY_GRAPH_EXPORT": tmp_path / "graph.tsv"}
    result = await crawl(web, order, settings=settings, begin=start)
    graph = read_graph(tmp_path / "graph.tsv")
    replayed = Replay(graph, strategy_of(order), Options())
    assert [name(graph.urls[page]) for page in replayed] == result.fetched


@every_order
@ensureDeferred
async def test_a_job_is_replayed_with_its_redirects(web, order, tmp_path):
    start, web.pages = random_site(7)
    for page in list(web.pages)[5::9]:
        web.pages[page + "x"], web.pages[page] = web.pages[page], redirect(page + "x")
    result = await crawl(web, order, settings=ONE_AT_A_TIME | {"JOBDIR": tmp_path}, begin=start)
    graph = crawled_web([read_directory(tmp_path)[0]])
    replayed = Replay(graph, strategy_of(order), Options())
    assert [name(graph.urls[page]) for page in replayed] == result.fetched


def test_a_delay_makes_hosts_take_turns():
    pages = [f"http://{host}.test/{n}" for host in "ab" for n in range(5)]
    web = as_web("http://s.test/", {"http://s.test/": pages})
    replay = Replay(web, strategy_of("BreadthFirst"), Options(), concurrency=16, delay=1)
    hosts = [web.urls[page][7] for page in replay]
    assert len(hosts) == 11
    assert all(first != second for first, second in pairwise(hosts))


def test_order_prints_one_url_a_line(tmp_path):
    (tmp_path / "g.csv").write_text("S,A\nS,B\nS,C\nA,C\nA,D\nB,E\nC,D\nC,F\n")
    opic = ["order", "g.csv", "--scheduler", "scrapy_strategies.OpicScheduler"]
    assert strategies(*opic, cwd=tmp_path).stdout.splitlines() == list("SACDBEF")
    assert strategies(*opic, "--start", "C", cwd=tmp_path).stdout.split() == list("CDF")
    for more, message in [
        (["--start", "Z"], "'Z' is not in the graph"),
        (["--scheduler", "x.Y"], "x.Y"),
    ]:
        done = strategies(*opic, *more, cwd=tmp_path, check=False)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
        assert message in done.stderr


def test_compare_measures_recommends_and_reports(tmp_path):
    lines = [f"0\t{n}" for n in range(1, 40)] + [f"{n}\t39" for n in range(1, 39)]
    (tmp_path / "<b>.tsv").write_text("\n".join(lines))
    done = strategies("compare", "<b>.tsv", "--html", "out/report.html", cwd=tmp_path)
    rows = {line.split()[0]: line.split() for line in done.stdout.splitlines() if "%" in line}
    rank = nx.pagerank(
        nx.parse_edgelist(lines, create_using=nx.DiGraph, nodetype=int), tol=1e-12, max_iter=999
    )
    assert rows["BreadthFirst"][1:4] == [f"{sum(map(rank.get, range(n))):.1%}" for n in (2, 4, 10)]
    assert rows["Oracle"][1] == f"{rank[0] + rank[39]:.1%}"
    assert 'SCHEDULER = "scrapy_strategies.' in done.stdout
    assert "partial" not in done.stdout
    report = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;.tsv" in report
    assert 'src="data:image/svg+xml' in report
    assert "http" not in report.split("base64,")[0]


@ensureDeferred
async def test_compare_on_a_partial_job_with_a_custom_order(web, tmp_path):
    start, web.pages = random_site(1, size=200)
    await crawl(
        web, "Opic", settings={"JOBDIR": tmp_path, "CLOSESPIDER_PAGECOUNT": 50}, begin=start
    )
    custom = ["--scheduler", "example.orders.MostLinkedScheduler"]
    output = strategies("compare", tmp_path, *custom, cwd=ROOT / "example_project").stdout
    assert "This is a partial crawl" in output
    assert "Items at 10%" in output
    assert "\nMostLinked " in output
