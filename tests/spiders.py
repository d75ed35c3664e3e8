"""Spiders and components that several test files use."""

import scrapy
from scrapy.spiders import CrawlSpider, Rule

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
