"""Without a budget, a round is a stock crawl."""

import json
from itertools import count

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy.exceptions import DropItem
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule

from scrapy_strategies import StrategyError
from tests.nights import by_sku
from tests.shop import HOME, SHAPES, Cursor, Lists, ListsWithValues, Shop, WithRules, as_json
from tests.support import crawl, some_orders
from tests.web import Page, Web

any_revisit = pytest.mark.parametrize("revisit", [None, 0])


@pytest.mark.parametrize("spider", SHAPES)
@ensureDeferred
async def test_every_shape_gets_stocks_items_and_its_changes_add_up(web, nights, spider):
    shop, nights.spider = Shop(web, 40), spider
    for _ in range(3):
        await nights.next_as_stock()
        assert nights.database == by_sku(shop.items())
        shop.next_day(0.1, 0.1, 0.1)


@some_orders
@ensureDeferred
async def test_some_orders_answers_with_saved_responses(web, nights, order):
    shop, nights.order = Shop(web, 40), order
    await nights.next()
    shop.next_day(0.1, 0.05, 0.05)
    result = await nights.next(budget=14)
    assert len(result.fetched) == 14
    assert by_sku(result.items) == nights.database == by_sku(shop.items())


@any_revisit
@ensureDeferred
async def test_old_cursors_are_not_sent(web, nights, revisit):
    shop, nights.spider = Shop(web, 100), Cursor
    for _ in range(3):
        assert len((await nights.next_as_stock(STRATEGY_REVISIT=revisit)).fetched) == 10
        shop.next_day(0, 0, 0)


@any_revisit
@ensureDeferred
async def test_an_archive_of_one_date(web, nights, revisit):
    class Archive(scrapy.Spider):
        name = "archive"

        async def start(self):
            yield scrapy.Request(f"{HOME}archive/{self.date}")

        def parse(self, response):
            yield from response.follow_all(css="a", callback=self.article)

        def article(self, response):
            yield {"url": response.url, "date": self.date}

    nights.spider = Archive
    web.pages = lambda path: [f"site/{path}/{n}" for n in range(4)]
    for date in "mon", "tue", "wed":
        result = await nights.next_as_stock({"date": date}, STRATEGY_REVISIT=revisit)
        assert all(date in path for path in result.fetched)


@any_revisit
@ensureDeferred
async def test_lists_fill_a_dict_that_product_pages_read(web, nights, revisit):
    class Remembering(Lists):
        def __init__(self):
            super().__init__()
            self.listed = {}

        def parse(self, response):
            for card in response.css("li"):
                self.listed[response.urljoin(card.css("a").attrib["href"])] = card.get()
            yield from super().parse(response)

        def product(self, response):
            yield next(super().product(response)) | {"card": self.listed[response.url]}

    shop, nights.spider = Shop(web), Remembering
    for _ in range(3):
        await nights.next_as_stock(STRATEGY_REVISIT=revisit)
        shop.next_day(0.1)


class WithKey(Lists):
    async def start(self):
        yield scrapy.Request(HOME + "key", self.got_key)

    def got_key(self, response):
        self.headers = {"X-Api-Key": response.text}
        yield scrapy.Request(HOME, headers=self.headers)

    def parse(self, response):
        for request in super().parse(response):
            yield request.replace(headers=self.headers)


@pytest.mark.parametrize("settings", [{}, {"revisit": 0.1}, {"budget": 6}])
@ensureDeferred
async def test_a_key_is_fetched_anew_each_night(web, nights, settings):
    def guard(path):
        if path == "key":
            return Page(body=f"key{shop.day}")
        return web.current.headers["X-Api-Key"] != f"key{shop.day}" and Page(status=403)

    shop, nights.spider = Shop(web, 40), WithKey
    shop.instead = guard
    await nights.next()
    for _ in range(3):
        shop.next_day(0, 0, 0)
        result = await nights.next(**settings)
        assert by_sku(result.items) == by_sku(shop.items())
        assert "downloader/response_status_count/403" not in result.stats


