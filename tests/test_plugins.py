"""Real plugins, each in a process of its own."""

import shutil

import pytest
from pytest_twisted import ensureDeferred
from scrapy.http import HtmlResponse
from twisted.internet.defer import succeed

from tests.support import STOCK, crawl, crawl_arguments, environment, read_pages, scrapy
from tests.web import Page

POET = """
import attrs, scrapy, scrapy_poet
from web_poet import WebPage, field

@attrs.define
class Listing(WebPage[dict]):
    @field
    def page(self):
        return str(self.url)

class Poet(scrapy.Spider):
    name = "plugin"
    custom_settings = {"ADDONS": {scrapy_poet.Addon: 300}}

    async def start(self):
        yield scrapy.Request(self.address)

    async def parse(self, response, listing: Listing):
        yield await listing.to_item()
        for request in response.follow_all(css="a", callback=self.parse):
            yield request
"""

PLAYWRIGHT = """
import scrapy, shutil

class Browser(scrapy.Spider):
    name = "plugin"
    custom_settings = {
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {
            "executable_path": shutil.which("chromium"),
            "args": ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        },
    }

    async def start(self):
        yield scrapy.Request(self.address, meta={"playwright": True})

    def parse(self, response):
        yield {"page": response.url}
        meta = {"playwright": True, "playwright_include_page": True}
        yield from response.follow_all(css="a", callback=self.opened, meta=meta)

    def opened(self, response):
        meta = {"playwright": True, "playwright_page": response.meta["playwright_page"]}
        yield scrapy.Request(response.url + "-more", self.detail, meta=meta)

    def detail(self, response):
        yield {"page": response.url}
"""


@pytest.mark.parametrize("source", [POET, PLAYWRIGHT], ids=["poet", "playwright"])
def test_same_items_as_stock_scrapy(web, tmp_path, source):
    if source is PLAYWRIGHT and not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    web.pages = lambda page: Page(body="".join(f'<a href="/{n}">{n}</a>' for n in range(3)))
    (tmp_path / "plugin.py").write_text(source)
    found = []
    for order in [STOCK, "BreadthFirst"]:
        feed = tmp_path / "items.jsonl"
        more = ["-a", f"address={web.address}/", "-O", feed]
        arguments = crawl_arguments(web, order, str(tmp_path / "plugin.py"), *more)
        scrapy("runspider", *arguments[1:], env=environment())
        found.append(read_pages(feed))
    assert len(found[0]) == 4
    assert found[0] == found[1]


class OwnDownloader:
    """As little as Scrapy asks of one."""

    def __init__(self, crawler):
        self.active = set()

    def fetch(self, request):
        links = "".join(f'<a href="/{n}"></a>' for n in range(5))
        return succeed(HtmlResponse(request.url, body=links.encode()))

    def needs_backout(self):
        return False

    def close(self):
        pass


@pytest.mark.parametrize("saved", [False, True])
@ensureDeferred
async def test_a_custom_downloader(web, tmp_path, saved):
    settings = {"DOWNLOADER": OwnDownloader, "JOBDIR": tmp_path if saved else None}
    assert (await crawl(web, "ItemsFirst", settings=settings)).pages == [*"01234A"]
