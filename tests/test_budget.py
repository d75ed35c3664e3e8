"""STRATEGY_BUDGET."""

import pytest
import scrapy
from pytest_twisted import ensureDeferred

from tests.spiders import Follow
from tests.support import crawl, crawl_arguments, random_site, some_orders
from tests.web import Page, redirect, url


@some_orders
@ensureDeferred
async def test_retries_and_redirects_count_and_a_larger_budget_carries_on(web, order, tmp_path):
    start, web.pages = random_site(3, size=60, hosts=2)
    for page in list(web.pages)[3::10]:
        web.pages[page + "x"] = (Page(status=500), Page(web.pages[page]))
        web.pages[page] = redirect(page + "x")
    runs, hits = [], []
    for budget in (25, 25, 40, 1000):
        web.earlier = hits
        settings = {"JOBDIR": tmp_path, "STRATEGY_BUDGET": budget}
        runs.append(await crawl(web, order, settings=settings, begin=start))
        hits = hits + runs[-1].fetched
    assert [len(run.fetched) for run in runs] == [25, 0, 15, 32]
    assert [run.stats["finish_reason"] for run in runs] == ["budget_reached"] * 3 + ["finished"]
    assert sum(len(run.items) for run in runs) == 60


@pytest.mark.parametrize(("budget", "reason"), [(5, "budget_reached"), (6, "finished")])
@ensureDeferred
async def test_a_budget_that_is_just_enough(web, budget, reason):
    web.pages = {"A": range(5)}
    result = await crawl(web, "Opic", settings={"STRATEGY_BUDGET": budget})
    assert (len(result.fetched), result.stats["finish_reason"]) == (budget, reason)


@ensureDeferred
async def test_what_is_downloaded_counts_and_nothing_else(web):
    class Inline(Follow):
        async def start(self):
            await scrapy.Request(url("inline"))
            yield scrapy.Request(url("A"))

    web.pages = {"A": [*(f"private{n}" for n in range(9)), *range(20)]}
    web.pages["robots.txt"] = Page(body="User-agent: *\nDisallow: /private")
    await crawl(web, "BreadthFirst", Inline, {"STRATEGY_BUDGET": 10, "ROBOTSTXT_OBEY": True})
    assert len(web.hits) == 10


def test_workers_share_one_budget(cluster, web):
    cluster.site(size=300, seconds=0.05)
    cluster.start_together(2, STRATEGY_BUDGET=100, CONCURRENT_REQUESTS=8)
    assert [worker.wait(60) for worker in cluster.workers] == [0, 0]
    assert all("'budget_reached'" in cluster.log(number) for number in range(2))
    assert len(web.hits) == 100
    cluster.start(STRATEGY_BUDGET=150)
    assert cluster.workers[2].wait(60) == 0
    assert len(web.hits) == 150


@pytest.mark.parametrize("shared", [False, True])
@ensureDeferred
async def test_files_stop_at_the_budget_and_their_page_is_not_done(web, tmp_path, request, shared):
    class TenFiles(Follow):
        def item(self, response):
            page = super().item(response)
            return page | {"file_urls": [url(f"files/{page['page']}-{n}") for n in range(10)]}

    web.pages = {"A": range(40)}
    settings = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}}
    settings |= {"FILES_STORE": str(tmp_path / "files"), "JOBDIR": tmp_path / "job"}
    if shared:
        address = request.getfixturevalue("redis_server").url
        settings |= {"STRATEGY_REDIS_URL": address, "STRATEGY_JOB": "job"}
    first = await crawl(web, "Opic", TenFiles, settings | {"STRATEGY_BUDGET": 200})
    assert (len(first.fetched), first.stats["finish_reason"]) == (200, "budget_reached")
    second = await crawl(web, "Opic", TenFiles, settings)
    assert [len(item["files"]) for item in first.items + second.items] == [10] * 41


@pytest.mark.parametrize("where", ["start", "generator", "coroutine"])
@ensureDeferred
async def test_a_loop_of_awaited_requests_stops_at_the_budget(web, tmp_path, caplog, where):
    class Paging(Follow):
        async def start(self):
            if where == "start":
                yield (await self.coroutine(None))[0]
            else:
                yield scrapy.Request(url("A"), getattr(self, where))

        async def coroutine(self, response):
            for number in range(80):
                await scrapy.Request(url(number))
            return [{"page": "last"}]

        async def generator(self, response):
            yield (await self.coroutine(response))[0]

    first = await crawl(web, "Opic", Paging, {"STRATEGY_BUDGET": 50, "JOBDIR": tmp_path})
    assert (len(first.fetched), first.stats["finish_reason"]) == (50, "budget_reached")
    assert "ERROR" not in caplog.text
    assert (await crawl(web, "Opic", Paging, {"JOBDIR": tmp_path})).pages == ["last"]


@ensureDeferred
async def test_the_last_download_goes_to_robots_txt_and_not_past_it(web):
    web.pages = {"robots.txt": Page(body="User-agent: *\nDisallow: /A")}
    result = await crawl(web, "Opic", settings={"STRATEGY_BUDGET": 1, "ROBOTSTXT_OBEY": True})
    assert (len(web.hits), result.fetched) == (1, [])


@pytest.mark.parametrize("shared", [False, True])
def test_kills_never_take_a_job_over_its_budget(cluster, web, spawn, tmp_path, shared):
    def start():
        settings = {"STRATEGY_BUDGET": 500, "STRATEGY_LEASE_SECONDS": 1}
        if shared:
            return spawn(cluster.arguments(0, **settings), env=cluster.environment)
        return spawn(crawl_arguments(web, "Opic", JOBDIR=tmp_path / "job", **settings))

    web.pages = {"A": range(900)}
    for hits in range(90, 400, 90):
        process = start()
        cluster.fetched(hits)
        process.kill()
        process.wait()
    assert start().wait(60) == 0
    assert 500 - 4 * 32 <= len(web.hits) <= 500
