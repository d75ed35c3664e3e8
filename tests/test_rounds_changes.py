"""What a round reports as new, changed and removed, and when it fails instead."""

import csv
import dataclasses
import datetime
import json
import time
from decimal import Decimal

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy.exceptions import IgnoreRequest

from scrapy_strategies import signals
from tests.nights import by_sku
from tests.shop import HOME, EveryLink, Lists, Offsets, OffsetsAtOnce, Shop, ShopSpider
from tests.support import crawl_arguments
from tests.support import scrapy as run_scrapy
from tests.web import Page, redirect

CAPTCHA = Page(body="<html><body>Are you human?</body></html>")


@ensureDeferred
async def test_the_events_of_a_night(web, nights):
    shop = Shop(web, 10)
    first = await nights.next()
    assert first.changes == [("new", sku) for sku in range(1, 11)]
    before = by_sku(shop.items())
    del shop.products[2]
    shop.reprice(7)
    shop.add(1)
    now = by_sku(shop.items())
    assert (await nights.next()).events == [
        {"change": "removed", "round": "2", "item": before[2]},
        {"change": "changed", "round": "2", "item": now[7], "before": {"price": 10}},
        {"change": "new", "round": "2", "item": now[11]},
    ]


@ensureDeferred
async def test_without_a_key_an_item_is_its_values_and_a_key_can_be_added(web, nights):
    shop = Shop(web, 10)
    await nights.next(STRATEGY_ITEM_KEY=None)
    shop.reprice(7)
    assert (await nights.next(STRATEGY_ITEM_KEY=None)).changes == [("new", 7), ("removed", 7)]
    shop.reprice(8)
    assert (await nights.next()).changes == [("changed", 8)]


@ensureDeferred
async def test_items_are_reported_as_a_feed_has_them(web, nights, tmp_path):
    @dataclasses.dataclass
    class Offer:
        price: Decimal
        tags: set

    class Product(scrapy.Item):
        sku, offer, day = scrapy.Field(), scrapy.Field(), scrapy.Field()

    class Typed(Lists):
        def product(self, response):
            offer = Offer(Decimal("1.50"), {"é"})
            yield Product(sku=response.url, offer=offer, day=datetime.date(2027, 1, 2))

    Shop(web, 1)
    nights.spider, feed = Typed, tmp_path / "feed.jsonl"
    (event,) = (await nights.next(FEEDS={feed: {"format": "jsonl"}})).events
    assert event["item"] == json.loads(feed.read_text())
    assert not (await nights.next()).events


@pytest.mark.parametrize("spider", [Lists, Offsets, OffsetsAtOnce])
@ensureDeferred
async def test_a_product_that_moves_beyond_the_budget_is_not_removed(web, nights, spider, caplog):
    shop, nights.spider = Shop(web, 60), spider
    await nights.next()
    first = shop.items()[0]["sku"]
    shop.products[first]["name"] = "zzz"
    result = await nights.next(budget=2)
    assert "removed" not in dict(result.changes)
    assert result.stats["strategy/items_unconfirmed"] >= 1
    assert ("STRATEGY_BUDGET of at least" in caplog.text) == (spider is not OffsetsAtOnce)
    assert "removed" not in dict((await nights.next()).changes)


@ensureDeferred
async def test_the_budget_that_the_log_advises_is_enough(web, nights, caplog):
    shop = Shop(web, 100)
    await nights.next()
    del shop.products[1]
    assert not (await nights.next(budget=5)).events
    needed = int(caplog.text.partition("of at least ")[2].partition(".")[0])
    assert needed <= 13
    assert (await nights.next(budget=needed)).changes == [("removed", 1)]


@ensureDeferred
async def test_a_withdrawn_product_with_variants_is_removed_at_once(web, nights):
    class Variants(Lists):
        def product(self, response):
            for item in super().product(response):
                yield from (item, item | {"sku": -item["sku"]})

    shop, nights.spider = Shop(web, 20), Variants
    await nights.next()
    del shop.products[4]
    assert (await nights.next(revisit=0)).changes == [("removed", -4), ("removed", 4)]


