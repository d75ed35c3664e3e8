"""A shop that changes each day, and a spider for it in each shape that people write."""

import json
import random
from urllib.parse import parse_qsl, urlsplit

import scrapy
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from tests.web import Page

HOME = "http://site.test/"


def as_json(value):
    return Page(body=json.dumps(value), headers={"Content-Type": "application/json"})


class Shop:
    """Lists are sorted by name, show prices, and each link to the next.

    ``instead`` maps paths to the pages that replace them; or it is such a function.
    """

    def __init__(self, web, size=60, per_list=10, seed=0, seconds=0.0):
        self.web, self.per_list, self.seconds = web, per_list, seconds
        self.rng, self.day, self.products = random.Random(seed), 1, {}
        self.folder, self.instead, self.last_sku = "p", {}, 0
        self.lastmod = lambda product: f"2027-01-01T00:{product['edited']:02}:00Z"
        self.related = 0
        self.add(size)
        web.pages = self

    def add(self, count):
        for _ in range(count):
            self.last_sku += 1
            name = "".join(self.rng.choices("abcdefghijklmnopqrstuvwxyz", k=8))
            self.products[self.last_sku] = {"name": name, "price": 10, "edited": self.day}

    def reprice(self, *skus):
        for sku in skus:
            self.products[sku]["price"] += 1
            self.products[sku]["edited"] = self.day

    def next_day(self, repriced=0.03, gone=0.01, new=0.01):
        size, self.day = len(self.products), self.day + 1
        for sku in self.rng.sample(list(self.products), round(gone * size)):
            del self.products[sku]
        self.reprice(*self.rng.sample(list(self.products), round(repriced * size)))
        self.add(round(new * size))

    def items(self):
        """What a perfect crawl gives, in the order of the lists."""
        rows = (
            {"sku": s, "name": p["name"], "price": p["price"]} for s, p in self.products.items()
        )
        return sorted(rows, key=lambda row: row["name"])

    def __call__(self, path):
        lookup = self.instead if callable(self.instead) else self.instead.get
        page = lookup(path) or self.page(path)
        page.seconds = page.seconds or self.seconds
        return page

    def page(self, path):
        address = urlsplit(path)
        kind, _, last = address.path.partition("/")
        query = dict(parse_qsl(address.query))
        if kind in ("", "list"):
            return self.list_page(int(last or 0))
        if kind == self.folder and int(last) in self.products:
            return self.product_page(int(last))
        if kind == "sitemap.xml":
            return self.sitemap()
        if kind == "picture":
            return Page(body=last)
        if kind == "all":
            return as_json({"rows": self.items()})
        if kind == "rows":
            return self.rows(int(query["offset"]))
        if kind == "cursor":
            day, _, offset = (self.web.current.sent.decode() or f"{self.day}:0").partition(":")
            return self.rows(int(offset)) if int(day) == self.day else Page(status=400)
        if kind == "letter":
            return as_json({"rows": [row for row in self.items() if row["name"][0] == last]})
        return Page(status=404)

    def link(self, sku):
        return f'<a class="product" href="/{self.folder}/{sku}">{self.products[sku]["name"]}</a>'

    def list_page(self, number):
        rows, end = self.items(), (number + 1) * self.per_list
        cards = "".join(
            f"<li><h3>{self.link(row['sku'])}</h3><b>{row['price']}</b></li>"
            for row in rows[end - self.per_list : end]
        )
        more = f'<a class="next" href="/list/{number + 1}">Next</a>' * (end < len(rows))
        return Page(body=f"<html><body><p>Day {self.day}</p><ul>{cards}</ul>{more}</body></html>")

    def product_page(self, sku):
        product, rng = self.products[sku], random.Random(sku)
        others = (rng.randint(1, self.last_sku) for _ in range(self.related))
        links = "".join(self.link(other) for other in others if other in self.products)
        return Page(
            body=f'<h1 id="{sku}">{product["name"]}</h1><i>{product["price"]}</i><p>{links}</p>'
        )

    def sitemap(self):
        entries = "".join(
            f"<url><loc>{HOME}{self.folder}/{sku}</loc><lastmod>{self.lastmod(each)}</lastmod></url>"
            for sku, each in self.products.items()
        )
        return Page(body=f"<urlset>{entries}</urlset>", headers={"Content-Type": "text/xml"})

    def rows(self, offset):
        rows, end = self.items(), offset + self.per_list
        cursor = f"{self.day}:{end}" if end < len(rows) else None
        return as_json({"rows": rows[offset:end], "total": len(rows), "end": end, "next": cursor})


