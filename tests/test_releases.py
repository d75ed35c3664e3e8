"""What must work beside every supported Scrapy. ``make releases`` runs these from a wheel."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from pytest_twisted import ensureDeferred
from scrapy import version_info

from scrapy_strategies.requests import packed
from tests.nights import by_sku
from tests.shop import SHAPES, FromSitemap, Lists, Shop
from tests.spiders import Counting, Follow
from tests.support import (
    ROOT,
    crawl,
    crawl_arguments,
    environment,
    random_site,
    read_pages,
    same_as_stock,
    scheduler,
    scrapy,
    wait_until,
)
from tests.web import Page, graph, url

pytestmark = pytest.mark.releases


@pytest.mark.parametrize("spider", SHAPES)
@ensureDeferred
async def test_every_shape_of_spider_gets_stocks_items(web, spider):
    Shop(web, 20, per_list=5)
    await same_as_stock(web, "ItemsFirst", spider)


@ensureDeferred
async def test_the_budget_stops_files_and_the_next_run_gets_them(web, tmp_path):
    class WithFiles(Follow):
        def item(self, response):
            page = super().item(response)
            return page | {"file_urls": [url(f"files/{page['page']}-{n}") for n in range(3)]}

    web.pages = {"A": range(5), "files/A-0": (Page(status=503), Page())}
    settings = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}}
    settings |= {"FILES_STORE": str(tmp_path / "files"), "JOBDIR": tmp_path / "job"}
    first = await crawl(web, "Opic", WithFiles, settings | {"STRATEGY_BUDGET": 14})
    assert (len(first.fetched), first.stats["finish_reason"]) == (14, "budget_reached")
    web.earlier = first.fetched
    second = await crawl(web, "Opic", WithFiles, settings)
    assert [len(item["files"]) for item in first.items + second.items] == [3] * 6


@ensureDeferred
async def test_waiting_requests_keep_what_they_carry(web, monkeypatch, caplog):
    class Carrying(Follow):
        def request(self, response, href):
            values = {"cb_kwargs": {"sent": [href]}, "meta": {"n": len(href)}, "flags": ["mine"]}
            return response.follow(href, self.leaf, headers={"X-Page": href}, **values)

        def leaf(self, response, sent):
            request = response.request
            yield {"page": [sent, request.meta["n"], request.flags, request.headers["X-Page"]]}

    caplog.set_level("INFO")
    monkeypatch.setattr(packed, "FEW", 0)
    web.pages = {"A": range(400)}
    await same_as_stock(web, "Opic", Carrying)
    assert ("not packed, because" in caplog.text) == (version_info < (2, 15))


def test_a_kill_loses_nothing(web, spawn, tmp_path):
    start, links = random_site(1, size=120, hosts=2)
    web.pages = {page: Page(links[page], seconds=0.1) for page in links}
    more = "-a", f"begin={start}", "-O", tmp_path / "items.jsonl"
    arguments = crawl_arguments(web, "Opic", "counting", *more, JOBDIR=tmp_path / "job")
    process = spawn(arguments)
    wait_until(lambda: len(web.hits) > 70)
    process.kill()
    process.wait()
    before = len(web.hits)
    scrapy(*arguments)
    assert set(read_pages(tmp_path / "items.jsonl")) == set(links)
    assert len(web.hits) - before < 120


@pytest.mark.parametrize(
    ("begins_here", "dupefilter"),
    [(True, "scrapy.dupefilters.RFPDupeFilter"), (True, "Eager"), (False, "Eager")],
)
def test_a_job_resumes_under_another_release(web, tmp_path, begins_here, dupefilter):
    """OTHER_PYTHON has that release. Without it, both runs have this one."""

    def run_there(*arguments):
        command = [os.environ.get("OTHER_PYTHON", sys.executable), "-m", "scrapy", *arguments]
        subprocess.run(command, env=environment(), cwd=ROOT, check=True, capture_output=True)

    start, web.pages = random_site(2, size=60)
    more = "-a", f"begin={start}", "-O", tmp_path / "items.jsonl"
    settings = {"JOBDIR": tmp_path / "job", "CONCURRENT_REQUESTS": 2}
    settings["DUPEFILTER_CLASS"] = dupefilter.replace("Eager", "tests.spiders.EagerDupeFilter")
    arguments = crawl_arguments(web, "ItemsFirst", "nesting", *more, **settings)
    first, second = (scrapy, run_there) if begins_here else (run_there, scrapy)
    first(*arguments, "-s", "CLOSESPIDER_PAGECOUNT=20")
    assert len(web.hits) < 30
    second(*arguments)
    assert read_pages(tmp_path / "items.jsonl") == sorted(web.fetched()) == sorted(web.pages)
    assert all("Referer" in hit.headers for hit in web.hits[1:])


@pytest.mark.parametrize("spider", [Lists, FromSitemap])
@ensureDeferred
async def test_a_second_round_downloads_little_and_reports_what_changed(web, nights, spider):
    shop, nights.spider = Shop(web, 30, per_list=10), spider
    await nights.next()
    shop.day += 1
    shop.reprice(7)
    second = await nights.next(revisit=0)
    assert (by_sku(second.items), second.changes) == (by_sku(shop.items()), [("changed", 7)])
    assert len(second.fetched) < 8


@ensureDeferred
async def test_a_job_is_kept_by_copying_its_folder_away_and_back(web, nights, tmp_path, caplog):
    shop = Shop(web, 20, per_list=10)
    await nights.next()
    assert "The job has no earlier round" in caplog.text
    archive = shutil.make_archive(tmp_path / "kept", "gztar", nights.job)
    shutil.rmtree(nights.job)
    shutil.unpack_archive(archive, tmp_path / "elsewhere")
    caplog.clear()
    shop.reprice(7)
    assert (await nights.next(revisit=0, JOBDIR=tmp_path / "elsewhere")).changes == [("changed", 7)]
    assert "no earlier round" not in caplog.text


@ensureDeferred
async def test_jobdir_takes_the_spiders_name(web, tmp_path):
    web.pages = graph("A>B; B>C; C>D")
    settings = {"JOBDIR": f"{tmp_path}/jobs/%(name)s/job", "STRATEGY_BUDGET": 2}
    for spider in Counting, Follow:
        assert (await crawl(web, "Opic", spider, settings)).pages == ["A", "B"]
    resumed = await crawl(web, "Opic", Counting, settings | {"STRATEGY_BUDGET": 9})
    assert (resumed.pages, resumed.crawler.spider.state) == (["C", "D"], {"pages": 4})
    assert sorted(each.name for each in (tmp_path / "jobs").iterdir()) == ["counting", "follow"]


def test_a_refusal_has_one_line_in_the_log_and_the_exit_code_1(web, tmp_path):
    done = scrapy(*crawl_arguments(web, "Opic", JOBDIR=tmp_path / "%(town)s"), check=False)
    assert (done.returncode, web.hits) == (1, [])
    assert "has a placeholder that cannot be filled: 'town'" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_fetch_needs_no_value_for_a_placeholder(web, tmp_path):
    web.pages = lambda page: Page(body="the page")
    settings = "-s", f"SCHEDULER={scheduler('Opic')}", "-s", f"JOBDIR={tmp_path}/%(town)s"
    settings += "-s", f"TEST_PROXY={web.address}"
    assert "the page" in scrapy("fetch", f"{web.address}/A", *settings).stdout
    assert not list(tmp_path.iterdir())


@ensureDeferred
async def test_what_a_middleware_recovers_from_an_exception_is_kept(web):
    class Recovering:
        def process_spider_exception(self, response, exception):
            return [{"page": "recovered"}, response.follow(url("C"))]

    class Raising(Follow):
        def parse(self, response):
            yield from super().parse(response)
            if response.url == url("A"):
                raise ValueError

    web.pages = {"A": "B"}
    result = await crawl(web, "Opic", Raising, {"SPIDER_MIDDLEWARES": {Recovering: 600}})
    assert result.pages == ["A", "B", "C", "recovered"]


def test_a_failed_crawl_has_its_reason_and_the_exit_code_1(web, tmp_path):
    web.pages = lambda page: range(9) if page == "A" else Page(status=503)
    arguments = crawl_arguments(web, "Opic", JOBDIR=tmp_path, STRATEGY_HOST_PATIENCE=0.2)
    done = scrapy(*arguments, check=False)
    assert done.returncode == 1
    assert "'finish_reason': 'host_unavailable'" in done.stderr


def test_two_workers_fetch_each_page_once(cluster, web):
    cluster.site(size=80, seconds=0.05)
    cluster.start_together(2)
    cluster.finish()
    assert cluster.pages() == sorted(web.fetched()) == sorted(web.pages)
    assert json.loads(cluster.command("status", "--json").stdout)["fetched"] == 80