@pytest.mark.parametrize("path", ["list/1", "p/3"])
@ensureDeferred
async def test_items_behind_a_failed_list_or_redirect_are_unconfirmed(web, nights, path):
    shop = Shop(web, 30)
    shop.instead = {"p/3": redirect("site/moved"), "moved": shop.product_page(3)}
    await nights.next()
    shop.instead = shop.instead | {path: Page(status=500)}
    for _ in range(2):
        result = await nights.next(RETRY_ENABLED=False)
        assert (result.reason, result.events) == ("finished", [])


@ensureDeferred
async def test_a_link_that_has_always_failed_holds_up_no_removal(web, nights):
    shop = Shop(web, 20)
    shop.instead = {"p/3": Page(status=500)}
    await nights.next(RETRY_ENABLED=False)
    del shop.products[4]
    assert (await nights.next(RETRY_ENABLED=False)).changes == [("removed", 4)]


NIGHTS = {
    "captcha": lambda path: CAPTCHA,
    "captcha with a link": lambda path: Page(["site/privacy"] * (path != "privacy")),
    "captcha by redirect": lambda path: CAPTCHA if path == "check" else redirect("site/check"),
    "403": lambda path: Page(status=403),
    "521": lambda path: Page(status=521),
    "robots.txt": lambda path: path == "robots.txt" and Page(body="User-agent: *\nDisallow: /"),
}


@pytest.mark.parametrize("night", NIGHTS)
@ensureDeferred
async def test_a_night_without_pages_fails_and_changes_nothing(web, nights, night, caplog):
    shop, nights.spider = Shop(web, 60), EveryLink
    nights.settings |= {"ROBOTSTXT_OBEY": True, "STRATEGY_HOST_PATIENCE": 0}
    await nights.next()
    shop.instead = NIGHTS[night]
    for _ in range(2):
        result = await nights.next()
        assert (result.reason, result.events) == ("round_failed", [])
        assert len(result.fetched) <= 3
    assert "-s STRATEGY_ACCEPT_ROUND=3" in caplog.text
    shop.instead = {}
    shop.reprice(5)
    result = await nights.next(revisit=0)
    assert (result.changes, len(result.fetched)) == ([("changed", 5)], 7)


class Numbered(ShopSpider):
    name, parse = "shop_numbered", ShopSpider.product
    start_urls = [f"{HOME}p/{sku}" for sku in range(1, 301)]


@pytest.mark.parametrize("spider", [Numbered, Lists])
@ensureDeferred
async def test_a_round_stops_as_soon_as_its_failure_is_clear(web, nights, spider):
    shop, nights.spider = Shop(web, 300, per_list=300), spider
    await nights.next()
    shop.instead = lambda path: path.startswith("p/") and Page(body="Are you human?", seconds=0.3)
    result = await nights.next()
    assert result.reason == "round_failed"
    assert len(result.fetched) < 75


@ensureDeferred
async def test_a_block_of_empty_pages_at_the_start_is_no_failure(web, nights):
    shop, nights.spider, nights.order = Shop(web, 300), Numbered, "BreadthFirst"
    await nights.next()
    shop.instead = {f"p/{sku}": CAPTCHA for sku in range(1, 61)}
    result = await nights.next()
    assert (result.reason, result.changes) == ("finished", [])
    assert (await nights.next()).changes == [("removed", n) for n in range(1, 61)]


@ensureDeferred
async def test_a_broken_selector_fails_the_round_on_saved_responses_too(web, nights):
    class Broken(EveryLink):
        def product(self, response):
            return []

    Shop(web, 40).related, nights.spider = 2, EveryLink
    await nights.next()
    nights.spider = Broken
    assert (await nights.next(revisit=0)).reason == "round_failed"
    nights.spider = EveryLink
    result = await nights.again(revisit=0)
    assert (result.reason, result.events, len(result.items)) == ("finished", [], 40)


