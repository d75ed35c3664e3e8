"""Our link extractors against Scrapy's."""

import random
import re
from inspect import signature

import pytest
from pytest_twisted import ensureDeferred
from scrapy import Request
from scrapy.http import HtmlResponse, XmlResponse
from scrapy.linkextractors import LinkExtractor as StockExtractor
from scrapy.spiders import Rule

from scrapy_strategies import LinkExtractor, NewLinkExtractor, extractor
from tests.spiders import Follow, Rules
from tests.support import ONE_AT_A_TIME, STOCK, crawl, every_order, random_site, same_as_stock
from tests.web import Page, url

STARTS = ["", "", "", "/", "//", "../", "../../../", "./", "?", "#", " ", "\n", "///", "\\", "."]
STARTS += [
    "http://",
    "https://b.test",
    "HTTP://A.test/",
    "http:",
    "//b.test/",
    "mailto:",
    "ftp://f/",
]
STARTS += ["javascript:", "http://[::1]", "http://[", "http://ü.test/", "http://a.test:x/", "file:"]
PIECES = [
    "a",
    "b.html",
    "c.PDF",
    "d/",
    "/",
    "..",
    ".",
    "?",
    "q=é",
    "&amp;",
    "#",
    "#x",
    "#top",
    "%41",
]
PIECES += [" ", "\t", "ж", ";p", ":", "@", "'", "[", "|", "%", "+", "&#0;", "&#160;", "x.tar.gz"]
PAGES = [
    "http://a.test/",
    "http://a.test/d/e/page.html?old=1#f",
    "https://a.test:8/d/",
    "file:///d/p",
]
PAGES += [
    "http://a.test",
    "http://a.test/d//e/.x/y;p",
    "http://u:p@a.test/d/p",
    "http://a.test/d/?a/b",
]
BASES = [""] * 4 + [
    f'<base href="{href}">' for href in ("/z/y", "http://c.test/q/?k", "ftp://f/", "")
]
TEXTS = ["", "text", " two\nlines ", "<b>bold</b> tail", "<!-- c -->x", "<img alt=x>", "é&amp;ж"]
ARGUMENTS = [
    {},
    {"allow": [r"\.html", re.compile("#top")]},
    {"deny": "d/|#x"},
    {"allow_domains": "a.test"},
    {"deny_domains": ["b.test", "a.test:8"]},
    {"restrict_xpaths": ["//div", "//p"]},
    {"restrict_css": "p", "unique": False},
    {"tags": ("img", "link"), "attrs": ("src", "href")},
    {"tags": "*", "attrs": "*", "deny_tags": "area", "deny_attrs": "rel"},
    {"deny_tags": "a"},
    {"deny_tags": ["a", "area"]},
    {"canonicalize": True},
    {"canonicalize": True, "unique": False},
    {"unique": False},
    {
        "process_value": lambda value: (
            None if "b" in value[-9:] else value.replace("http://a.test/", "")
        )
    },
    {"deny_extensions": []},
    {"deny_extensions": ["html", "tar.gz"]},
    {"strip": False},
    {"restrict_text": "bold|text"},
    {"restrict_text": "x", "canonicalize": True},
    {"schemes": ["mailto", "ftp", "https"]},
    {"schemes": []},
]


def odd_page(rng):
    def element():
        href = rng.choice(STARTS) + "".join(rng.choices(PIECES, k=rng.randrange(4)))
        tag, name = rng.choice(
            [("a", "href")] * 5 + [("area", "href"), ("img", "src"), ("A", "HREF")]
        )
        rel = rng.choice(["", "", ' rel="nofollow"', ' rel="x, NOFOLLOW"'])
        return rng.choice(["", "", "<div>", "<p>", "</div>"]) + (
            f'<{tag} {name}="{href}"{rel}>{rng.choice(TEXTS)}</{tag}>'
        )

    body = f"<html><head>{rng.choice(BASES)}</head><body>{''.join(element() for _ in range(60))}"
    encoding = rng.choice(["utf-8", "utf-8", "cp1251", "cp1252", "utf-16-le", "shift_jis"])
    body = body.encode(encoding, "xmlcharrefreplace")
    return HtmlResponse(rng.choice(PAGES), body=body, encoding=encoding)


def outcome(links, response):
    try:
        return links.extract_links(response)
    except ValueError as error:
        return type(error)


