"""STRATEGY_BUDGET."""

import pytest
import scrapy
from pytest_twisted import ensureDeferred

from tests.spiders import Follow
from tests.support import crawl, every_order, random_site
from tests.web import Page, redirect, url


@every_order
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
    assert 100 <= len(web.hits) <= 100 + 2 * 8
    cluster.start(STRATEGY_BUDGET=150)
    assert cluster.workers[2].wait(60) == 0
    assert len(web.hits) == 150
