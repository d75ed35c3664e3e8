"""Which requests of a round are downloaded, and what a saved response is like."""

import gzip
import sqlite3
from contextlib import closing

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy.http import HtmlResponse

from tests.nights import by_sku
from tests.shop import (
    HOME,
    EveryLink,
    FromSitemap,
    Lists,
    Offsets,
    OffsetsAtOnce,
    Shop,
    ShopSpider,
    StartList,
    WithRules,
    as_json,
)
from tests.web import Page, redirect

CAPTCHA = Page(body="<html><body>Are you human?</body></html>")


def products(result):
    return sorted(int(path[2:]) for path in result.fetched if path.startswith("p/"))


@pytest.mark.parametrize(
    ("spider", "shared"), [(Lists, False), (WithRules, False), (EveryLink, False), (Lists, True)]
)
@ensureDeferred
async def test_a_fifth_of_the_requests_keeps_a_shop_right(web, nights, request, spider, shared):
    shop, nights.spider = Shop(web, 100, per_list=20), spider
    shop.related = 3
    if shared:
        nights.share(request.getfixturevalue("redis_server"))
    await nights.next()
    for _ in range(2):
        shop.next_day()
        result = await nights.next(budget=21)
        assert len(result.fetched) <= 21
        assert by_sku(result.items) == nights.database == by_sku(shop.items())


@ensureDeferred
async def test_lists_and_new_pages_go_first_then_moved_hints_then_quiet_pages(web, nights):
    shop = Shop(web, 38)
    await nights.next()
    shop.add(1)
    shop.reprice(7, 9)
    fetched = (await nights.next(revisit=0.1, CONCURRENT_REQUESTS=1)).fetched
    assert sorted(fetched[:5]) == ["", "list/1", "list/2", "list/3", "p/39"]
    assert sorted(fetched[5:7]) == ["p/7", "p/9"]
    assert len(fetched) == 7 + 4


CARDS = {
    "table": "<table>{}</table>|<tr><td>{link}</td><td>{price}</td></tr>",
    "terms": "<dl>{}<a href='/help'>Help</a></dl>|<dt>{link}</dt><dd>{price}</dd>",
    "tail": "<p>{}</p>|{link} {price}<br>",
    "wishes": "<div>{}</div>|<div><a href='/p/{sku}'><img></a><h2>{link}</h2><s>{price}</s>"
    "<a href='/wish?add={sku}'>Wish</a><a href='/brand/{sku}'>Brand</a></div>",
}


@pytest.mark.parametrize("layout", CARDS)
@ensureDeferred
async def test_a_price_is_found_in_the_card_round_its_link(web, nights, layout):
    def list_page(number):
        whole, card = CARDS[layout].split("|")
        cards = (card.format(link=shop.link(row["sku"]), **row) for row in shop.items())
        return Page(body=f"<p>Day {shop.day}</p>" + whole.format("".join(cards)))

    shop = Shop(web, 12)
    shop.list_page = list_page
    await nights.next()
    shop.next_day(0, 0, 0)
    shop.reprice(3, 8)
    assert products(await nights.next(revisit=0)) == [3, 8]


@ensureDeferred
async def test_a_price_is_found_in_a_json_list(web, nights):
    class FromJson(ShopSpider):
        name, start_urls = "from_json", [HOME + "all"]

        def parse(self, response):
            for row in response.json()["data"]["rows"]:
                yield response.follow(f"/p/{row['id']}", self.product)

    shop, nights.spider = Shop(web, 12), FromJson
    shop.instead = lambda path: (
        path == "all"
        and as_json({"data": {"rows": [{"p": r["price"], "id": r["sku"]} for r in shop.items()]}})
    )
    await nights.next()
    shop.reprice(3, 11)
    assert products(await nights.next(revisit=0)) == [3, 11]


@pytest.mark.parametrize("settings", [{"budget": 13}, {"revisit": 0.2}])
@ensureDeferred
async def test_a_lastmod_that_is_always_the_present_is_not_believed(web, nights, settings):
    shop, nights.spider = Shop(web, 50), FromSitemap
    shop.lastmod = lambda product: f"2027-01-{shop.day:02}"
    await nights.next()
    turns = []
    for night in range(8):
        shop.next_day(0.02, 0, 0.02)
        result = await nights.next(**settings)
        assert by_sku(result.items).keys() == shop.products.keys()
        assert len(result.fetched) <= 14 or not night
        turns += products(result) if night else []
    assert set(turns) >= set(range(1, 51))


