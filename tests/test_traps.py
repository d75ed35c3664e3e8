import datetime
import re
from zlib import crc32

import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.options import Options
from tests.spiders import Follow
from tests.support import (
    CLASSIC,
    ONE_AT_A_TIME,
    as_web,
    crawl,
    random_site,
    strategy_of,
)
from tests.trapped_sites import CASES, HOST, MORE_TRAPS, STYLES, TrappedSite, replayed
from tests.web import Page, redirect, url

#: The order that traps hurt most, and the two that have the guard on.
GUARDED = ["DepthFirst", "Importance", "ItemsFirst"]
GUARD = {"STRATEGY_TRAP_GUARD": True}
BUDGET = {"CLOSESPIDER_PAGECOUNT": 300}


def real_links(page):
    number = int(page.rpartition("/")[2]) if page != "A" else 0
    return [f"site/real/{number * 4 + child}" for child in range(1, 5) if number < 300]


def calendar(page):
    if match := re.fullmatch(r"calendar\?day=(-?\d+)", page):
        return [f"calendar?day={int(match[1]) + step}" for step in (1, 7, -1)]
    return ["calendar?day=500", *real_links(page)]


def dated_calendar(page):
    if page.startswith("events/"):
        day = datetime.date(*map(int, page.split("/")[1:]))
        return [f"events/{day + datetime.timedelta(step):%Y/%m/%d}" for step in (1, 7, -1)]
    return ["events/2027/01/27", *real_links(page)]


def redirected_calendar(page):
    if page.startswith("calendar?"):
        return redirect("site/" + page.replace("?", "/?"))
    return calendar(page.replace("/?", "?"))


def lengthening(page):
    real = [] if "more" in page else real_links(page.rstrip("/"))
    anchors = "".join(f'<a href="/{link.removeprefix("site/")}/"></a>' for link in real)
    return Page(body=f'<a href="more/"></a>{anchors}')


@pytest.mark.parametrize(
    ("order", "site"), [*zip(GUARDED, [dated_calendar, lengthening, calendar], strict=True)]
)
@ensureDeferred
async def test_an_endless_trap_gets_a_tenth_of_the_budget_at_most(web, order, site, caplog):
    caplog.set_level("INFO")
    web.pages = site
    fetched = (await crawl(web, order, settings=GUARD | BUDGET)).fetched
    trapped = [page for page in fetched if re.search("calendar|events|more", page)]
    assert 0 < len(trapped) <= 30
    assert len(trapped) < 10 or "Suspected trap" in caplog.text


@pytest.mark.parametrize(("order", "filters_first"), [("Importance", True), ("ItemsFirst", False)])
@ensureDeferred
async def test_filter_combinations_do_not_hide_deep_pages(web, order, filters_first):
    filters = [f"shop?colour=c{n // 20}&size=s{n % 20}" for n in range(400)]
    levels = ["one", "two", "three", "four", "five", "six"]
    web.pages = {"A": [*filters, "one"] if filters_first else ["one", *filters]}
    web.pages |= {level: ["A", *levels[at + 1 : at + 2]] for at, level in enumerate(levels)}
    assert "six" in (await crawl(web, order, settings=GUARD | BUDGET)).fetched


@pytest.mark.parametrize("order", GUARDED)
def test_a_real_list_is_not_delayed(order):
    for product in ("product/{n}", "product?page={page}&n={index}", "list/{page}/item-{index}"):
        links = {
            f"http://s.test/list?page={page}": [
                *(
                    "http://s.test/" + product.format(n=page * 20 + index, page=page, index=index)
                    for index in range(20)
                ),
                f"http://s.test/list?page={min(page + 1, 99)}",
            ]
            for page in range(100)
        }
        web = as_web("http://s.test/list?page=0", links)
        guarded, plain = (
            list(Replay(web, strategy_of(order), Options(trap_guard=on))) for on in (True, False)
        )
        assert guarded == plain
        assert len(guarded) == 2100


@ensureDeferred
async def test_postponed_pages_are_never_dropped(web):
    web.pages = {f"day{n}": [f"day{n + 1}"] for n in range(20)} | {"A": ["day0", *"BCDEFGHIJ"]}
    result = await crawl(web, "DepthFirst", settings=GUARD | ONE_AT_A_TIME)
    assert len(result.fetched) == 31
    assert result.fetched.index("J") < result.fetched.index("day8")
    assert result.stats["strategy/traps"] == 1


@pytest.mark.parametrize("order", ["Importance", CLASSIC[0]])
@ensureDeferred
async def test_importance_guards_by_default_and_the_classic_orders_warn_once(web, order, caplog):
    web.pages = calendar
    result = await crawl(web, order, settings=ONE_AT_A_TIME | {"CLOSESPIDER_PAGECOUNT": 150})
    trapped = sum("calendar" in page for page in result.fetched)
    warnings = caplog.text.count("seems to be in a trap")
    assert (trapped <= 15, warnings) == ((True, 0) if order == "Importance" else (False, 1))


