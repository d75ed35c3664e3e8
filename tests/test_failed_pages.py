"""A failed page stays in the job, and the same command tries it again."""

import csv
import json
import sqlite3
import time
from contextlib import closing

import pytest
from pytest_twisted import ensureDeferred
from scrapy.exceptions import DropItem

from tests.spiders import Follow, Lambdas, Unwell
from tests.support import ROOT, crawl, crawl_arguments, environment, scrapy, some_orders, wait_until
from tests.web import Page, graph, name, redirect

SITE = {"A": [f"list{n}" for n in range(6)]}
SITE |= {f"list{n}": [f"item{n}-{m}" for m in range(5)] for n in range(6)}
PAGES = sorted({"A", *(page for links in SITE.values() for page in links)})
BROKEN = ["list1", "list4", "item2-2"]
REASONS = {
    "status": "HTTP 500",
    "callback": "ValueError in callback",
    "pipeline": "ValueError in pipeline",
}
SETTINGS = {"ITEM_PIPELINES": json.dumps({"tests.spiders.UnwellPipeline": 1}), "RETRY_TIMES": 1}


def broken_site(where):
    return SITE | {
        page: Page(SITE.get(page, []), 500 if where == "status" else 200, {"Fail": where})
        for page in BROKEN
    }


@pytest.mark.parametrize("where", REASONS)
@some_orders
@ensureDeferred
async def test_a_later_run_gets_failed_pages_and_what_they_link_to(web, tmp_path, order, where):
    settings = SETTINGS | {"JOBDIR": tmp_path, "STRATEGY_STOP_AT_COVERAGE": 1}
    web.pages = broken_site(where)
    first = await crawl(web, order, Unwell, settings)
    again = await crawl(web, order, Unwell, settings)
    assert sorted(again.fetched) == sorted(BROKEN)
    assert first.stats["strategy/failed"] == again.stats["strategy/failed"] == 3
    assert max(first.stats["strategy/coverage"], again.stats["strategy/coverage"]) < 0.95
    web.pages = SITE
    last = await crawl(web, order, Unwell, settings)
    assert sorted(first.pages + last.pages) == PAGES
    assert [last.stats[f"strategy/{each}"] for each in ("failed", "links", "coverage")] == [
        0,
        36,
        1,
    ]
    assert (await crawl(web, order, Unwell, settings)).fetched == []


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("where", REASONS)
@ensureDeferred
async def test_the_log_the_table_and_status_say_what_failed(web, tmp_path, caplog, where, saved):
    web.pages = broken_site(where)
    settings = {
        "JOBDIR": tmp_path / "job" if saved else None,
        "STRATEGY_PAGE_EXPORT": tmp_path / "p.csv",
    }
    await crawl(web, "Opic", Unwell, SETTINGS | settings)
    (report,) = [
        record.getMessage()
        for record in caplog.records
        if "pages have failed" in record.getMessage()
    ]
    assert f"{REASONS[where]}: 3" in report
    assert "http://site.test/list1" in report
    assert ("same command" in report) == saved
    with open(tmp_path / "p.csv") as file:
        errors = {name(row["url"]): row["error"] for row in csv.DictReader(file) if row["error"]}
    assert errors == dict.fromkeys(BROKEN, REASONS[where])
    if saved:
        status = json.loads(scrapy("strategies", "status", tmp_path / "job", "--json").stdout)
        assert (status["failed"], status["waiting"]) == (3, 0)
        (failure,) = status["failures"]
        assert (failure["reason"], failure["pages"]) == (REASONS[where], 3)
        assert sorted(map(name, failure["examples"])) == sorted(BROKEN)


@ensureDeferred
async def test_answers_are_not_failures(web, tmp_path):
    class Dropping:
        def process_item(self, item):
            raise DropItem("not wanted")

    web.pages = graph("A>gone private B") | {"gone": Page(status=404)}
    web.pages["robots.txt"] = Page(body="User-agent: *\nDisallow: /private")
    settings = {"JOBDIR": tmp_path, "ROBOTSTXT_OBEY": True, "ITEM_PIPELINES": {Dropping: 1}}
    first = await crawl(web, "Importance", settings=settings)
    assert (first.stats["strategy/failed"], first.stats["strategy/coverage"]) == (0, 1)
    assert (await crawl(web, "Importance", settings=settings)).fetched == []


