"""Budgets, coverage, weights and priors."""

from collections import Counter

import networkx as nx
import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies import StrategyError
from tests.spiders import Follow
from tests.support import ONE_AT_A_TIME, crawl, digraph, random_site, some_orders
from tests.web import Page, graph, name, redirect

ranking_orders = pytest.mark.parametrize("order", ["Opic", "PartialPageRank", "Importance"])


@some_orders
@ensureDeferred
async def test_no_site_exceeds_its_budget(web, order):
    web.pages = {"A": [f"{host}/{n}" for host in "abc" for n in range(12)] + ["d/only"]}
    web.pages |= {"a/0": (Page(status=503), Page()), "b/0": redirect("b/moved")}
    result = await crawl(web, order, settings={"STRATEGY_SITE_BUDGET": 5})
    assert Counter(page[0] for page in result.pages) == {"A": 1, "a": 5, "b": 5, "c": 5, "d": 1}
    assert result.stats["finish_reason"] == "finished"
    assert result.stats["strategy/over_budget"] == 21


@ranking_orders
@ensureDeferred
async def test_a_site_budget_goes_to_the_best_pages(web, order):
    web.pages = graph("A>a/1 a/2 a/3; b/0>a/3")
    result = await crawl(
        web, order, settings=ONE_AT_A_TIME | {"STRATEGY_SITE_BUDGET": 1}, begin="A b/0"
    )
    assert result.fetched == ["A", "b/0", "a/3"]


@pytest.mark.parametrize("order", ["Importance", "BreadthFirst"])
@ensureDeferred
async def test_the_crawl_stops_at_the_coverage_asked_for(web, order):
    start, web.pages = random_site(3, size=400, most_links=2)
    result = await crawl(web, order, settings={"STRATEGY_STOP_AT_COVERAGE": 0.6}, begin=start)
    truth = nx.pagerank(digraph(web.pages), personalization={start: 1}, tol=1e-12, max_iter=999)
    assert result.stats["finish_reason"] == "coverage_reached"
    assert 0.6 <= result.stats["strategy/coverage"] <= sum(truth[page] for page in result.fetched)
    assert len(result.fetched) < 400


@ensureDeferred
async def test_a_whole_crawl_has_full_coverage(web):
    start, web.pages = random_site(3)
    assert (await crawl(web, "Importance", begin=start)).stats["strategy/coverage"] == 1


@ranking_orders
@ensureDeferred
async def test_link_weights_steer_the_crawl(web, order, caplog):
    class Focused(Follow):
        def request(self, response, href):
            weight = {"B": 0, "C": "bad", "D": 20}.get(name(href))
            return response.follow(href, meta={"link_weight": weight})

    web.pages = graph("A>B C D; D>E")
    result = await crawl(web, order, Focused, ONE_AT_A_TIME)
    assert result.fetched == list("ADECB")
    assert "must be a number from 0" in caplog.text


@ranking_orders
@ensureDeferred
async def test_a_recrawl_starts_from_the_earlier_ranks(web, order, tmp_path):
    web.pages = {"A": [*range(10), "late"], "late": [f"x{n}" for n in range(20)]}
    web.pages |= {f"x{n}": ["9"] for n in range(20)}
    table = tmp_path / "pages.csv"
    first = await crawl(web, order, settings=ONE_AT_A_TIME | {"STRATEGY_PAGE_EXPORT": table})
    second = await crawl(web, order, settings=ONE_AT_A_TIME | {"STRATEGY_PRIOR": table})
    assert first.fetched.index("9") > 1 == second.fetched.index("9")
    assert second.pages == first.pages


@ensureDeferred
async def test_a_prior_of_another_site_gets_a_warning(web, tmp_path, caplog):
    (table := tmp_path / "pages.csv").write_text("url,pagerank\nhttp://other.test/,1\n")
    await crawl(web, "Opic", settings={"STRATEGY_PRIOR": table})
    assert "STRATEGY_PRIOR lists none of the pages" in caplog.text


@ensureDeferred
async def test_a_missing_prior_is_refused(web, tmp_path):
    with pytest.raises(StrategyError, match=r"STRATEGY_PRIOR: .*none\.csv cannot be read"):
        await crawl(web, "Opic", settings={"STRATEGY_PRIOR": tmp_path / "none.csv"})
