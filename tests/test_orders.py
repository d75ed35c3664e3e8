"""Each order, through real crawls, against the worked examples and independent references."""

from collections import Counter
from fractions import Fraction

import networkx as nx
import pytest
from pytest_twisted import ensureDeferred

from tests.spiders import Follow, StartUrls
from tests.support import ONE_AT_A_TIME, crawl, digraph, distinct_links, every_order, random_site
from tests.web import Page, graph, redirect

TREE = "A>F E B C D; F>G; E>H; H>I"
SEEDS = pytest.mark.parametrize("seed", range(4))


@pytest.mark.parametrize(
    ("order", "links", "begin", "settings", "expected"),
    [
        ("DepthFirst", TREE, "A", {}, "A F G E H I B C D"),
        ("BreadthFirst", TREE, "A", {}, "A F E B C D G H I"),
        (
            "PartialPageRank",
            "1>2 3 5; 2>4 5; 3>1 5 6; 5>8",
            "1 2 3",
            {"STRATEGY_PAGERANK_EVERY": 3},
            "1 2 3 5 8 4 6",
        ),
        ("Opic", "S>A B C; A>C D; B>E; C>D F", "S", {}, "S A C D B E F"),
        (
            "LargeSiteFirst",
            "a/0>a/1 b/1 b/2 b/3 c/1 c/2",
            "a/0",
            {},
            "a/0 b/1 b/2 c/1 a/1 b/3 c/2",
        ),
    ],
)
@pytest.mark.releases
@ensureDeferred
async def test_worked_example(web, order, links, begin, settings, expected):
    web.pages = graph(links)
    result = await crawl(web, order, settings=ONE_AT_A_TIME | settings, begin=begin)
    assert result.fetched == expected.split()


@SEEDS
@ensureDeferred
async def test_depth_first_is_the_preorder_of_networkx(web, seed):
    start, web.pages = random_site(seed, hosts=3)
    result = await crawl(web, "DepthFirst", settings=ONE_AT_A_TIME, begin=start)
    assert result.fetched == list(nx.dfs_preorder_nodes(digraph(web.pages), start))


@ensureDeferred
async def test_depth_first_ends_a_line_before_the_next_start_page(web):
    web.pages = graph("A>B; B>C Z; X>Y")
    result = await crawl(web, "DepthFirst", settings=ONE_AT_A_TIME, begin="A X Z")
    assert result.fetched == list("ABCZXY")


@SEEDS
@ensureDeferred
async def test_breadth_first_keeps_its_levels_at_full_concurrency(web, seed):
    start, links = random_site(seed, size=150, hosts=4, most_links=3)
    web.pages = {page: Page(links[page], seconds=0.03 * page.endswith("7")) for page in links}
    result = await crawl(web, "BreadthFirst", begin=start)
    level = nx.shortest_path_length(digraph(links), start)
    assert [level[page] for page in result.fetched] == sorted(level.values())


@ensureDeferred
async def test_a_redirect_holds_its_level(web):
    web.pages = {"A": ["B", "C"], "B": redirect("D"), "C": ["E"], "D": Page(["F"], seconds=0.3)}
    await crawl(web, "BreadthFirst")
    at = {hit.url[-1]: hit.time for hit in web.hits}
    assert at["E"] - at["D"] >= 0.3


@ensureDeferred
async def test_lax_breadth_first_runs_ahead(web):
    web.pages = {"A": ["B", "C"], "B": Page(seconds=1), "C": ["E"]}
    await crawl(web, "BreadthFirst", settings={"STRATEGY_BFS_STRICT": "false"})
    at = {hit.url[-1]: hit.time for hit in web.hits}
    assert at["E"] - at["B"] < 0.8


@SEEDS
@ensureDeferred
async def test_partial_pagerank_takes_the_best_page_by_networkx(web, seed):
    start, web.pages = random_site(seed, size=40)
    settings = ONE_AT_A_TIME | {"STRATEGY_PAGERANK_EVERY": 1}
    fetched = (await crawl(web, "PartialPageRank", settings=settings, begin=start)).fetched
    assert len(fetched) == 40
    for step in range(1, len(fetched)):
        seen = digraph({page: web.pages[page] for page in fetched[:step]})
        rank = nx.pagerank(seen, tol=1e-13, max_iter=1000)
        best = max(rank[page] for page in rank if page not in fetched[:step])
        assert rank[fetched[step]] == pytest.approx(best, rel=1e-7)


def naive_opic(links, start, new_page_cash):
    cash, order = {start: Fraction(1)}, []
    while waiting := [page for page in cash if page not in order]:
        order.append(page := max(waiting, key=cash.get))
        targets = distinct_links(links, page)
        for target in targets:
            cash[target] = cash.get(target, new_page_cash) + Fraction(cash[page]) / len(targets)
    return order


