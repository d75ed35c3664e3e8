"""A spider gets what it would get under stock Scrapy."""

import asyncio

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy import signals
from scrapy.dupefilters import RFPDupeFilter
from scrapy.exceptions import DontCloseSpider
from scrapy.spiders import SitemapSpider

from scrapy_strategies import LinkGraphMiddleware
from scrapy_strategies.lifecycle import exactness
from tests.spiders import Follow, Rules
from tests.support import ONE_AT_A_TIME, ORDERS, crawl, random_site, same_as_stock, some_orders
from tests.web import Page, graph, name, redirect, url

both_speeds = pytest.mark.parametrize("concurrency", [1, 16])
CYCLES = graph("A>B C B; B>A C D; C>A B D; D>A B C D")


@some_orders
@ensureDeferred
async def test_items_and_stats(web, order):
    class Onsite(Follow):
        allowed_domains = ["h0.test", "h1.test"]

    start, web.pages = random_site(1, size=120, hosts=3)
    ours, stock = await same_as_stock(web, order, Onsite, begin=f"{start} h0/p1 h1/p2")
    for key, value in stock.stats.items():
        if key.startswith(("scheduler/", "dupefilter/", "offsite/")):
            assert ours.stats[key] == value, key
    onsite = {page: {to for to in web.pages.get(page, ()) if to < "h2"} for page in ours.pages}
    assert ours.stats["strategy/links"] == sum(len(to - {page}) for page, to in onsite.items())
    assert ours.stats["strategy/fetched"] == len(ours.items)
    assert (ours.stats["strategy/waiting"], ours.stats["strategy/sites"]) == (0, 2)


@some_orders
@ensureDeferred
async def test_the_best_link_may_be_the_last(web, order):
    class Valuing(Follow):
        def request(self, response, href):
            return response.follow(href, priority=int(name(href)))

    web.pages = {"A": range(20)}
    result = await crawl(web, order, Valuing, {"CLOSESPIDER_PAGECOUNT": 3})
    assert "19" in result.fetched


@ensureDeferred
async def test_the_best_link_by_score_may_be_the_last(web):
    web.pages = {"A": range(20), "0": [19]}
    result = await crawl(web, "Opic", settings=ONE_AT_A_TIME | {"CLOSESPIDER_PAGECOUNT": 3})
    assert result.fetched == ["A", "0", "19"]


@some_orders
@ensureDeferred
async def test_a_page_first_seen_too_deep_is_fetched_later(web, order):
    web.pages = graph("A>B S; B>C; C>X; S>X")
    result = await crawl(web, order, settings=ONE_AT_A_TIME | {"DEPTH_LIMIT": 2})
    assert result.pages == list("ABCSX")


@some_orders
@ensureDeferred
async def test_a_waiting_page_takes_the_smaller_depth(web, order):
    class Depths(Follow):
        def item(self, response):
            return {name(response.url): response.meta["depth"]}

        def request(self, response, href):
            return response.follow(href, priority={"S": -1, "X": -2}.get(href[-1], 0))

    web.pages = graph("A>B S; B>C; C>X; S>X; X>Y")
    result = await crawl(web, order, Depths, ONE_AT_A_TIME | {"DEPTH_LIMIT": 3})
    assert result.items[-2:] == [{"X": 2}, {"Y": 3}]


@both_speeds
@some_orders
@ensureDeferred
async def test_methods_bodies_dont_filter_and_polling(web, order, concurrency):
    class Api(Follow):
        def parse(self, response):
            for _ in range(2):
                yield scrapy.Request(url("api"), self.answer)
                yield scrapy.Request(url("api"), self.answer, dont_filter=True)
                for body in ("", "a", "b"):
                    yield scrapy.Request(url("api"), self.answer, method="POST", body=body)
            yield scrapy.Request(url("poll"), self.poll, cb_kwargs={"left": 5})

        def answer(self, response):
            yield {"method": response.request.method, "body": response.request.body}

        def poll(self, response, left):
            yield {"left": left}
            if left:
                yield response.request.replace(dont_filter=True, cb_kwargs={"left": left - 1})

    await same_as_stock(web, order, Api, {"CONCURRENT_REQUESTS": concurrency})


@some_orders
@ensureDeferred
async def test_a_polling_loop_does_not_starve_what_it_waits_for(web, order):
    class Waiting(Follow):
        def parse(self, response):
            yield from super().parse(response)
            if name(response.url) == "poll" and "Z" not in web.fetched():
                yield response.request.replace(dont_filter=True)

    web.pages = graph("A>poll B; B>poll C; C>poll Z")
    result = await crawl(web, order, Waiting, ONE_AT_A_TIME | {"CLOSESPIDER_PAGECOUNT": 50})
    assert result.stats["finish_reason"] == "finished"


