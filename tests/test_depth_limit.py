"""DEPTH_LIMIT gives the same pages under every order."""

import networkx as nx
import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies import BreadthFirstScheduler
from tests.spiders import Follow, Lambdas, Rules
from tests.support import ONE_AT_A_TIME, STOCK, crawl, digraph, every_order, random_site
from tests.web import graph, name, redirect


def in_reach(links, start, limit):
    return sorted(nx.single_source_shortest_path_length(digraph(links), start, limit))


@pytest.mark.parametrize("concurrency", [1, 16])
@every_order
@ensureDeferred
async def test_every_page_in_reach_is_fetched_once(web, order, concurrency):
    start, web.pages = random_site(concurrency, size=130, hosts=2, most_links=4)
    settings = {"DEPTH_LIMIT": 4, "CONCURRENT_REQUESTS": concurrency}
    result = await crawl(web, order, settings=settings, begin=start)
    expected = in_reach(web.pages, start, 4)
    assert 30 < len(expected) < 126
    assert sorted(result.fetched) == expected
    assert result.stats["strategy/waiting"] == 0


@ensureDeferred
async def test_across_resumes_and_with_a_raised_limit(web, tmp_path):
    start, web.pages = random_site(1, size=300, most_links=4)
    pages = set()
    for limit, budget in [(4, 20), (4, 45), (4, None), (5, None)]:
        settings = {"DEPTH_LIMIT": limit, "STRATEGY_BUDGET": budget, "JOBDIR": tmp_path}
        pages |= set((await crawl(web, "DepthFirst", Follow, settings, begin=start)).pages)
        assert budget or sorted(pages) == in_reach(web.pages, start, limit)


@ensureDeferred
async def test_requests_that_cannot_be_saved(web, tmp_path):
    start, web.pages = random_site(1, size=300, most_links=4)
    settings = {"DEPTH_LIMIT": 4, "JOBDIR": tmp_path}
    result = await crawl(web, "DepthFirst", Lambdas, settings, begin=start)
    assert sorted(result.fetched) == in_reach(web.pages, start, 4)
    assert (await crawl(web, "DepthFirst", Lambdas, settings, begin=start)).fetched == []


@ensureDeferred
async def test_a_shorter_path_through_a_redirect(web):
    web.pages = graph("A>B S; B>C; C>X; X>Y; Y>Z") | {"S": redirect("X")}
    result = await crawl(web, "DepthFirst", settings=ONE_AT_A_TIME | {"DEPTH_LIMIT": 3})
    assert result.pages == list("ABCXYZ")


@ensureDeferred
async def test_a_link_within_the_limit_brings_its_own_request(web):
    class Noting(Follow):
        def request(self, response, href):
            return response.follow(href, meta={"from": name(response.url)})

        def item(self, response):
            return {name(response.url): response.meta.get("from")}

    web.pages = graph("A>B S; B>C; C>X; S>X")
    result = await crawl(web, "DepthFirst", Noting, ONE_AT_A_TIME | {"DEPTH_LIMIT": 2})
    assert {"X": "S"} in result.items


@ensureDeferred
async def test_pages_beyond_the_limit_are_in_no_export_and_no_count(web, tmp_path):
    web.pages = graph("A>B; B>C; C>D other/E")
    settings = {"DEPTH_LIMIT": 2, "STRATEGY_PAGE_EXPORT": tmp_path / "pages.csv"}
    stock, ours = [await crawl(web, order, Rules, settings) for order in (STOCK, "Importance")]
    for stat in ("depth/request_ignored_count", "request_depth_max", "scheduler/enqueued"):
        assert ours.stats[stat] == stock.stats[stat]
    assert (ours.stats["strategy/links"], ours.stats["strategy/coverage"]) == (2, 1)
    assert len((tmp_path / "pages.csv").read_text().splitlines()) == 4


def test_workers(cluster, web):
    cluster.begin, web.pages = random_site(1, size=300, hosts=4, most_links=4)
    cluster.start_together(2, order="DepthFirst", DEPTH_LIMIT=4, CONCURRENT_REQUESTS=2)
    cluster.finish()
    assert sorted(web.fetched()) == in_reach(web.pages, cluster.begin, 4)


@pytest.mark.parametrize("saved", [False, True])
@every_order
@ensureDeferred
async def test_an_unfiltered_child_of_a_page_that_comes_nearer(web, tmp_path, order, saved):
    class WithChild(Follow):
        def request(self, response, href):
            priority = -(name(href) == "S")
            return response.follow(href, dont_filter=name(href) == "child", priority=priority)

    web.pages = graph("A>B S; B>C; C>X; S>X; X>child; child>beyond")
    settings = ONE_AT_A_TIME | {"DEPTH_LIMIT": 3, "JOBDIR": tmp_path if saved else None}
    budgets = [4, None] if saved else [None]
    runs = [await crawl(web, order, WithChild, settings | {"STRATEGY_BUDGET": n}) for n in budgets]
    assert sorted(page for run in runs for page in run.fetched) == [*"ABCSX", "child"]


@ensureDeferred
async def test_links_beyond_the_limit_cost_nothing_once_no_shorter_path_is_possible(web):
    class Counting(BreadthFirstScheduler):
        def enqueue_request(self, request):
            offered.append(request.url)
            return super().enqueue_request(request)

    offered = []
    web.pages = lambda page: [f"{page}-{n}" for n in range(5 if page == "A" else 20)]
    result = await crawl(web, Counting, settings=ONE_AT_A_TIME | {"DEPTH_LIMIT": 2})
    assert len(result.fetched) == len(offered) == 106
