"""A job that is stopped cleanly, and jobs that must be refused."""

import asyncio
import hashlib
import json
import os
import random
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
import scrapy as scrapy_module
from pytest_twisted import ensureDeferred
from scrapy.exceptions import CloseSpider
from scrapy.http import JsonRequest

from scrapy_strategies import StrategyError
from scrapy_strategies.checkpoint.sqlite import DATABASE
from tests.spiders import Closing, Counting, Follow, Lambdas, LambdaStart, StartUrls
from tests.support import (
    ONE_AT_A_TIME,
    STOCK,
    crawl,
    crawl_arguments,
    every_order,
    random_site,
    same_as_stock,
    scrapy,
)
from tests.web import graph, name, redirect, url


@pytest.fixture
def job(tmp_path):
    return {"JOBDIR": tmp_path / "job", **ONE_AT_A_TIME}


def stop_after(pages):
    return {"CLOSESPIDER_PAGECOUNT": pages}


def files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


@every_order
@ensureDeferred
async def test_a_resumed_crawl_has_the_order_of_an_unbroken_one(web, order, job):
    _, web.pages = random_site(6, size=90, hosts=3)
    for page in list(web.pages)[7::11]:
        web.pages[page + "x"], web.pages[page] = web.pages[page], redirect(page + "x")
    begin = list(web.pages)[:3]
    unbroken = await crawl(web, order, StartUrls, ONE_AT_A_TIME, begin=begin)
    fetched = []
    for pages in (1, 4, 17, 30, 0):
        part = await crawl(web, order, StartUrls, job | stop_after(pages), begin=begin)
        fetched += part.fetched
    assert fetched == unbroken.fetched
    assert part.stats["strategy/links"] == unbroken.stats["strategy/links"]


@ensureDeferred
async def test_a_resume_may_switch_the_order(web, job):
    start, web.pages = random_site(8, size=80, hosts=2)
    fetched = []
    for order in [
        "BreadthFirst",
        "Importance",
        "DepthFirst",
        "Opic",
        "LargeSiteFirst",
        "Importance",
    ]:
        fetched += (await crawl(web, order, settings=job | stop_after(10), begin=start)).fetched
    fetched += (await crawl(web, "PartialPageRank", settings=job, begin=start)).fetched
    assert sorted(fetched) == sorted(web.pages)


@ensureDeferred
async def test_the_new_order_has_its_own_scores_for_the_old_links(web, job):
    web.pages = graph("S>A B C; A>C D; B>E; C>D F")
    await crawl(web, "BreadthFirst", settings=job | stop_after(2), begin="S")
    assert (await crawl(web, "Opic", settings=job, begin="S")).fetched == list("CDBEF")


@ensureDeferred
async def test_start_pages_are_not_fetched_again_but_new_ones_are(web, job):
    first = await crawl(web, "Opic", StartUrls, job | stop_after(2), begin="A A B")
    second = await crawl(web, "Opic", StartUrls, job, begin="A A B C")
    assert (first.fetched, second.fetched) == (["A", "A"], ["B", "C"])


@every_order
@ensureDeferred
async def test_a_finished_job_that_is_run_again_gets_what_stock_scrapy_gets(
    web, order, tmp_path, caplog
):
    fetched = {}
    for each in (STOCK, order):
        settings = {"JOBDIR": tmp_path / each}
        web.pages = {"A": range(5)}
        await crawl(web, each, StartUrls, settings)
        web.pages = {"A": range(25)}
        first = await crawl(web, each, StartUrls, settings | ONE_AT_A_TIME | stop_after(4))
        rest = await crawl(web, each, StartUrls, settings)
        fetched[each] = first.fetched + rest.fetched
    assert set(fetched[order]) == set(fetched[STOCK])
    assert sorted(fetched[order]) == sorted(["A", *map(str, range(5, 25))])
    assert "has already finished" in caplog.text


@ensureDeferred
async def test_spider_state_and_file_modes(web, job):
    class Noting(Counting):
        def closed(self, reason):
            self.state["reasons"] = [*self.state.get("reasons", ()), reason]

    web.pages = {"A": range(9)}
    await crawl(web, "Opic", Noting, job | stop_after(4))
    await crawl(web, "Opic", Noting, job)
    state = (await crawl(web, "Opic", Noting, job)).crawler.spider.state
    assert state == {"pages": 10, "reasons": ["closespider_pagecount", "finished", "finished"]}
    assert {stat.S_IMODE(path.stat().st_mode) for path in job["JOBDIR"].iterdir()} == {0o600}


