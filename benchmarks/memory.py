"""Resident memory for each waiting request, in real crawls: ``python -m benchmarks.memory [CASE]``.

A shop's listing pages go first, so that the requests for its products pile up.
"""

import gc
import json
import sys
from dataclasses import dataclass
from decimal import Decimal
from hashlib import blake2b
from pathlib import Path

import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.exceptions import CloseSpider

from benchmarks.harness import STOCK, heading, ours, result, start
from benchmarks.server import serving
from benchmarks.spiders import ViaProxy

PRODUCTS = 150_000
QUERY = "query Product { " + "field " * 630 + "}"


class Product(scrapy.Item):
    name = scrapy.Field()
    price = scrapy.Field()
    category = scrapy.Field()
    description = scrapy.Field()


@dataclass
class Offer:
    name: str
    price: Decimal
    category: str


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


class Shop(scrapy.Spider):
    """No values"""

    name = "shop"
    per_page = 100
    before = None

    async def start(self):
        for page in range(PRODUCTS // self.per_page):
            yield scrapy.Request(f"http://shop.test/fan/{self.per_page}?page={page}", priority=1)

    def parse(self, response):
        yield from self.requests(response)

    def requests(self, response):
        self.before = self.before or resident_bytes()
        category = f"Category {response.url.rpartition('=')[2]}"
        for number, href in enumerate(response.xpath("//a/@href").getall()):
            slug = blake2b(f"{category}{href}".encode(), digest_size=12).hexdigest()
            fields = {
                "name": f"Product {slug[:12]}",
                "price": f"{number}.99",
                "category": category,
            }
            url = f"http://shop.test/catalogue/product/{slug}.html"
            yield scrapy.Request(url, self.parse_product, **self.arguments(fields))

    def arguments(self, fields):
        return {}

    def parse_product(self, response, **_):
        if (
            self.crawler.stats.get_value("scheduler/enqueued")
            >= PRODUCTS + PRODUCTS // self.per_page
        ):
            if not hasattr(self, "bytes_each"):
                waiting = len(self.crawler.engine.scheduler)
                self.bytes_each = (resident_bytes() - self.before) / waiting
            raise CloseSpider


class DictInMeta(Shop):
    """A dict in `meta`"""

    def arguments(self, fields):
        return {"meta": {"item": fields}}


class ItemInArguments(Shop):
    """A `scrapy.Item` in `cb_kwargs`"""

    def arguments(self, fields):
        return {"cb_kwargs": {"item": Product(fields)}}


class DataclassInArguments(Shop):
    """A dataclass with a `Decimal` in `cb_kwargs`"""

    def arguments(self, fields):
        return {"cb_kwargs": {"item": Offer(**fields | {"price": Decimal(fields["price"])})}}


class InLists:
    per_page = 1000

    def parse(self, response):
        return list(self.requests(response))


class DictsInLists(InLists, DictInMeta):
    """A dict in `meta`, returned in lists of 1,000"""


class ItemsInLists(InLists, ItemInArguments):
    """A `scrapy.Item` in `cb_kwargs`, returned in lists of 1,000"""


class SharedString(Shop):
    """A dict and a shared 3.8 KB string in `meta`"""

    def arguments(self, fields):
        return {"meta": {"item": fields, "query": QUERY}}


CASES = [
    Shop,
    DictInMeta,
    ItemInArguments,
    DataclassInArguments,
    DictsInLists,
    ItemsInLists,
    SharedString,
]


def measure(job):
    settings = {
        "LOG_LEVEL": "WARNING",
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
        "DOWNLOADER_MIDDLEWARES": {ViaProxy: 10},
    }
    process = AsyncCrawlerProcess(settings | job["settings"])
    crawler = process.create_crawler(globals()[job["spider"]])
    process.crawl(crawler)
    process.start()
    print(crawler.spider.bytes_each)


def main(names):
    heading("Bytes per waiting request", ["Stock", "Importance", "Times as small"])
    with serving() as address:
        for case in CASES:
            if names and case.__name__ not in names:
                continue
            jobs = [
                {"spider": case.__name__, "settings": scheduler | {"BENCH_PROXY": address}}
                for scheduler in (STOCK, ours("Importance"))
            ]
            stock, packed = (result(start("memory", job)) for job in jobs)
            ratio = stock / packed
            print(f"| {case.__doc__} | {stock:,.0f} | {packed:,.0f} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("{"):
        measure(json.loads(sys.argv[1]))
    else:
        main(sys.argv[1:])
