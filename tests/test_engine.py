"""The private parts of Scrapy that _engine.py relies on. The hooks are proved by every crawl."""

import asyncio
import weakref

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy.core.downloader import Slot
from scrapy.dupefilters import RFPDupeFilter
from scrapy.extensions.feedexport import FeedExporter
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.utils.asyncio import call_later
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.request import fingerprint

from scrapy_strategies import LinkGraphMiddleware, _engine
from scrapy_strategies.compat.extractor import (
    extractor_is_customised,
    passes_address_filters,
    scan_hrefs,
)
from scrapy_strategies.compat.feeds import feed_storage, feed_uri
from scrapy_strategies.compat.request import build_request, own_weakref_callbacks, request_parts
from tests.spiders import Follow
from tests.support import STOCK, crawl
from tests.web import url


def test_a_built_request_has_every_slot_of_a_real_one():
    real = scrapy.Request(
        url("A"),
        print,
        "PUT",
        {"A": "b"},
        "x",
        {"c": "d"},
        {"m": 1},
        "latin1",
        3,
        True,
        repr,
        ["f"],
        {"k": 2},
        7,
    )
    headers, *parts = request_parts(real)
    fields = ["PUT", "latin1", True, 3, b"x", dict(dict.items(headers)), *parts, real.id, 7]
    built = build_request(scrapy.Request, real.url, print, repr, *fields)
    for name in set(scrapy.Request.__slots__) - {"__weakref__"}:
        assert getattr(built, name) == getattr(real, name), name
    assert vars(built.headers) == vars(real.headers)


def test_scrapys_own_weak_references_are_known():
    request = scrapy.Request(url("A"))
    fingerprint(request), urlparse_cached(request)
    callbacks = {each.__callback__ for each in weakref.getweakrefs(request)} - {None}
    assert callbacks == own_weakref_callbacks(scrapy.Request)


def test_fingerprints_are_restored_from_what_the_dupefilter_wrote(tmp_path):
    first, second = RFPDupeFilter(tmp_path), RFPDupeFilter()
    first.request_seen(scrapy.Request(url("A")))
    first.close("finished")
    _engine.restore_fingerprints(second, (tmp_path / "requests.seen").read_bytes())
    assert second.request_seen(scrapy.Request(url("A")))


def test_extractor_steps():
    links = LinkExtractor(allow="never", deny_domains="b.test")
    root = HtmlResponse(url("A"), body=b'<a href="x">').selector.root
    assert [href for _, href in scan_hrefs(links, root)] == ["x"]
    assert not extractor_is_customised(links)
    passes = [passes_address_filters(links, url(x), {"http"}) for x in ("x", "b/x", "x.pdf")]
    assert passes == [True, False, False]


@ensureDeferred
async def test_the_running_engine(web, tmp_path):
    class Looking(Follow):
        async def parse(self, response):
            crawler, slot = self.crawler, Slot(1, 1)
            slot.latercall = call_later(30, print)
            delayed = scrapy.Request(url("B"), lambda _: None, meta={"delay": 0.01})
            crawler.engine.crawl(delayed)
            exporter = crawler.get_extension(FeedExporter)
            ((template, options),) = exporter.feeds.items()
            yield {
                "timer": round(_engine.seconds_to_timer(slot)),
                "delay": _engine.default_delay(crawler.engine.downloader),
                "deadline": _engine.delay_deadline(delayed)[0],
                "flags": (_engine.is_aborting(crawler), _engine.is_inspection(crawler)),
                "feed": feed_storage(exporter, feed_uri(exporter, template), options).path,
            }
            slot.close()
            await asyncio.sleep(0)

    settings = {"DOWNLOAD_DELAY": 0.02, "FEEDS": {f"{tmp_path}/%(name)s.jl": {"mode": "append"}}}
    (item,) = (await crawl(web, STOCK, Looking, settings)).items
    feed = f"{tmp_path}/follow.jl"
    assert item == {
        "timer": 30,
        "delay": 0.02,
        "deadline": 0.01,
        "flags": (False, False),
        "feed": feed,
    }


@ensureDeferred
async def test_the_middleware_goes_between_the_length_and_referer_middlewares(web):
    crawler = (await crawl(web, "Opic")).crawler
    names = [type(each).__name__ for each in _engine.output_chain(crawler)]
    at = names.index("LinkGraphMiddleware")
    assert names[at - 2 : at + 2 : 3] == ["DepthMiddleware", "RefererMiddleware"]
    assert crawler.get_spider_middleware(LinkGraphMiddleware)


@ensureDeferred
async def test_the_counter_skips_scrapys_wrapper_and_counts(web):
    crawler = (await crawl(web, STOCK)).crawler
    count = _engine.counter(crawler)
    count("counted")
    assert count is not crawler.stats.inc_value
    assert crawler.stats.get_value("counted") == 1


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        ("scrapy.core.engine.ExecutionEngine", "_handle_downloader_output"),
        ("scrapy.core.scraper.Scraper", "_handle_spider_error"),
        ("scrapy.core.scraper.Scraper", "handle_spider_output_async"),
        ("scrapy.extensions.spiderstate.SpiderState", "_load_state"),
        ("scrapy.extensions.spiderstate.SpiderState", "_persist_state"),
        ("scrapy.extensions.feedexport.FeedExporter", "_get_storage"),
    ],
)
def test_replaced_methods_exist(owner, name):
    assert callable(getattr(scrapy.utils.misc.load_object(owner), name))