@ensureDeferred
async def test_a_site_that_has_really_emptied_can_be_accepted(web, nights):
    shop = Shop(web, 5)
    await nights.next()
    shop.products.clear()
    assert (await nights.next(STRATEGY_ACCEPT_ROUND="another")).reason == "round_failed"
    assert len((await nights.again(STRATEGY_ACCEPT_ROUND=2)).events) == 5
    assert ((await nights.next()).reason, nights.database) == ("finished", {})


def test_a_failed_round_exits_with_1(web, tmp_path):
    shop, codes = Shop(web, 5), []
    for label, shop.instead in enumerate([{}, {"": CAPTCHA}]):
        arguments = crawl_arguments(web, "Opic", Lists.name, JOBDIR=tmp_path, STRATEGY_ROUND=label)
        codes.append((done := run_scrapy(*arguments, check=False)).returncode)
    assert codes == [0, 1]
    assert "Spider closed (round_failed)" in done.stderr


@pytest.mark.parametrize("key", ["sku", None])
@ensureDeferred
async def test_rows_that_shift_between_the_pages_of_an_api(web, nights, caplog, key):
    class Ids(Offsets):
        def parse(self, response):
            for each in super().parse(response):
                yield {"sku": each["sku"], "kind": "row"} if isinstance(each, dict) else each

    shop, nights.spider = Shop(web, 100), Ids
    nights.settings["STRATEGY_ITEM_KEY"] = key
    await nights.next()
    shop.next_day(0, 0.03, 0.05)
    assert [change for change, _ in (await nights.next()).changes] == ["new"] * 5 + ["removed"] * 3
    shop.next_day(0, 1, 1)
    await nights.next()
    assert "STRATEGY_IGNORE_FIELDS" not in caplog.text


@ensureDeferred
async def test_a_product_that_is_unlinked_for_a_night_is_removed_and_then_new(web, nights):
    shop = Shop(web, 20)
    await nights.next()
    product = shop.products.pop(3)
    assert (await nights.next(revisit=0)).changes == [("removed", 3)]
    shop.products[3] = product
    assert (await nights.next(revisit=0)).changes == [("new", 3)]


@pytest.mark.parametrize("key", ["sku", None])
@ensureDeferred
async def test_the_log_names_fields_that_always_differ(web, nights, caplog, key):
    class Stamped(Lists):
        def product(self, response):
            stamps = {"about": {"scraped_at": time.time()}, "source": response}
            yield next(super().product(response)) | stamps

    Shop(web, 20)
    nights.spider, nights.settings["STRATEGY_ITEM_KEY"] = Stamped, key
    await nights.next()
    await nights.next(revisit=0.1)
    assert "The item field 'source' holds a HtmlResponse" in caplog.text
    assert "set STRATEGY_IGNORE_FIELDS = ['scraped_at']" in caplog.text
    assert not (await nights.next(STRATEGY_IGNORE_FIELDS="scraped_at")).events


@pytest.mark.parametrize(("key", "line"), [("SKU", "No item has a"), ("price", "does not tell")])
@ensureDeferred
async def test_the_log_names_a_key_that_does_not_fit(web, nights, caplog, key, line):
    Shop(web, 5)
    await nights.next(STRATEGY_ITEM_KEY=key)
    assert line in caplog.text


class Etags:
    known = set()

    def process_request(self, request):
        if request.url in self.known:
            request.headers["If-None-Match"] = "v1"

    def process_response(self, request, response):
        if response.status == 304:
            raise IgnoreRequest
        self.known.add(request.url)
        return response


class RetryingProxy:
    def process_response(self, request, response):
        if "tried" in request.meta:
            return response
        return request.replace(dont_filter=True, meta=request.meta | {"tried": True})