@ensureDeferred
async def test_an_edit_that_lastmod_hides_is_found_in_the_pages_turn(web, nights):
    shop, nights.spider = Shop(web, 20), FromSitemap
    await nights.next()
    shop.day += 1
    shop.reprice(5)
    await nights.next(revisit=0.25)
    shop.reprice(5)
    for _ in range(4):
        await nights.next(revisit=0.25)
    assert nights.database == by_sku(shop.items())


@pytest.mark.parametrize("form", ["1997-07-1{}Z", "day {} of the year"])
@ensureDeferred
async def test_a_lastmod_of_any_form_is_a_hint(web, nights, form):
    shop, nights.spider = Shop(web, 20), FromSitemap
    shop.lastmod = lambda product: form.format(product["edited"])
    await nights.next()
    shop.day += 1
    shop.reprice(5)
    assert products(await nights.next(revisit=0)) == [5]


@ensureDeferred
async def test_a_hint_counts_for_the_target_of_a_redirect(web, nights):
    def moved(path):
        if path.startswith("p/"):
            return redirect(f"site/new/{path[2:]}", 301)
        return path.startswith("new/") and shop.product_page(int(path[4:]))

    shop, nights.spider = Shop(web, 20), FromSitemap
    shop.instead = moved
    await nights.next()
    shop.day += 1
    shop.reprice(5)
    assert (await nights.next(revisit=0)).fetched == ["sitemap.xml", "p/5", "new/5"]
    assert nights.database == by_sku(shop.items())


@pytest.mark.parametrize("spares_sitemap", [False, True])
@ensureDeferred
async def test_a_captcha_night_costs_the_later_nights_nothing(web, nights, spares_sitemap):
    shop, nights.spider = Shop(web, 80), FromSitemap
    await nights.next()
    assert len((await nights.next(revisit=0.125)).fetched) == 11
    shop.instead = lambda path: not (spares_sitemap and path == "sitemap.xml") and CAPTCHA
    assert (await nights.next(revisit=0.125)).reason == "round_failed"
    shop.instead = {}
    for _ in range(2):
        result = await nights.next(revisit=0.125)
        assert (len(result.fetched), len(result.items), result.events) == (11, 80, [])


@pytest.mark.parametrize(
    ("spider", "first_budget"), [(Offsets, None), (OffsetsAtOnce, 10), (StartList, None)]
)
@ensureDeferred
async def test_the_pages_of_an_api_take_turns(web, nights, spider, first_budget):
    shop, nights.spider = Shop(web, 100, per_list=5), spider
    await nights.next(budget=first_budget)
    shop.reprice(*shop.products)
    for _ in range(8):
        result = await nights.next(budget=10)
        assert len(result.fetched) <= 10
    assert by_sku(result.items) == nights.database == by_sku(shop.items())


@ensureDeferred
async def test_no_request_goes_to_the_urls_from_before_a_redesign(web, nights):
    shop = Shop(web, 60)
    await nights.next()
    shop.folder = "new"
    result = await nights.next(budget=40)
    assert (products(result), len(result.fetched), result.events) == ([], 40, [])
    assert (await nights.next(budget=40)).events == []


@ensureDeferred
async def test_a_page_that_is_gone_for_one_night_is_back_the_next(web, nights):
    shop = Shop(web, 20)
    await nights.next()
    shop.instead = {"p/3": Page(status=404)}
    assert (await nights.next()).changes == [("removed", 3)]
    shop.instead = {}
    assert (await nights.next(revisit=0)).changes == [("new", 3)]


@ensureDeferred
async def test_a_broken_link_is_not_downloaded_for_ever(web, nights):
    Shop(web, 20).instead = {"p/3": Page(status=404)}
    downloads = [products(await nights.next(revisit=0)) for _ in range(5)]
    assert downloads[1:] == [[3], [3], [], []]


@ensureDeferred
async def test_an_answer_from_the_http_cache_is_no_visit(web, nights, tmp_path):
    def cacheable(path):
        page = shop.page(path)
        page.headers["Cache-Control"] = "no-store" if path == "sitemap.xml" else "max-age=3600"
        return page

    shop, nights.spider = Shop(web, 10), FromSitemap
    shop.instead = cacheable
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": tmp_path / "cache"}
    cache["HTTPCACHE_POLICY"] = "scrapy.extensions.httpcache.RFC2616Policy"
    await nights.next(**cache)
    shop.day += 1
    shop.reprice(5)
    assert (await nights.next(revisit=0, **cache)).fetched == ["sitemap.xml"]
    assert (await nights.next(revisit=0)).changes == [("changed", 5)]  # the cache has expired


