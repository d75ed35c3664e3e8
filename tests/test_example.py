"""The example project, and the custom order in it."""

import json
import os
import re
import shutil
import subprocess
import sys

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


def test_the_demo_shows_more_items_than_stock_scrapy_gets(tmp_path):
    project = shutil.copytree(PROJECT, tmp_path / "project")
    done = subprocess.run([sys.executable, project / "demo.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "ERROR" not in done.stderr
    items = {
        name: int(n) for name, n in re.findall(r"(?m)^(\w+)[ A-Za-z]* (\d+) +\S+ #", done.stdout)
    }
    assert len(items) == 8
    assert items["ItemsFirst"] > 1.5 * items["Stock"]
    second_day = re.search(r"Day 2: (\d+) downloads for 244 products: (.*)", done.stdout)
    assert int(second_day[1]) < 450
    assert second_day[2] == "8 new, 12 changed, 4 removed"
    assert 'SCHEDULER = "scrapy_strategies.ItemsFirstScheduler"' in done.stdout
    assert "Items per request" in (tmp_path / "demo-output/report.html").read_text()
    assert (tmp_path / "demo-output/items.png").is_file()


def test_the_docs_show_the_custom_order_as_it_is():
    source = (PROJECT / "example/orders.py").read_text()
    assert len(source.splitlines()) < 25
    assert source.partition("\n\n")[2] in (ROOT / "docs/custom-orders.md").read_text()