def naive_large_site_first(links, start):
    waiting, order = [start], []
    while waiting:
        sizes = Counter(page.split("/")[0] for page in waiting)
        order.append(page := max(waiting, key=lambda page: sizes[page.split("/")[0]]))
        waiting.remove(page)
        waiting += [each for each in distinct_links(links, page) if each not in order + waiting]
    return order


@SEEDS
@ensureDeferred
async def test_opic_agrees_with_a_naive_reference(web, seed):
    start, web.pages = random_site(seed, hosts=3)
    settings = ONE_AT_A_TIME | {"STRATEGY_OPIC_NEW_PAGE_CASH": seed % 2}
    result = await crawl(web, "Opic", settings=settings, begin=start)
    assert result.fetched == naive_opic(web.pages, start, seed % 2)


@SEEDS
@ensureDeferred
async def test_large_site_first_agrees_with_a_naive_reference(web, seed):
    start, web.pages = random_site(seed, hosts=5)
    result = await crawl(web, "LargeSiteFirst", settings=ONE_AT_A_TIME, begin=start)
    assert result.fetched == naive_large_site_first(web.pages, start)


@ensureDeferred
async def test_a_site_can_be_a_registrable_domain(web):
    hosts = ["x.co.uk", "x.co.uk", "a.y.co.uk", "b.y.co.uk", "c.y.co.uk"]
    web.pages = {"A": [f"http://{host}/{number}" for number, host in enumerate(hosts)]}
    for site, second in [("host", "x.co.uk/0"), ("domain", "a.y.co.uk/2")]:
        result = await crawl(
            web, "LargeSiteFirst", settings=ONE_AT_A_TIME | {"STRATEGY_SITE": site}
        )
        assert result.fetched[1] == second


@ensureDeferred
async def test_a_redirect_target_inherits_the_score_and_later_links(web):
    # X has 1/3 from the redirect, and passes it on to Y, which then beats E and F.
    web.pages = graph("A>B C D; C>E F; X>Y") | {"B": redirect("X")}
    result = await crawl(web, "Opic", settings=ONE_AT_A_TIME)
    assert result.fetched == list("ABXCDYEF")

    # The target waits behind C, whose link to the old URL lifts it over D.
    web.pages = graph("A>B C D X; C>B; D>E") | {"B": redirect("X")}
    result = await crawl(web, "Opic", settings=ONE_AT_A_TIME | {"REDIRECT_PRIORITY_ADJUST": 0})
    assert result.fetched == list("ABXCDE")


@every_order
@ensureDeferred
async def test_priority_beats_the_order(web, order):
    class Prioritising(Follow):
        def request(self, response, href):
            return response.follow(href, priority={"D": 10**20, "E": 1, "B": -1}.get(href[-1], 0))

    web.pages = graph("A>B C D; D>B E")
    result = await crawl(web, order, Prioritising, ONE_AT_A_TIME)
    assert result.fetched == list("ADECB")


@pytest.mark.parametrize("order", ["Opic", "PartialPageRank", "LargeSiteFirst"])
@ensureDeferred
async def test_a_hundred_start_pages_go_first_and_the_rest_take_turns(web, order):
    web.pages = {f"s{number}": [f"p{number}"] for number in range(120)}
    result = await crawl(web, order, settings=ONE_AT_A_TIME, begin=list(web.pages))
    assert result.fetched[:100] == list(web.pages)[:100]
    assert [page[0] for page in result.fetched[100:140]] == ["p", "s"] * 20


@ensureDeferred
async def test_a_priority_may_become_a_float(web):
    class Scoring(Follow):
        def request(self, response, href):
            request = response.follow(href)
            request.priority += {"B": -0.5, "C": 0.3, "D": 0.7, "E": -0.1}[href[-1]]
            return request

    web.pages = graph("A>B C D E")
    assert (await crawl(web, "BreadthFirst", Scoring, ONE_AT_A_TIME)).fetched == list("ADCEB")


@pytest.mark.parametrize(
    "first_answer", [redirect("gate"), Page(["gate"])], ids=["cookie", "login"]
)
@pytest.mark.parametrize("order", ["Opic", "Importance"])
@ensureDeferred
async def test_scores_survive_a_detour_back_to_the_start_page(web, order, first_answer):
    web.pages = {"A": (first_answer, Page(list("BCD"))), "gate": redirect("A"), "B": ["D"]}
    result = await crawl(web, order, StartUrls, ONE_AT_A_TIME)
    assert result.fetched == ["A", "gate", "A", "B", "D", "C"]
