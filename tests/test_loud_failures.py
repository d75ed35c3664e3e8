"""Whenever work was not saved or not done, the finish reason and the exit code say so."""

import json
import re
import resource

import pytest
import scrapy as scrapy_module
from pytest_twisted import ensureDeferred

from scrapy_strategies import Strategy, StrategyScheduler
from tests.spiders import Counting, Follow
from tests.support import ONE_AT_A_TIME, STOCK, crawl, crawl_arguments, read_pages, scrapy
from tests.web import graph, name, url


def finish_reason(log):
    return re.search(r"'finish_reason': '(\w+)'", log)[1]


def changed(extension):
    return json.dumps({f"tests.changed_scrapy.{extension}": 0})


@pytest.mark.parametrize(
    "change",
    [
        "CoroutineDownloadHook",
        "UnusedDownloadHook",
        "UnusedOutputHook",
        "UnusedErrorHook",
        "UnusedTransferHook",
        "UnusedStartHook",
        "UnusedLoadHook",
        "UnusedPersistHook",
        "MissingHook",
        "NoDownloadSlots",
    ],
)
def test_a_changed_scrapy_stops_the_crawl_and_the_job_loses_nothing(web, tmp_path, change):
    web.pages = graph("A>B C; B>raises; C>D")
    feed = tmp_path / "items.jsonl"
    arguments = crawl_arguments(web, "Opic", "raising", "-o", feed, JOBDIR=tmp_path / "job")
    done = scrapy(*arguments, "-s", f"EXTENSIONS={changed(change)}", check=False)
    assert done.returncode == 1
    assert re.search(rf"ERROR: .*Scrapy {re.escape(scrapy_module.__version__)}", done.stderr)
    if change != "UnusedPersistHook":  # that one shows only after the stats have been logged
        assert "'finish_reason': 'finished'" not in done.stderr
    scrapy(*arguments)
    assert set(read_pages(feed)) == set("ABCD")


def test_the_changed_scrapy_itself_works(web, tmp_path):
    web.pages = graph("A>B C")
    feed, extensions = tmp_path / "items.jsonl", changed("CoroutineDownloadHook")
    scrapy(*crawl_arguments(web, STOCK, "follow", "-o", feed, EXTENSIONS=extensions))
    assert read_pages(feed) == list("ABC")


@pytest.mark.parametrize("when", ["last_page", "closed"])
def test_a_last_commit_that_fails(web, tmp_path, when):
    web.pages = graph("A>last")
    arguments = crawl_arguments(web, "Opic", "growing_state", "-a", f"when={when}", JOBDIR=tmp_path)
    done = scrapy(*arguments, check=False, limits={resource.RLIMIT_FSIZE: 500_000})
    assert (done.returncode, finish_reason(done.stderr)) == (1, "job_not_saved")
    assert finish_reason(scrapy(*arguments).stderr) == "finished"


def test_an_sqlite_that_takes_999_variables(web, tmp_path):
    web.pages = {"A": range(1500)}
    settings = {"JOBDIR": tmp_path, "EXTENSIONS": changed("OldSqlite"), "CLOSESPIDER_PAGECOUNT": 20}
    done = scrapy(*crawl_arguments(web, "Opic", **settings))
    assert finish_reason(done.stderr) == "closespider_pagecount"
    status = json.loads(scrapy("strategies", "status", tmp_path, "--json").stdout)
    assert status["fetched"] + status["waiting"] == 1501


def outcome(result):
    return result.stats["finish_reason"], result.stats["finish_reason_error"]


@pytest.mark.parametrize("hook", ["discovered", "visited", "refresh_due"])
@ensureDeferred
async def test_an_order_that_raises(web, hook, caplog):
    def broken(*arguments):
        raise KeyError("my mistake")

    class Broken(StrategyScheduler):
        strategy = type("Broken", (Strategy,), {hook: broken})

    web.pages = graph("A>B")
    assert outcome(await crawl(web, Broken)) == ("scheduler_error", True)
    assert "my mistake" in caplog.text


class Fragile:
    can_load = True

    def __getstate__(self):
        return {"some": "state"}

    def __setstate__(self, state):
        assert Fragile.can_load


@ensureDeferred
async def test_saved_requests_that_cannot_be_read(web, tmp_path, monkeypatch):
    class Carrying(Follow):
        def request(self, response, href):
            return response.follow(href, meta={"x": Fragile() if name(href) == "B" else 0})

    web.pages = graph("A>B C")
    monkeypatch.setattr(Fragile, "can_load", False)
    first = await crawl(web, "Opic", Carrying, {"JOBDIR": tmp_path})
    assert (first.pages, outcome(first)) == (["A", "C"], ("requests_unreadable", True))
    monkeypatch.undo()
    second = await crawl(web, "Opic", Carrying, {"JOBDIR": tmp_path})
    assert (second.pages, outcome(second)) == (["B"], ("finished", False))


@ensureDeferred
async def test_a_spider_state_that_cannot_be_saved(web, tmp_path):
    class Unpicklable(Counting):
        def item(self, response):
            self.state["function"] = lambda: None
            return super().item(response)

    web.pages = graph("A>B")
    result = await crawl(web, "Opic", Unpicklable, {"JOBDIR": tmp_path})
    assert (result.pages, outcome(result)) == (["A", "B"], ("state_not_saved", True))


@ensureDeferred
async def test_an_export_that_cannot_be_written(web, tmp_path):
    class Blocking(Follow):
        def item(self, response):
            (tmp_path / "out").write_text("a file where the folder should be")

    settings = {"STRATEGY_GRAPH_EXPORT": tmp_path / "out/graph.tsv"}
    assert outcome(await crawl(web, "Opic", Blocking, settings)) == ("export_failed", True)


@ensureDeferred
async def test_a_fingerprinter_that_raises_costs_one_request_as_under_stock(web):
    class Picky:
        def fingerprint(self, request):
            assert name(request.url) != "B"
            return request.url.encode()

    web.pages = graph("A>B C")
    for order in (STOCK, "Opic"):
        result = await crawl(web, order, settings={"REQUEST_FINGERPRINTER_CLASS": Picky})
        assert (result.pages, outcome(result)) == (["A", "C"], ("finished", False))


@ensureDeferred
async def test_a_bad_link_weight_does_not_log_a_password(web, caplog):
    class Weighing(Follow):
        def request(self, response, href):
            return response.follow(href, meta={"link_weight": "heavy"})

    web.pages = {"A": [url("B").replace("//", "//user:hunter2@")]}
    await crawl(web, "Opic", Weighing, ONE_AT_A_TIME)
    assert "link_weight" in caplog.text
    assert "hunter2" not in caplog.text
