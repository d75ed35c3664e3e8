"""Spiders and components that several test files use."""

import asyncio
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import scrapy
from scrapy.dupefilters import RFPDupeFilter
from scrapy.exceptions import CloseSpider, DontCloseSpider
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from scrapy_strategies import Strategy, StrategyScheduler
from tests.web import name, url


class ViaProxy:
    """Sends requests for made-up hosts to the test's own server."""

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.proxy = crawler.settings["TEST_PROXY"]
        return middleware

    def process_request(self, request):
        if request.url.startswith("http") and not request.url.startswith(self.proxy):
            request.meta["proxy"] = self.proxy


class Follow(scrapy.Spider):
    name = "follow"
    begin = "A"

    def starts(self):
        return map(url, self.begin.split() if isinstance(self.begin, str) else self.begin)

    async def start(self):
        for address in self.starts():
            yield scrapy.Request(address)

    def parse(self, response):
        yield self.item(response)
        for href in response.css("a::attr(href)").getall():
            yield self.request(response, href)

    def item(self, response):
        return {"page": name(response.url)}

    def request(self, response, href):
        return response.follow(href, self.parse)


class StartUrls(Follow):
    name = "start_urls"

    async def start(self):
        self.start_urls = list(self.starts())
        async for request in scrapy.Spider.start(self):
            yield request


class Rules(CrawlSpider):
    name = "rules"
    start_urls = [url("A")]
    rules = [Rule(callback="parse_page", follow=True)]

    def parse_page(self, response):
        yield {"page": name(response.url)}


class Counting(Follow):
    """Keeps state, and has items with line breaks."""

    name = "counting"

    def item(self, response):
        self.state["pages"] = self.state.get("pages", 0) + 1
        return {"page": name(response.url), "text": 'two\n"lines"'}


class Nesting(Counting):
    """Each request carries another in its meta."""

    name = "nesting"

    def request(self, response, href):
        inner = scrapy.FormRequest(response.urljoin(href), formdata={"a": "b"}, meta={"n": 1})
        return response.follow(href, self.parse, meta={"inner": inner})

    def item(self, response):
        if inner := response.meta.get("inner"):
            copy = inner.replace()
            assert (copy.url, copy.body, copy.meta) == (response.url, b"a=b", {"n": 1})
        return super().item(response)


class Lambdas(Follow):
    """Requests for pages whose names end in 1, 2 or 3 cannot be saved or sent."""

    name = "lambdas"

    def request(self, response, href):
        unsaveable = href[-1] in "123"
        return response.follow(href, (lambda page: self.parse(page)) if unsaveable else self.parse)


class LambdaStart(Follow):
    name = "lambda_start"

    async def start(self):
        for address in self.starts():
            yield scrapy.Request(address, lambda page: self.parse(page))


class Unfiltered(Follow):
    name = "unfiltered"

    def request(self, response, href):
        return response.follow(href, dont_filter=True)


class Prioritised(Follow):
    name = "prioritised"

    def request(self, response, href):
        return response.follow(href, priority=int(href.rpartition("/")[2]) % 2000)


class Sitemap(SitemapSpider):
    name = "sitemap"
    sitemap_urls = [url("index.xml")]

    def parse(self, response):
        yield {"page": name(response.url)}


class EagerDupeFilter(RFPDupeFilter):
    """Writes each fingerprint out at once."""

    def request_seen(self, request):
        seen = super().request_seen(request)
        self.file.flush()
        return seen


class SlowPipeline:
    async def process_item(self, item):
        await asyncio.sleep(0.3)
        return item


class Raising(Follow):
    name = "raising"

    def parse(self, response):
        if name(response.url) == "raises":
            raise ValueError("a mistake in the callback")
        return super().parse(response)


class GrowingState(Follow):
    """Its state outgrows a small disk at the very end."""

    name = "growing_state"

    def item(self, response):
        if self.when == "last_page" and name(response.url) == "last":
            self.state["large"] = random.randbytes(1_000_000)

    def closed(self, reason):
        self.state["large"] = random.randbytes(1_000_000)


class SharedText(Follow):
    """Gives one large text to every request, and reports the most memory that it has used."""

    name = "shared_text"
    text = random.Random(0).randbytes(150_000).hex()

    def request(self, response, href):
        return response.follow(href, self.leaf, cb_kwargs={"text": self.text})

    def leaf(self, response, text):
        assert text == self.text
        yield self.item(response)

    def closed(self, reason):
        status = Path("/proc/self/status").read_text()
        self.logger.info("Peak: %d MB", int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1000)


class Polling(Follow):
    name = "polling"

    async def start(self):
        for _ in range(6):
            yield scrapy.Request(url("poll"), dont_filter=True)
            await asyncio.sleep(0.6)


class LambdaThenMethod(Follow):
    name = "lambda_then_method"

    def request(self, response, href):
        by_lambda = name(response.url) == "a/1"
        return response.follow(href, (lambda page: self.parse(page)) if by_lambda else self.parse)


class Limited(Follow):
    name = "limited"

    def __init__(self, domains, **arguments):
        super().__init__(allowed_domains=domains.split(), **arguments)


class Images(Follow):
    name = "images"

    def item(self, response):
        return super().item(response) | {"file_urls": [url(f"img/{name(response.url)}.png")]}


class NeverIdle(Follow):
    name = "never_idle"

    async def start(self):
        self.crawler.signals.connect(self.idle, scrapy.signals.spider_idle)
        yield scrapy.Request(url("A"))

    def idle(self):
        self.logger.info("Idle now")
        raise DontCloseSpider


class Closing(Follow):
    """Closes the spider at every page whose name ends in "ban"."""

    name = "closing"

    def parse(self, response):
        if response.url.endswith("ban"):
            raise CloseSpider("banned")
        return super().parse(response)


class ThreadedPipeline:
    """Keeps every thread of the event loop's own pool busy, as a file store on S3 does."""

    async def process_item(self, item):
        if item["page"] == "A":
            await asyncio.gather(*(asyncio.to_thread(time.sleep, 4) for _ in range(4)))
        return item

    def open_spider(self):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4))


class ByText(StrategyScheduler):
    class strategy(Strategy):
        def linked(self, link):
            self.scores[link.page] = int(link.text[-1:] or 0)

        def receive(self, page, share):
            pass


class LoggingIn(Follow):
    name = "logging_in"
    priority = 100

    @staticmethod
    def form(address, method="POST", **options):
        return scrapy.Request(address, method=method, dont_filter=True, **options)

    async def start(self):
        yield self.form(url("login"), "GET", callback=self.log_in, priority=int(self.priority))

    def log_in(self, response):
        yield self.form(response.url, body="user=me")


class Unwell(Follow):
    """Fails where a response's Fail header says."""

    name = "unwell"

    def item(self, response):
        if response.headers.get("Fail") == b"callback":
            raise ValueError("not today")
        return super().item(response) | {"fail": response.headers.get("Fail") == b"pipeline"}


class UnwellPipeline:
    def process_item(self, item):
        if item.pop("fail"):
            raise ValueError("not today")
        return item


class Versioned(Follow):
    """A page has an item if its response has a Version header."""

    name = "versioned"

    def item(self, response):
        version = response.headers.get("Version")
        return version and super().item(response) | {"version": version.decode()}