@ensureDeferred
async def test_requests_come_back_whole(web, tmp_path):
    class Varied(Follow):
        def parse(self, response):
            yield JsonRequest(url("j"), self.show, data={"a": 1}, dumps_kwargs={"indent": 1})
            yield scrapy_module.Request(
                url("r"),
                self.show,
                errback=self.show,
                cookies={"c": "d"},
                flags=["flag"],
                meta={"set": {1}},
                cb_kwargs={"extra": [2]},
                encoding="latin1",
                priority=4,
            )

        def show(self, response, **extra):
            fields = response.request.replace().to_dict(spider=self)
            fields["meta"] = fields["meta"].get("set")
            yield fields | {"id": 0, "parent_id": 0, "extra": extra}

    ours, _ = await same_as_stock(web, "Opic", Varied)
    saved = await crawl(web, "Opic", Varied, {"JOBDIR": tmp_path})
    assert saved.sorted_items == ours.sorted_items
    assert saved.stats["scheduler/dequeued/disk"] == 3


@every_order
@ensureDeferred
async def test_priority_holds_between_saved_and_unsaved_requests(web, order, job):
    class Mixed(Follow):
        def parse(self, response):
            yield response.follow("low", lambda response: None, priority=-1)
            yield response.follow("high", self.item, priority=1)
            yield response.follow("top", lambda response: None, priority=2)

    result = await crawl(web, order, Mixed, job)
    assert result.fetched == ["A", "top", "high", "low"]
    assert result.stats["scheduler/unserializable"] == 2


@ensureDeferred
async def test_a_request_that_cannot_be_saved_comes_back(web, job):
    web.pages = graph("A>B p1; B>C; p1>D p2; p2>p3")
    first = await crawl(web, "BreadthFirst", Lambdas, job | stop_after(5))
    second = await crawl(web, "BreadthFirst", Lambdas, job)
    assert first.fetched == ["A", "B", "p1", "C", "D"]
    assert second.fetched == ["A", "p1", "p2", "p3"]
    assert second.stats["strategy/links"] == 6


@ensureDeferred
async def test_a_start_request_that_cannot_be_saved_comes_back(web, job):
    await crawl(web, "Opic", LambdaStart, job | stop_after(1), begin="A B")
    assert (await crawl(web, "Opic", LambdaStart, job, begin="A B")).fetched == ["B"]


@ensureDeferred
async def test_a_page_whose_callback_closes_the_spider_is_not_done(web, job):
    class Banned(Follow):
        def parse(self, response):
            if name(response.url) == "B":
                raise CloseSpider("banned")
            return super().parse(response)

    web.pages = graph("A>B; B>C")
    await crawl(web, "Opic", Banned, job)
    assert (await crawl(web, "Opic", Follow, job)).pages == ["B", "C"]


@pytest.mark.parametrize("concurrency", [1, 16])
@every_order
@ensureDeferred
async def test_a_page_that_always_closes_the_spider_goes_last(web, order, job, concurrency):
    job["CONCURRENT_REQUESTS"] = concurrency
    web.pages = {"A": ["ban", "0"]} | {str(n): [n + 1] for n in range(12)}
    pages = []
    for _ in range(2):
        result = await crawl(web, order, Closing, job)
        assert result.stats["finish_reason"] == "banned"
        pages += result.pages
    assert len(pages) == 14
    assert result.fetched[-1] == "ban"


@ensureDeferred
async def test_pages_that_close_the_spider_take_turns(web, job):
    web.pages = {"A": ["1ban", "2ban"]}
    fetched = [(await crawl(web, "Opic", Closing, job)).fetched[-1] for _ in range(4)]
    assert fetched == ["1ban", "2ban", "1ban", "2ban"]


@ensureDeferred
async def test_a_large_spider_state_is_not_pickled_for_every_commit(web, tmp_path):
    class Large(Counting):
        def item(self, response):
            if "entries" not in self.state:
                self.state["entries"] = {n: {"title": str(n)} for n in range(100_000)}
                self.state["spy"] = PickleCounter()
            return super().item(response)

    web.pages = {"A": range(20)}
    settings = {"JOBDIR": tmp_path, "DOWNLOAD_DELAY": 0.25}
    PickleCounter.count = 0
    await crawl(web, "Opic", Large, settings)
    assert PickleCounter.count <= 4
    assert (await crawl(web, "Opic", Large, settings)).crawler.spider.state["pages"] == 21


class PickleCounter:
    def __getstate__(self):
        PickleCounter.count += 1


@ensureDeferred
async def test_a_larger_site_budget_brings_pages_back(web, job):
    web.pages = {"A": range(9)}
    for budget, pages in [(4, 4), (4, 0), (7, 3)]:
        result = await crawl(web, "Opic", settings=job | {"STRATEGY_SITE_BUDGET": budget})
        assert len(result.fetched) == pages


def stock_job(directory):
    shutil.rmtree(directory)
    (directory / "requests.queue").mkdir(parents=True)
    (directory / "requests.queue/active.json").write_text("{}")


def newer_job(directory):
    with closing(sqlite3.connect(directory / DATABASE)) as database:
        database.execute("PRAGMA user_version = 99")