@ensureDeferred
async def test_a_callback_that_raises_halfway_gives_the_rest_later(web, tmp_path):
    class Halfway(Follow):
        def request(self, response, href):
            assert name(href) != self.stop_at
            return response.follow(href, dont_filter=True)

    web.pages = graph("A>B C; C>D")
    settings = {"JOBDIR": tmp_path / "job", "STRATEGY_GRAPH_EXPORT": tmp_path / "g.tsv"}
    await crawl(web, "Opic", Halfway, settings, stop_at="C")
    assert {"C", "D"} <= set((await crawl(web, "Opic", Halfway, settings, stop_at=None)).pages)
    links = {
        tuple(map(name, line.split())) for line in (tmp_path / "g.tsv").read_text().splitlines()[1:]
    }
    assert links == {("A", "B"), ("A", "C"), ("C", "D")}


@ensureDeferred
async def test_a_failed_page_whose_request_cannot_be_saved(web, tmp_path):
    web.pages = graph("A>B p1; p1>p2; p2>C") | {"p2": Page(status=500)}
    await crawl(web, "Opic", Lambdas, {"JOBDIR": tmp_path, "RETRY_TIMES": 0})
    web.pages["p2"] = ["C"]
    assert (await crawl(web, "Opic", Lambdas, {"JOBDIR": tmp_path})).fetched == [
        "A",
        "p1",
        "p2",
        "C",
    ]


@pytest.mark.parametrize("where", REASONS)
def test_workers_keep_failed_pages_for_the_next_run(cluster, web, where):
    web.pages = broken_site(where)
    settings = SETTINGS | {"STRATEGY_HOST_PATIENCE": 0}  # a worker may have no other page to try
    cluster.start_together(2, spider="unwell", STRATEGY_SHARD_BY="url", **settings)
    assert [worker.wait(60) for worker in cluster.workers] == [0, 0]
    assert web.fetched().count("list1") == (2 if where == "status" else 1)
    status = json.loads(cluster.command("status", "--json").stdout)
    assert (status["state"], status["failed"]) == ("finished", 3)
    web.pages = SITE
    cluster.start(spider="unwell", STRATEGY_SHARD_BY="url", **SETTINGS)
    cluster.finish(2)
    assert cluster.pages() == PAGES


@some_orders
@ensureDeferred
async def test_redirects_to_a_known_page_cost_no_site_budget(web, order):
    web.pages = {"A": [*(f"old{n}" for n in range(12)), *range(20)]}
    web.pages |= {f"old{n}": redirect("A") for n in range(12)}
    assert len((await crawl(web, order, settings={"STRATEGY_SITE_BUDGET": 10})).items) == 10


def test_the_recipe_for_a_pipeline_with_batches_loses_nothing(web, spawn, tmp_path):
    recipe = (ROOT / "docs/resuming.md").read_text().split("```python\n")[1].split("```")[0]
    (tmp_path / "recipe.py").write_text(recipe)
    web.pages = {"A": range(400)} | {str(n): Page(seconds=0.05) for n in range(400)}
    pipelines = json.dumps({"recipe.BatchPipeline": 1})
    arguments = crawl_arguments(web, "Importance", "follow", JOBDIR="job", ITEM_PIPELINES=pipelines)
    options = {"cwd": tmp_path, "env": environment(PYTHONPATH=f"{ROOT}:{tmp_path}")}
    process = spawn(arguments, **options)
    wait_until(lambda: len(web.hits) > 260)
    time.sleep(0.3)
    process.kill()
    process.wait()
    scrapy(*arguments, **options)
    with closing(sqlite3.connect(tmp_path / "items.sqlite3")) as database:
        rows = database.execute("SELECT DISTINCT item FROM items").fetchall()
    assert len(rows) == 401
    assert len(web.hits) < 401 + 200
