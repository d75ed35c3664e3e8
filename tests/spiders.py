"""Spiders and components that several test files use."""

import asyncio

import scrapy
from scrapy.dupefilters import RFPDupeFilter
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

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