@ensureDeferred
async def test_a_saved_response_is_like_the_download_but_sets_no_cookie(web, nights):
    class Describing(Lists):
        def product(self, response):
            kept = {k: v for k, v in response.headers.items() if k != b"Set-Cookie"}
            facts = [type(response), response.url, response.status, response.body, response.text]
            seen[response.url] = [*facts, kept, response.ip_address, response.protocol]
            flags.update(response.flags)
            cookies.update(response.headers.getlist("Set-Cookie"))
            yield {"sku": response.url}

    def compressed(path):
        headers = {"Content-Type": "text/html; charset=latin1", "Content-Encoding": "gzip"}
        body = gzip.compress(f"<p>café {path}</p>".encode("latin1") * 50)
        return "p/" in path and Page(status=203, body=body, headers=headers | {"Set-Cookie": "a=1"})

    Shop(web, 10).instead, nights.spider = compressed, Describing
    seen, flags, cookies = {}, set(), set()
    await nights.next()
    first, seen, flags, cookies = seen, {}, set(), set()
    result = await nights.next(revisit=0, DOWNLOAD_DELAY=30)
    assert seen == first
    assert (flags, cookies, result.fetched) == ({"cached"}, set(), [""])
    assert result.seconds < 20


class Browser:
    def process_request(self, request):
        if request.url.endswith("/p/4"):
            return HtmlResponse(request.url, body=b"<h1 id=4>x</h1><i>1</i>", flags=["rendered"])
        return None


@ensureDeferred
async def test_what_cannot_be_rebuilt_is_always_downloaded(web, nights, monkeypatch):
    class Choosy(Lists):
        def parse(self, response):
            for request in super().parse(response):
                request.meta["dont_cache"] = request.url.endswith("/p/1")
                yield request
            yield response.follow("/p/2", self.product, dont_filter=True)

        def product(self, response):
            yield {"sku": response.url, "flags": response.flags}

    monkeypatch.setattr("scrapy_strategies.rounds.middleware.MOST_BYTES", 5000)
    shop, nights.spider = Shop(web, 10), Choosy
    shop.instead = {"p/3": Page(body="x" * 6000)}
    nights.settings["DOWNLOADER_MIDDLEWARES"] = {Browser: 800}
    await nights.next()
    result = await nights.next(revisit=0)
    assert products(result) == [1, 2, 2, 3]
    assert by_sku(result.items)[HOME + "p/4"]["flags"] == ["rendered"]


@ensureDeferred
async def test_a_failed_download_fails_and_leaves_the_saved_response(web, nights):
    shop = Shop(web, 20)
    await nights.next()
    shop.instead = {"p/3": Page(status=500)}
    result = await nights.next(RETRY_ENABLED=False)
    assert (len(result.items), result.events, result.stats["strategy/failed"]) == (19, [], 1)
    assert result.stats["strategy/items_unconfirmed"] == 1
    result = await nights.next(revisit=0)
    assert (len(result.items), products(result)) == (20, [])


def query(nights, statement):
    with closing(sqlite3.connect(nights.job / "strategies.sqlite3")) as database, database:
        return database.execute(statement).fetchall()


@ensureDeferred
async def test_a_saved_response_that_is_damaged_is_downloaded(web, nights, caplog):
    shop = Shop(web, 10)
    await nights.next()
    query(nights, "UPDATE responses SET data = x'00'")
    assert by_sku((await nights.next(revisit=0)).items) == by_sku(shop.items())
    assert caplog.text.count("cannot be read") == 1


@ensureDeferred
async def test_responses_that_nobody_asks_for_are_deleted_after_ten_rounds(web, nights):
    shop, counts = Shop(web, 8), []
    for night in range(13):
        shop.folder = f"v{night}"
        await nights.next()
        counts += query(nights, "SELECT count(*) FROM responses WHERE length(key) = 16")[0]
    assert counts[-4:] == [1 + 8 * 10, *[1 + 8 * 11] * 3]


@ensureDeferred
async def test_saved_responses_are_free_in_a_sites_budget(web, nights):
    shop = Shop(web, 30)
    await nights.next()
    result = await nights.next(revisit=0.5, STRATEGY_SITE_BUDGET=6)
    assert (len(result.fetched), by_sku(result.items)) == (6, by_sku(shop.items()))


@ensureDeferred
async def test_a_start_without_end_stops_at_the_budget(web, nights, monkeypatch):
    class Endless(ShopSpider):
        name = "endless"

        async def start(self):
            for sku in range(1, 10**9):
                yield scrapy.Request(f"{HOME}p/{sku}", self.product)

    for module in "lifecycle.starts", "rounds.round":
        monkeypatch.setattr(f"scrapy_strategies.{module}.MOST_WAITING", 50)
    Shop(web, 20)
    nights.spider = Endless
    assert [(await nights.next(budget=10)).reason for _ in range(2)] == ["budget_reached"] * 2
