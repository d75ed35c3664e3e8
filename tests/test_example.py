"""The example project, and the custom order in it."""

import json
import os

from tests.support import ROOT, scrapy

PROJECT = ROOT / "example_project"
CUSTOM = ["-s", "SCHEDULER=example.orders.MostLinkedScheduler", "-s", "CONCURRENT_REQUESTS=1"]


def run(*arguments):
    return scrapy(*arguments, cwd=PROJECT, env=dict(os.environ)).stdout


def test_the_custom_order_is_the_same_live_resumed_and_simulated(tmp_path):
    live, resumed, graph = tmp_path / "live.jsonl", tmp_path / "resumed.jsonl", tmp_path / "g.tsv"
    run("crawl", "site", *CUSTOM, "-O", live, "-s", f"STRATEGY_GRAPH_EXPORT={graph}")
    for pages in (100, 0):
        job = ["-s", f"JOBDIR={tmp_path}/job", "-s", f"CLOSESPIDER_PAGECOUNT={pages}"]
        run("crawl", "site", *CUSTOM, *job, "-o", resumed)
    urls = [json.loads(line)["url"] for line in live.read_text().splitlines()]
    assert len(urls) > 300
    assert resumed.read_text() == live.read_text()
    assert run("strategies", "order", graph, *CUSTOM).split() == urls


def test_the_docs_show_the_custom_order_as_it_is():
    source = (PROJECT / "example/orders.py").read_text()
    assert len(source.splitlines()) < 25
    assert source.partition("\n\n")[2] in (ROOT / "docs/custom-orders.md").read_text()