@pytest.mark.parametrize("middleware", [Etags, RetryingProxy])
@ensureDeferred
async def test_conditional_requests_and_retries_are_no_changes(web, nights, middleware):
    shop = Shop(web, 20)
    shop.instead = lambda path: web.current.headers["If-None-Match"] and Page(status=304, body="")
    nights.settings["DOWNLOADER_MIDDLEWARES"] = {middleware: 950}
    await nights.next()
    for revisit in None, 0.5:
        result = await nights.next(revisit=revisit)
        assert (result.events, by_sku(result.items)) == ([], by_sku(shop.items()))


@ensureDeferred
async def test_a_pipeline_gets_the_events_while_it_is_open_and_again_if_it_raises(web, nights):
    class Database:
        @classmethod
        def from_crawler(cls, crawler):
            self = cls()
            crawler.signals.connect(self.changed, signals.item_changed)
            return self

        async def changed(self, change, round, item, before):
            assert is_up and not hasattr(self, "is_closed")
            events.append((change, round, item["sku"], before))

        def close_spider(self):
            self.is_closed = True

    shop, events, is_up = Shop(web, 1), [], False
    nights.settings["ITEM_PIPELINES"] = {Database: 1}
    assert (await nights.next()).reason == "export_failed"
    shop.reprice(1)
    is_up = True
    assert (await nights.next()).reason == "finished"
    assert events == [("new", "1", 1, None), ("changed", "2", 1, {"price": 10})]


@pytest.mark.parametrize(("left", "kept"), [('{"change": "ne', []), ("a note", ["a note"])])
@ensureDeferred
async def test_a_torn_event_does_not_spoil_the_next(web, nights, tmp_path, left, kept):
    Shop(web, 1)
    (tmp_path / "shop_lists.jsonl").write_text("{}\n" + left)
    await nights.next(STRATEGY_CHANGES=tmp_path / "%(name)s.jsonl")
    *earlier, last = (tmp_path / "shop_lists.jsonl").read_text().splitlines()
    assert (earlier, json.loads(last)["change"]) == (["{}", *kept], "new")


@pytest.mark.parametrize("shared", [False, True])
@ensureDeferred
async def test_the_log_status_and_exports_report_the_rounds(web, nights, cluster, caplog, shared):
    def command(*arguments):
        if shared:
            return cluster.command(*arguments).stdout
        return run_scrapy("strategies", *arguments, nights.job, cwd=nights.folder).stdout

    shop = Shop(web, 20)
    if shared:
        nights.share(cluster.redis)
    for _ in range(2 if shared else 11):
        await nights.next(revisit=0)
    last = nights.label + 1
    del shop.products[2]
    shop.reprice(7)
    shop.add(1)
    stats = (await nights.next(revisit=0)).stats
    assert (
        f"Round {last}: 1 items new, 1 changed, 1 removed, 0 unconfirmed; 4 requests downloaded, "
        f"18 answered from saved responses, the oldest {last - 1} rounds old." in caplog.text
    )
    pages = {"new": 1, "changed": 1, "unchanged": 2, "gone": 0, "not_visited": 18}
    assert {name: stats[f"strategy/{name}"] for name in pages} == pages

    status = json.loads(command("status", "--json"))
    assert status["round"] == {"label": str(last), **pages}
    assert [each["number"] for each in status["rounds"]] == [*range(1, last + 1)][-10:]
    assert f"{last} finished 20 1 1 1 0 4 18 {last - 1}" in " ".join(command("status").split())

    command("export", "--items", "items.jsonl", "--pages", "pages.csv")
    lines = [*map(json.loads, (nights.folder / "items.jsonl").read_text().splitlines())]
    assert by_sku(line["item"] for line in lines) == by_sku(shop.items())
    assert sorted(line["item"]["sku"] for line in lines if line["round"] != "1") == [7, 21]
    with (nights.folder / "pages.csv").open() as file:
        rows = {row["url"]: (row["last_visit"], row["last_change"]) for row in csv.DictReader(file)}
    assert [rows[HOME + path] for path in ("", "p/7", "p/8")] == [
        (str(last), "1"),
        (str(last), str(last)),
        ("1", "1"),
    ]