@ensureDeferred
async def test_dead_ends_are_no_reason_to_warn(web, caplog):
    products = [f"shop/p/item-{number}" for number in range(100)]
    web.pages = {"A": products} | {each: [f"{each}/reviews"] for each in products}
    result = await crawl(web, "DepthFirst", settings=ONE_AT_A_TIME)
    assert len(result.fetched) == 201
    assert "seems to be in a trap" not in caplog.text


@pytest.mark.parametrize(("chains", "items"), [(1, 1), (3, 5)])
@pytest.mark.parametrize("order", ["ItemsFirst", "BreadthFirst"])
@ensureDeferred
async def test_the_pages_of_an_api_are_no_trap(web, order, chains, items, caplog):
    class Paging(Follow):
        def parse(self, response):
            yield from ({"id": crc32(response.url.encode()) + n} for n in range(items))
            yield from response.follow_all(css="a")

    caplog.set_level("INFO")
    lists = [f"api/{word}?page=" for word in ("books", "films", "songs")[:chains]]
    web.pages = {f"{each}{n}": [f"site/{each}{n + 1}"] for each in lists for n in range(70)}
    web.pages["A"] = [f"site/{each}0" for each in lists]
    result = await crawl(web, order, Paging)
    assert len(result.fetched) == 1 + 71 * chains
    assert not re.search("Suspected trap|in a trap", caplog.text)


@ensureDeferred
async def test_redirects_do_not_hide_a_trap(web):
    web.pages = redirected_calendar
    fetched = (await crawl(web, "DepthFirst", settings=GUARD | BUDGET | ONE_AT_A_TIME)).fetched
    assert 0 < sum("calendar" in page for page in fetched) <= 30


def test_pages_that_are_merely_numbered_are_no_trap():
    start, links = random_site(1, size=3000, most_links=3)
    numbers = {start: 0}
    for page in list(Replay(web := as_web(start, links), strategy_of("DepthFirst"), Options())):
        numbers.setdefault(web.urls[page], len(numbers))
    web.urls = [f"http://s.test/node/{numbers[page]}" for page in web.urls]
    guarded, plain = (
        list(Replay(web, strategy_of("Opic"), Options(trap_guard=on))) for on in (True, False)
    )
    assert len(set(guarded[:1000]) & set(plain[:1000])) > 950


guarded_orders = pytest.mark.parametrize("order", ["Importance", "ItemsFirst", "DepthFirst"])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("order", "trap_first", "concurrency"), [("Importance", False, 8), ("ItemsFirst", True, 1)]
)
def test_twice_the_real_pages_is_budget_enough(order, case, trap_first, concurrency):
    make, trap = CASES[case]
    site = make(trap, trap_first=trap_first)
    assert site.share_of(replayed(site, order, 662, concurrency)) >= 0.9


@pytest.mark.parametrize(("number", "case"), list(enumerate(MORE_TRAPS)))
def test_other_kinds_of_trap(number, case):
    make, trap = MORE_TRAPS[case]
    # The URLs of these look like real ones, so only their lack of new items gives them away.
    gives_items = case not in ("random_tokens", "cache_busters")
    site = make(trap, list(STYLES)[number % 3], number % 2, int(gives_items))
    order = ["Importance", "ItemsFirst", "DepthFirst"][number // 2 % 3]
    assert site.share_of(replayed(site, order, 662)) >= 0.9


@pytest.mark.parametrize(("order", "case"), [("Importance", "toggles"), ("ItemsFirst", "session")])
@ensureDeferred
async def test_a_trap_in_a_real_crawl_is_named_once(web, order, case, caplog):
    caplog.set_level("INFO")
    make, trap = CASES[case]
    site = make(trap)
    web.pages = lambda page: [HOST + link for link in site.links("/" + page)]
    settings = {"STRATEGY_BUDGET": 662}
    fetched = (await crawl(web, order, settings=settings, begin=url("site/"))).fetched
    assert site.share_of("/" + page for page in fetched) >= 0.9
    named = [line.split()[-1] for line in caplog.messages if line.startswith("Suspected trap")]
    assert 0 < len(named) == len(set(named))


class LinkedAtRandom(TrappedSite):
    """*trap* is the pattern of every URL."""

    def links(self, path):
        numbers = [crc32(f"{path}{n}".encode()) % 3000 for n in range(4)]
        words = ["".join(chr(97 + int(digit)) for digit in str(n)) for n in numbers]
        return [self.trap.format(n=n, word=word) for n, word in zip(numbers, words, strict=True)]


@pytest.mark.parametrize("pattern", ["/index.php?title={word}", "/item?id={n}", "/?p=7700{n}"])
@guarded_orders
def test_pages_that_differ_only_by_query_are_not_held_back(order, pattern):
    site = LinkedAtRandom(pattern)
    assert replayed(site, order, 500) == replayed(site, order, 500, guard=False)