@pytest.mark.parametrize("arguments", ARGUMENTS, ids=lambda arguments: "+".join(arguments))
@pytest.mark.releases
def test_the_same_links_in_the_same_order(arguments, monkeypatch):
    if arguments.keys() - signature(StockExtractor).parameters:
        pytest.skip("this Scrapy lacks an argument")
    monkeypatch.setattr(extractor, "CACHE_SIZE", 300)
    rng = random.Random(ARGUMENTS.index(arguments))
    ours, stock = LinkExtractor(**arguments), StockExtractor(**arguments)
    for _ in range(50):
        response = odd_page(rng)
        assert outcome(ours, response) == outcome(stock, response), response.url
    assert extractor.obstacle() is None
    assert all(len(cache) <= 300 for cache in [ours._joined, *ours._checked.values()])


def test_xhtml():
    body = b'<html xmlns="http://www.w3.org/1999/xhtml"><a href="x">one<b>two</b></a></html>'
    response = XmlResponse("http://a.test/", body=body)
    assert LinkExtractor().extract_links(response) == StockExtractor().extract_links(response) != []


def test_filters_may_change_and_subclasses_may_override():
    class OnlyB(LinkExtractor):
        def _link_allowed(self, link, schemes):
            return "b.test" in link.url

    response = HtmlResponse("http://a.test/", body=b'<a href="x"></a><a href="//b.test/"></a>')
    links = LinkExtractor()
    assert len(links.extract_links(response)) == 2
    links.deny_domains.add("a.test")
    assert links.extract_links(response) == OnlyB().extract_links(response) != []


class FollowNew(Follow):
    links = NewLinkExtractor()

    def parse(self, response):
        yield self.item(response)
        yield from response.follow_all(self.links.extract_links(response))


@ensureDeferred
async def test_only_links_to_known_pages_are_left_out(web):
    hrefs = ["A#one", "A#two", "B#one", "B#two", "C #x", "C #\t"]
    web.pages = {"A": Page(body="".join(f'<a href="{href}">' for href in hrefs))}

    class Listing(Follow):
        def parse(self, response):
            self.crawler.engine.crawl(Request(url("C%20"), lambda _: None))
            links = NewLinkExtractor(strip=False).extract_links(response)
            yield {"links": links, "stock": StockExtractor(strip=False).extract_links(response)}

    (item,) = (await crawl(web, "Opic", Listing)).items
    known = url("A"), url("C%20")
    assert [link.url for link in item["links"][:2]] == [url("B#one"), url("B#two")]
    assert item["links"] == [each for each in item["stock"] if each.url.split("#")[0] not in known]


@every_order
@ensureDeferred
async def test_skipping_known_links_changes_neither_order_nor_graph(web, order):
    start, web.pages = random_site(5, size=80, hosts=2, most_links=12)
    settings = ONE_AT_A_TIME | {"DEPTH_LIMIT": 5}
    usual = await crawl(web, order, Follow, settings, begin=start)
    quick = await crawl(web, order, FollowNew, settings, begin=start)
    assert quick.fetched == usual.fetched
    assert quick.stats["strategy/links"] == usual.stats["strategy/links"]


@pytest.mark.releases
@ensureDeferred
async def test_a_crawl_spider_builds_no_request_for_a_known_link(web):
    class Counting(Rules):
        rules = [Rule(NewLinkExtractor(), "parse_page", follow=True, process_request="count")]
        built = 0

        def count(self, request: Request, response):
            self.built += 1
            return request

    start, web.pages = random_site(5, size=80, most_links=12)
    ours = await crawl(web, "Opic", Counting, ONE_AT_A_TIME, start_urls=[url(start)])
    stock = await crawl(web, STOCK, Counting, start_urls=[url(start)])
    assert ours.pages == stock.pages
    assert ours.crawler.spider.built == 80 < stock.crawler.spider.built


@ensureDeferred
async def test_a_crawl_spider_gets_the_faster_extractor_and_can_still_change_its_own(web):
    class Changing(Rules):
        def __init__(self):
            self.rules = [Rule(StockExtractor(deny="D"), "parse_page", follow=True)]
            super().__init__()

        def parse_page(self, response):
            self.rules[0].link_extractor.deny_domains = {"b.test"}
            yield {"page": response.url, "text": response.meta["link_text"]}

    web.pages = {"A": ["B", "D"], "B": ["C", "b/X"]}
    ours, _ = await same_as_stock(web, "Opic", Changing)
    assert len(ours.items) == 2
    assert type(ours.crawler.spider._rules[0].link_extractor) is LinkExtractor