def cut_short(directory):
    os.truncate(directory / DATABASE, (directory / DATABASE).stat().st_size // 2)


def emptied(directory):
    os.truncate(directory / DATABASE, 0)


def overwritten(directory):
    (directory / DATABASE).write_bytes(random.Random(0).randbytes(9000))


def one_byte_changed(directory):
    data = (directory / DATABASE).read_bytes()
    (directory / DATABASE).write_bytes(data.replace(b"site.test/77", b"site.test/78"))


def rows_deleted(directory):
    with closing(sqlite3.connect(directory / DATABASE)) as database, database:
        database.execute("DELETE FROM requests WHERE ticket = 50")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (stock_job, "Scrapy's own scheduler"),
        (newer_job, "has format 99"),
        *(
            (each, "damaged")
            for each in (cut_short, emptied, overwritten, one_byte_changed, rows_deleted)
        ),
    ],
)
@ensureDeferred
async def test_a_job_that_cannot_be_used_is_refused_and_untouched(web, job, change, message):
    web.pages = {"A": range(100)}
    await crawl(web, "Opic", settings=job | stop_after(3))
    change(job["JOBDIR"])
    before = files(job["JOBDIR"])
    with pytest.raises(StrategyError, match=message):
        await crawl(web, "Opic", settings=job)
    assert files(job["JOBDIR"]) == before


@ensureDeferred
async def test_a_real_job_of_stock_scrapy_is_refused(web, job):
    await crawl(web, STOCK, settings=job)
    with pytest.raises(StrategyError, match="Scrapy's own scheduler"):
        await crawl(web, "Opic", settings=job)


@ensureDeferred
async def test_another_spider_and_a_renamed_callback_are_refused(web, job):
    class Before(Follow):
        def request(self, response, href):
            return response.follow(href, self.parse_product)

        def parse_product(self, response):
            yield self.item(response)

    web.pages = {"A": range(5)}
    await crawl(web, "Opic", Before, job | stop_after(2))
    before = files(job["JOBDIR"])
    for spider, message in [
        (Counting, "spider 'follow', not 'counting'"),
        (Follow, "parse_product"),
    ]:
        with pytest.raises(StrategyError, match=message):
            await crawl(web, "Opic", spider, job)
    assert files(job["JOBDIR"]) == before
    assert len((await crawl(web, "Opic", Before, job)).items) == 4


@ensureDeferred
async def test_inspecting_commands_leave_the_job_alone(web, job):
    web.pages = {"A": range(5)}
    await crawl(web, "Opic", settings=job | stop_after(2))
    before = files(job["JOBDIR"])
    settings = crawl_arguments(web, "Opic", JOBDIR=job["JOBDIR"])[2:]
    for command in (["shell", "-c", "response.url"], ["fetch"], ["parse", "--spider", "follow"]):
        web.hits.clear()
        scrapy(*command, *settings, url("A"))
        assert web.fetched() == ["A"]
    assert files(job["JOBDIR"]) == before


@ensureDeferred
async def test_status_and_export(web, job, tmp_path):
    web.pages = graph("S>A b/B C; A>C D")
    await crawl(web, "Opic", settings=job | stop_after(2), begin="S")
    status = json.loads(scrapy("strategies", "status", job["JOBDIR"], "--json").stdout)
    assert (status["order"], status["fetched"], status["waiting"], status["links"]) == (
        "Opic",
        2,
        3,
        5,
    )
    assert status["largest_sites"][0] == {"site": "site.test", "waiting": 2, "fetched": 2}
    assert [name(page["url"]) for page in status["next_pages"]] == ["C", "b/B", "D"]
    assert [page["score"] for page in status["next_pages"]] == pytest.approx([1 / 2, 1 / 3, 1 / 6])
    assert "stopped (closespider_pagecount)" in scrapy("strategies", "status", job["JOBDIR"]).stdout
    scrapy(
        "strategies",
        "export",
        job["JOBDIR"],
        "--pages",
        "%(name)s.csv",
        "-o",
        "g.tsv",
        cwd=tmp_path,
    )
    assert len((tmp_path / "g.tsv").read_text().splitlines()) == 6
    assert len((tmp_path / "follow.csv").read_text().splitlines()) == 6


@ensureDeferred
async def test_start_requests_with_new_data_and_polls_are_not_taken_for_old_ones(web, job):
    class Consumer(Follow):
        async def start(self):
            self.crawler.signals.connect(self.on_idle, scrapy_module.signals.spider_idle)
            for task in self.tasks:
                yield scrapy_module.Request(url("api"), meta={"task": task}, dont_filter=True)
                await asyncio.sleep(self.pause)

        def on_idle(self):
            raise CloseSpider("to be resumed")

    for tasks, pause, fetches in [([1, 1, 1, 2], 0, 4), ([1, 1, 3], 0, 1), ([1, 1], 0.6, 1)]:
        result = await crawl(web, "Opic", Consumer, job, tasks=tasks, pause=pause)
        assert len(result.fetched) == fetches
