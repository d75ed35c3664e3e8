"""The spiders of ``benchmarks.items``, each run in a process of its own."""

import json
import sys

import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from benchmarks.spiders import Gathering, ViaProxy


def items_of(response):
    return [{"title": title} for title in response.css("h1::text").getall()]


class Everything(CrawlSpider):
    name = "everything"
    rules = (Rule(LinkExtractor(deny_extensions=()), callback="parse_start_url", follow=True),)

    def parse_start_url(self, response):
        return items_of(response)


class Worker(Everything):
    async def start(self):
        async for _ in Gathering.start(self):  # waits for the other workers
            for url in self.start_urls:
                yield scrapy.Request(url)


class Shop(scrapy.Spider):
    name = "shop"
    product_priority = 0

    def parse(self, response):
        for href in response.css("a::attr(href)").getall():
            if "/p/" in href:
                yield response.follow(href, self.parse_product, priority=self.product_priority)
            else:
                yield response.follow(href, self.parse)

    def parse_product(self, response):
        return items_of(response)


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    quiet = {"LOG_LEVEL": "ERROR", "TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}
    process = AsyncCrawlerProcess(
        quiet | {"DOWNLOADER_MIDDLEWARES": {ViaProxy: 10}} | job["settings"]
    )
    process.crawl(globals()[job["spider"]], **job["arguments"])
    process.start()
    print("null")