@any_revisit
@ensureDeferred
async def test_links_with_a_signature_that_lasts_a_day(web, nights, revisit):
    shop = Shop(web, 20, per_list=20)
    shop.link = lambda sku: f'<a class="product" href="/p/{sku}?sig={shop.day}">x</a>'
    shop.instead = lambda path: (
        "sig=" in path and not path.endswith(f"={shop.day}") and Page(status=403)
    )
    for night in range(3):
        result = await nights.next_as_stock(STRATEGY_REVISIT=revisit)
        assert (len(result.fetched), len(result.events)) == (21, 0 if night else 20)
        shop.next_day(0, 0, 0)


@ensureDeferred
async def test_a_new_deny_rule_and_a_renamed_callback(web, nights):
    class Narrower(WithRules):
        rules = [Rule(LinkExtractor("/list/")), Rule(LinkExtractor("/p/", deny="/p/1"), "renamed")]
        renamed, product = WithRules.product, None

    Shop(web, 20)
    nights.spider = WithRules
    await nights.next(budget=10)  # leaves requests waiting
    nights.spider = Narrower
    assert not [path for path in (await nights.next_as_stock()).fetched if "p/1" in path]


@ensureDeferred
async def test_a_new_proxy_is_used(web, nights):
    class Proxied(Lists):
        async def start(self):
            yield scrapy.Request(HOME, meta={"proxy": self.proxy})

        def parse(self, response):
            for request in super().parse(response):
                yield request.replace(meta={"proxy": self.proxy})

    shop, other, nights.spider = Shop(web, 10), Web(), Proxied
    other.pages = shop
    try:
        await nights.next(arguments={"proxy": other.address}, TEST_PROXY="http")
        result = await nights.next(arguments={"proxy": web.address}, TEST_PROXY="http")
    finally:
        other.close()
    assert (len(other.hits), len(result.fetched)) == (11, 11)


class PrivateMeta(Lists):
    def parse(self, response):
        for card in response.css("li"):
            meta = {"_price": int(card.css("b::text").get())}
            yield response.follow(card.css("a")[0], self.priced, meta=meta)

    def priced(self, response):
        yield next(self.product(response)) | {"price": response.meta["_price"]}


@any_revisit
@pytest.mark.parametrize("spider", [ListsWithValues, PrivateMeta])
@ensureDeferred
async def test_a_new_slug_and_a_price_that_comes_from_the_list(web, nights, spider, revisit):
    shop, nights.spider = Shop(web, 10), spider
    shop.instead = lambda path: path.startswith("p/") and shop.product_page(int(path[2:]))
    for shop.folder in "p", "p", "new", "new":
        await nights.next_as_stock(STRATEGY_REVISIT=revisit)
        assert nights.database == by_sku(shop.items())
        shop.next_day(0.3, 0, 0)


class LoggingIn(Lists):
    start_urls = [HOME + "login"]

    def parse(self, response):
        assert response.css("form")
        yield scrapy.FormRequest(response.url, formdata={"user": "me"}, callback=self.inside)

    def inside(self, response):
        yield from response.follow_all(css="a.product", callback=self.product)
        yield from response.follow_all(css="a.next", callback=self.inside)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("settings", [{}, {"revisit": 0.2}])
@ensureDeferred
async def test_each_round_logs_in_without_yesterdays_cookies(
    web, nights, request, settings, shared
):
    def members_only(path):
        cookie, to_list = web.current.headers["Cookie"], {"Location": HOME + "list/0"}
        if path != "login":
            return cookie != f"session={shop.day}" and Page(status=403)
        if web.current.command == "POST":
            return Page(status=302, headers=to_list | {"Set-Cookie": f"session={shop.day}"})
        return Page(status=302, headers=to_list) if cookie else Page(body="<form></form>")

    shop, nights.spider = Shop(web, 30), LoggingIn
    shop.instead = members_only
    if shared:
        nights.share(request.getfixturevalue("redis_server"))
    for _ in range(3):
        result = await nights.next(**settings)
        assert by_sku(result.items) == nights.database == by_sku(shop.items())
        shop.next_day(0.1, 0.05, 0.05)