class Awkward(Follow):
    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        spider.extra = ["idle"]
        crawler.signals.connect(spider.on_idle, signals.spider_idle)
        crawler.signals.connect(spider.on_item, signals.item_scraped)
        return spider

    def on_idle(self):
        if self.extra:
            self.crawler.engine.crawl(scrapy.Request(url(self.extra.pop())))
            raise DontCloseSpider

    def on_item(self, item):
        if item == {"page": "A"}:
            self.crawler.engine.crawl(scrapy.Request(url("signal")))

    async def parse(self, response):
        page = name(response.url)
        if page == "awaits":
            yield self.item(await scrapy.Request(url("inline")))
        for output in super().parse(response):
            yield output
            if page == "raises" and isinstance(output, scrapy.Request):
                raise ValueError("halfway")

    def request(self, response, href):
        return response.follow(href, errback=self.failed, meta={"dont_retry": True})

    def failed(self, failure):
        yield scrapy.Request(url(name(failure.request.url) + "-rescue"))


@both_speeds
@some_orders
@ensureDeferred
async def test_errors_errbacks_awaits_and_signals(web, order, concurrency):
    web.pages = graph("A>raises gone loop awaits; raises>B never; awaits>C; idle>D; signal>E")
    web.pages |= {"gone": Page(status=404), "loop": redirect("loop2"), "loop2": redirect("loop3")}
    settings = {"CONCURRENT_REQUESTS": concurrency, "REDIRECT_MAX_TIMES": 1}
    ours, _ = await same_as_stock(web, order, Awkward, settings)
    assert {"B", "gone-rescue", "loop2-rescue", "inline", "D", "E"} <= set(ours.pages)
    assert ours.seconds < 4


@pytest.mark.parametrize(("order", "concurrency"), [("BreadthFirst", 16), ("Opic", 1)])
@ensureDeferred
async def test_a_callback_that_waits_for_its_own_link_does_not_hang(
    web, order, concurrency, monkeypatch, caplog
):
    class Impatient(Follow):
        async def parse(self, response):
            done = asyncio.Event()
            yield scrapy.Request(url("B"), lambda response: done.set())
            await done.wait()
            yield self.item(response)

    monkeypatch.setattr(exactness, "PATIENCE_SECONDS", 0.5)
    result = await crawl(web, order, Impatient, {"CONCURRENT_REQUESTS": concurrency})
    assert result.pages == ["A"]
    assert "held up the crawl" in caplog.text


@both_speeds
@some_orders
@ensureDeferred
async def test_pooled_browser_pages_are_passed_on_without_a_hang(web, order, concurrency):
    class Browsing(Follow):
        pool = asyncio.Semaphore(64)

        def parse(self, response):
            return response.follow_all(css="a", callback=self.listing)

        async def listing(self, response):
            await self.pool.acquire()
            meta = {"playwright_page": object()}
            yield scrapy.Request(response.url + "-more", self.detail, meta=meta, priority=-5)

        def detail(self, response):
            self.pool.release()
            yield self.item(response)

    web.pages = {"A": range(100)}
    result = await crawl(web, order, Browsing, {"CONCURRENT_REQUESTS": concurrency})
    assert len(result.items) == 100
    assert result.seconds < 15


@ensureDeferred
async def test_depth_priority_is_honoured_with_one_warning(web, caplog):
    web.pages = graph("A>B C; B>D")
    result = await crawl(web, "DepthFirst", settings=ONE_AT_A_TIME | {"DEPTH_PRIORITY": 1})
    assert result.fetched == list("ABCD")
    assert caplog.text.count("DEPTH_PRIORITY overrides the strategy") == 1


class Answer:
    """Spares the server a large crawl."""

    def process_request(self, request):
        if not request.url.endswith(".xml"):
            return scrapy.http.Response(request.url)
        return None


@ensureDeferred
async def test_a_sitemap_of_five_thousand_urls(web):
    class Map(SitemapSpider):
        name = "map"
        sitemap_urls = [url("sitemap.xml")]
        pages = set()

        def parse(self, response):
            self.pages.add(response.url)

    urls = "".join(f"<url><loc>{url(n)}</loc></url>" for n in range(5000))
    body = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{urls}</urlset>'
    web.pages = {"sitemap.xml": Page(body=body, headers={"Content-Type": "application/xml"})}
    settings = {"DOWNLOADER_MIDDLEWARES": {Answer: 20}, "DOWNLOADER_MIDDLEWARES_BASE": {}}
    await crawl(web, "PartialPageRank", Map, settings)
    assert len(Map.pages) == 5000


