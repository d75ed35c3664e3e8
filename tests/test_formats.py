"""Jobs that earlier releases have stored. tests/fixtures/README.md says how they were made."""

import csv
import json
import shutil
import sqlite3
from base64 import b64decode
from contextlib import closing

import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies import StrategyError
from scrapy_strategies.checkpoint.directory import read_directory
from tests.nights import by_sku
from tests.shop import Shop
from tests.spiders import Counting, Versioned
from tests.support import ROOT, crawl, every_order, scrapy
from tests.web import Page, graph, name, redirect

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def format_1(web, tmp_path):
    web.pages = graph("A>B C D E; B>F A; C>G; D>H") | {"E": redirect("I")}
    return {"JOBDIR": shutil.copytree(FIXTURES / "job-format-1", tmp_path / "job")}


def restore(redis_server, file):
    for command in json.loads((FIXTURES / file).read_text()):
        redis_server.client.execute_command(*map(b64decode, command))


def query(job, statement):
    with closing(sqlite3.connect(job["JOBDIR"] / "strategies.sqlite3")) as database:
        return database.execute(statement).fetchall()


@every_order
@ensureDeferred
async def test_a_job_of_format_1_opens_whole(web, order, format_1):
    result = await crawl(web, order, Counting, format_1)
    assert result.pages == list("DFGHI")
    assert result.crawler.spider.state == {"pages": 8}
    assert read_directory(format_1["JOBDIR"])[0].values["counts"]["links"] == 8
    assert query(format_1, "PRAGMA user_version") == [(3,)]


@ensureDeferred
async def test_a_migration_that_is_cut_short_leaves_format_1(web, format_1):
    frames = query(format_1, "SELECT * FROM frames")
    query(format_1, "CREATE TRIGGER cut AFTER INSERT ON frames BEGIN SELECT RAISE(FAIL, 'x'); END")
    with pytest.raises(StrategyError, match="cannot be saved"):
        await crawl(web, "Importance", Counting, format_1)
    assert query(format_1, "PRAGMA user_version") == [(1,)]
    assert query(format_1, "SELECT * FROM frames") == frames
    query(format_1, "DROP TRIGGER cut")
    assert (await crawl(web, "Importance", Counting, format_1)).pages == list("DFGHI")


@ensureDeferred
async def test_the_first_round_of_a_job_of_format_1_finds_its_pages_again(web, format_1):
    first = await crawl(web, "Importance", Counting, format_1 | {"STRATEGY_ROUND": 1})
    assert first.pages == list("ABCDFGHI")
    settings = format_1 | {"STRATEGY_ROUND": 2, "STRATEGY_REVISIT": 0}
    second = await crawl(web, "Importance", Counting, settings)
    assert (second.pages, len(second.fetched) < 9) == (first.pages, True)


def test_a_shared_job_of_format_1_opens_whole(cluster, web):
    restore(cluster.redis, "redis-format-1.json")
    web.pages = graph("A>b/B C; b/B>c/D A; C>c/D b/E; c/D>F")
    cluster.start(order="Importance")
    cluster.finish()
    assert sorted(web.fetched()) == ["F", "b/E", "c/D"]
    status = json.loads(cluster.command("status", "--json").stdout)
    assert (status["fetched"], status["links"]) == (6, 7)
    assert cluster.redis.client.hget("strategies:{job}:about", "format") == b"3"


def site_of_format_2(**versions):
    links = {"A": ["B", "C", "b/D", "b/E"], "B": ["F"], "C": [], "b/D": [], "b/E": [], "F": []}
    return {page: Page(links[page], headers={"Version": versions.get(page, 1)}) for page in links}


def check_the_rest_of_the_round(web, pages, *more):
    assert pages == [*more, "B", "C", "F", "b/D", "b/E"]
    assert sorted(web.fetched()) == [*more, "B", "C", "F", "b/D", "b/E"]
    assert {hit.headers.get("Cookie") for hit in web.hits} == {"session=1", None}


@every_order
@ensureDeferred
async def test_a_job_of_format_2_opens_whole(web, order, tmp_path):
    job = {"JOBDIR": shutil.copytree(FIXTURES / "job-format-2", tmp_path / "job")}
    web.pages = site_of_format_2(F=2)
    check_the_rest_of_the_round(web, (await crawl(web, order, Versioned, job)).pages)


@ensureDeferred
async def test_a_job_of_format_2_keeps_its_visits_and_has_no_saved_responses(web, tmp_path):
    def visits():
        scrapy("strategies", "export", job["JOBDIR"], "--pages", tmp_path / "pages.csv")
        with (tmp_path / "pages.csv").open() as file:
            rows = {name(row["url"]): row for row in csv.DictReader(file)}
        return [(rows[page]["last_visit"], rows[page]["last_change"]) for page in "AB"]

    job = {"JOBDIR": shutil.copytree(FIXTURES / "job-format-2", tmp_path / "job")}
    assert visits() == [("tue", "mon"), ("mon", "mon")]
    web.pages = site_of_format_2()
    for label, downloads in ("wed", 6), ("thu", 4):
        settings = job | {"STRATEGY_ROUND": label, "STRATEGY_REVISIT": 0}
        result = await crawl(web, "Opic", Versioned, settings)
        assert (len(result.items), len(result.fetched)) == (6, downloads)
    assert visits() == [("thu", "mon"), ("thu", "mon")]


def test_a_shared_job_of_format_2_opens_whole(cluster, web):
    restore(cluster.redis, "redis-format-2.json")
    web.pages = site_of_format_2(F=2)
    cluster.start(order="ItemsFirst", spider="versioned")
    cluster.finish()
    check_the_rest_of_the_round(web, cluster.pages(), "A")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.releases
@ensureDeferred
async def test_a_job_of_format_3_opens_whole(web, nights, request, shared):
    if shared:
        nights.share(redis_server := request.getfixturevalue("redis_server"))
        restore(redis_server, "redis-format-3.json")
    else:
        shutil.copytree(FIXTURES / "job-format-3", nights.job)
    shop, nights.label = Shop(web, 12, per_list=4), 2
    rest = await nights.again(revisit=0)
    assert (by_sku(rest.items), rest.events) == (by_sku(shop.items()), [])
    assert all(page.startswith("list/") for page in rest.fetched)
    shop.reprice(7)
    assert (await nights.next(revisit=0)).changes == [("changed", 7)]