class ShopSpider(scrapy.Spider):
    def product(self, response):
        if sku := response.css("h1::attr(id)").get():
            name, price = response.css("h1::text, i::text").getall()
            yield {"sku": int(sku), "name": name, "price": int(price)}


class OneRequest(ShopSpider):
    name = "shop_one_request"
    start_urls = [HOME + "all"]

    def parse(self, response):
        yield from response.json()["rows"]


class Offsets(ShopSpider):
    name = "shop_offsets"
    start_urls = [HOME + "rows?offset=0"]

    def parse(self, response):
        data = response.json()
        yield from data["rows"]
        if data["next"]:
            yield response.follow(f"rows?offset={data['end']}")


class OffsetsAtOnce(Offsets):
    name = "shop_offsets_at_once"

    def parse(self, response):
        data = response.json()
        yield from data["rows"]
        for offset in range(data["end"], data["total"], data["end"]):
            yield response.follow(f"rows?offset={offset}", self.rows)

    def rows(self, response):
        yield from response.json()["rows"]


class Cursor(ShopSpider):
    name = "shop_cursor"

    async def start(self):
        yield scrapy.Request(HOME + "cursor", method="POST")

    def parse(self, response):
        yield from response.json()["rows"]
        if cursor := response.json()["next"]:
            yield response.request.replace(body=cursor)


class FromSitemap(SitemapSpider, ShopSpider):
    name = "shop_sitemap"
    sitemap_urls = [HOME + "sitemap.xml"]
    sitemap_rules = [("", "product")]


class Lists(ShopSpider):
    name = "shop_lists"
    start_urls = [HOME]

    def parse(self, response):
        yield from response.follow_all(css="a.product", callback=self.product)
        yield from response.follow_all(css="a.next")


class ListsWithValues(Lists):
    name = "shop_values"

    def parse(self, response):
        for card in response.css("li"):
            price = int(card.css("b::text").get())
            yield response.follow(card.css("a")[0], self.priced, cb_kwargs={"price": price})
        yield from response.follow_all(css="a.next")

    def priced(self, response, price):
        for item in self.product(response):
            yield item | {"price": price}


class StartList(OneRequest):
    name = "shop_start_list"
    start_urls = [f"{HOME}letter/{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]


class WithRules(CrawlSpider, ShopSpider):
    name = "shop_rules"
    start_urls = [HOME]
    rules = [Rule(LinkExtractor("/list/")), Rule(LinkExtractor(r"/\d+$"), "product")]


class EveryLink(Lists):
    name = "shop_every_link"

    def parse(self, response):
        yield from self.product(response)
        yield from response.follow_all(css="a")


class Awaiting(FromSitemap):
    """Gives an item only with its picture, which it downloads as a media pipeline would."""

    name = "shop_awaiting"

    async def product(self, response):
        for item in super().product(response):
            request = scrapy.Request(f"{HOME}picture/{item['sku']}")
            if (await self.crawler.engine.download_async(request)).status == 200:
                yield item


SHAPES = [
    *(OneRequest, Offsets, OffsetsAtOnce, Cursor, FromSitemap),
    *(Lists, ListsWithValues, StartList, WithRules, EveryLink),
]