@some_orders
@ensureDeferred
async def test_a_page_without_links(web, order):
    assert (await crawl(web, order)).pages == ["A"]


@some_orders
@ensureDeferred
async def test_unusual_urls(web, order, tmp_path):
    (tmp_path / "page.html").write_text("<p>file</p>")
    addresses = [
        "http://bücher.test/é?q=ü",
        "http://xn--bcher-kva.test/%C3%A9?q=%C3%BC",
        "http://[::1]:8/x",
        "http://[0:0:0:0:0:0:0:1]:8/x",
        "HTTP://SITE.TEST/Upper",
        "http://site.test/Upper#part",
        "http://site.test/upper",
        "http://site.test/q?b=1&a=2",
        "http://site.test/q?a=2&b=1",
        (tmp_path / "page.html").as_uri(),
        "data:text/html,<p>data</p>",
    ]

    class Unusual(Follow):
        def parse(self, response):
            return [scrapy.Request(each, self.page) for each in addresses * 2]

        def page(self, response):
            yield {"url": response.url}

    ours, _ = await same_as_stock(web, order, Unusual)
    assert len(ours.items) == 7


class Recording(RFPDupeFilter):
    calls = []

    def request_seen(self, request):
        self.calls.append((request.url, request.headers.get("Referer")))
        return request.url.endswith("D") or super().request_seen(request)


class RefererFingerprinter:
    def fingerprint(self, request):
        return request.url.encode() + (request.headers.get("Referer") or b"")


@some_orders
@ensureDeferred
async def test_a_custom_dupefilter_sees_and_decides_what_it_would(web, order):
    web.pages = CYCLES
    Recording.calls.clear()
    await same_as_stock(web, order, settings={"DUPEFILTER_CLASS": Recording})
    stock, ours = Recording.calls[:10], Recording.calls[10:]
    assert sorted(ours, key=repr) == sorted(stock, key=repr)


@ensureDeferred
async def test_a_custom_fingerprinter_sees_the_referer(web):
    web.pages = CYCLES
    settings = {"REQUEST_FINGERPRINTER_CLASS": RefererFingerprinter}
    ours, _ = await same_as_stock(web, "Opic", settings=settings)
    assert len(ours.items) == 13


@pytest.mark.parametrize("signal", [signals.request_scheduled, signals.request_dropped])
@ensureDeferred
async def test_listeners_hear_of_every_request(web, signal):
    class Listening(Follow):
        async def start(self):
            self.heard = []
            self.crawler.signals.connect(self.hear, signal)
            yield scrapy.Request(url("A"))

        def hear(self, request):
            self.heard.append(request.url)

    web.pages = CYCLES
    ours, stock = await same_as_stock(web, "Opic", Listening)
    assert sorted(ours.crawler.spider.heard) == sorted(stock.crawler.spider.heard)


class Rewrite:
    async def process_spider_output(self, response, result):
        async for each in result:
            if isinstance(each, scrapy.Request) and name(response.url) == "D":
                each = each.replace(url=each.url + "-again")
            yield each


@pytest.mark.parametrize(
    "middlewares", [{Rewrite: 10}, {Rewrite: 950}, {Rewrite: 10, LinkGraphMiddleware: 750}]
)
@ensureDeferred
async def test_other_middlewares_see_repeats(web, middlewares):
    web.pages = CYCLES
    ours, _ = await same_as_stock(web, "Opic", settings={"SPIDER_MIDDLEWARES": middlewares})
    assert len(ours.items) == 8
    assert ours.stats["strategy/links"] == 12


@pytest.mark.parametrize("order", ORDERS[:2])
@ensureDeferred
async def test_repeats_are_dropped_before_the_referer_middleware(web, order, monkeypatch):
    from scrapy.spidermiddlewares.referer import RefererMiddleware

    seen = []
    monkeypatch.setattr(
        RefererMiddleware, "get_processed_request", lambda _, r, __: seen.append(r) or r
    )
    web.pages = CYCLES
    result = await crawl(web, order, Rules)
    assert len(seen) == result.stats["scheduler/enqueued"] + 1
    assert result.stats["dupefilter/filtered"] > 5