@any_revisit
@ensureDeferred
async def test_files_that_failed_and_items_that_were_dropped_arrive_later(
    web, nights, tmp_path, revisit
):
    class WithFiles(Lists):
        def product(self, response):
            item = next(super().product(response))
            yield item | {"file_urls": [f"{HOME}file/{item['sku']}"]}

    class Faulty:
        def process_item(self, item):
            if item["sku"] % 2:
                raise DropItem
            return item

    shop, nights.spider = Shop(web, 10), WithFiles
    files = {"scrapy.pipelines.files.FilesPipeline": 1}
    nights.settings |= {"FILES_STORE": str(tmp_path / "files"), "ITEM_PIPELINES": files}
    await nights.next(ITEM_PIPELINES=files | {Faulty: 2})
    shop.instead = lambda path: path.startswith("file/") and Page(body=path)
    await nights.next(revisit=revisit)
    assert [len(item["files"]) for item in nights.database.values()] == [1] * 10
    assert len([*(tmp_path / "files/full").iterdir()]) == 10
    assert not (await nights.next(revisit=revisit)).events  # their status is now "uptodate"


@any_revisit
@ensureDeferred
async def test_pipelines_get_unchanged_items_and_the_crawl_sees_no_drought(web, nights, revisit):
    class Counting:
        def process_item(self, item):
            seen.append(item["sku"])
            return item

    shop, seen = Shop(web, 120, per_list=2), []
    nights.settings |= {"ITEM_PIPELINES": {Counting: 1}, "CLOSESPIDER_PAGECOUNT_NO_ITEM": 50}
    await nights.next()
    seen.clear()
    assert (await nights.next(revisit=revisit)).reason == "finished"
    assert sorted(seen) == sorted(shop.products)


@ensureDeferred
async def test_many_unfiltered_requests_to_one_url_are_all_downloaded(web, nights):
    class Repeating(scrapy.Spider):
        name = "repeating"
        start_urls = [HOME]

        def parse(self, response):
            for sku in range(200):
                yield response.follow("one", self.one, cb_kwargs={"sku": sku}, dont_filter=True)

        def one(self, response, sku):
            yield {"sku": sku, "answer": response.json()}

    answers, nights.spider = count(), Repeating
    web.pages = lambda path: as_json(next(answers))
    await nights.next()
    result = await nights.next(revisit=0)
    assert sorted(item["answer"] for item in result.items) == [*range(202, 402)]


@pytest.mark.parametrize("shared", [False, True])
@ensureDeferred
async def test_to_a_feed_a_new_round_is_a_new_crawl(web, nights, tmp_path, request, shared):
    shop, paths = Shop(web, 10), [tmp_path / name for name in ("a.jsonl", "a.json", "a.csv")]
    feeds = {path: {"format": path.suffix[1:], "mode": "overwrite"} for path in paths[:2]}
    nights.settings["FEEDS"] = feeds | {paths[2]: {"format": "csv", "mode": "append"}}
    if shared:
        nights.share(request.getfixturevalue("redis_server"))
    for _ in range(3):
        shop.next_day(0.5)
        await nights.next()
        lines = [*map(json.loads, paths[0].read_text().splitlines())]
        assert len(lines) == 10
        assert by_sku(lines) == by_sku(json.loads(paths[1].read_text())) == by_sku(shop.items())
    assert len(paths[2].read_text().splitlines()) == 1 + 30


@ensureDeferred
async def test_only_a_resume_appends_and_it_needs_no_label(web, nights, tmp_path):
    shop, feed = Shop(web, 20), tmp_path / "feed.jsonl"
    nights.settings["FEEDS"] = {feed: {"format": "jsonl", "mode": "overwrite"}}
    await nights.next()
    shop.add(10)
    assert (await nights.next(budget=5)).reason == "budget_reached"
    assert (await nights.again(STRATEGY_ROUND=None)).reason == "finished"
    assert not (await nights.again()).fetched
    assert len(feed.read_text().splitlines()) == 30
    assert nights.database == by_sku(shop.items())


@ensureDeferred
async def test_a_round_begins_with_an_empty_spider_state(web, nights):
    class Stateful(Lists):
        def product(self, response):
            if response.url not in self.state:
                self.state[response.url] = True
                yield from super().product(response)

    Shop(web, 5)
    nights.spider = Stateful
    assert [len((await nights.next()).items) for _ in range(2)] == [5, 5]


@ensureDeferred
async def test_a_round_needs_a_job(web):
    with pytest.raises(StrategyError, match="needs a job"):
        await crawl(web, "Opic", settings={"STRATEGY_ROUND": "mon"})
