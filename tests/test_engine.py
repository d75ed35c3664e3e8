"""The private parts of Scrapy that compat/ relies on. test_loud_failures.py breaks the hooks."""

import asyncio

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy.core.downloader import Slot
from scrapy.dupefilters import RFPDupeFilter
from scrapy.extensions.feedexport import FeedExporter
from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.utils.asyncio import call_later
from scrapy.utils.engine import get_engine_status

from scrapy_strategies import LinkGraphMiddleware
from scrapy_strategies.compat.closing import is_aborting, is_inspection
from scrapy_strategies.compat.downloader import Downloads, delay_deadline
from scrapy_strategies.compat.dupefilters import take_over_fingerprints
from scrapy_strategies.compat.extractor import (
    extractor_is_customised,
    passes_address_filters,
    scan_hrefs,
)
from scrapy_strategies.compat.feeds import feed_storage, feed_uri
from scrapy_strategies.compat.spider_middlewares import output_chain
from scrapy_strategies.compat.stats import counter
from tests.spiders import Follow
from tests.support import STOCK, crawl, crawl_arguments
from tests.support import scrapy as run_scrapy
from tests.web import url


def test_fingerprints_are_restored_from_what_the_dupefilter_wrote(tmp_path):
    first, second, written = RFPDupeFilter(tmp_path), RFPDupeFilter(tmp_path), []
    take_over_fingerprints(first, b"", written.append)
    first.request_seen(scrapy.Request(url("A")))
    first.close("finished")
    take_over_fingerprints(second, b"".join(written), written.append)
    assert second.request_seen(scrapy.Request(url("A")))


def test_extractor_steps():
    links = LinkExtractor(allow="never", deny_domains="b.test")
    root = HtmlResponse(url("A"), body=b'<a href="x">').selector.root
    assert [href for _, href in scan_hrefs(links, root)] == ["x"]
    assert not extractor_is_customised(links)
    passes = [passes_address_filters(links, url(x), "http") for x in ("x", "b/x", "x.pdf")]
    assert passes == [True, False, False]


@ensureDeferred
async def test_the_running_engine(web, tmp_path):
    class Looking(Follow):
        async def parse(self, response):
            crawler, slot = self.crawler, Slot(1, 1)
            crawler.engine.downloader.slots["slow"] = slot
            slot.latercall = call_later(30, print)
            delayed = scrapy.Request(url("B"), lambda _: None, meta={"delay": 0.01})
            crawler.engine.crawl(delayed)
            exporter = crawler.get_extension(FeedExporter)
            ((template, options),) = exporter.feeds.items()
            yield {
                "timer": round(Downloads(crawler).seconds_to_next("slow")),
                "delay": Downloads(crawler).limits("unused")[1],
                "deadline": delay_deadline(delayed)[0],
                "flags": (is_aborting(crawler), is_inspection(crawler)),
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
    names = [type(each).__name__ for each in output_chain(crawler)]
    at = names.index("LinkGraphMiddleware")
    assert names[at - 2 : at + 2 : 3] == ["DepthMiddleware", "RefererMiddleware"]
    assert crawler.get_spider_middleware(LinkGraphMiddleware)


@ensureDeferred
async def test_the_counter_skips_scrapys_wrapper_and_counts(web):
    crawler = (await crawl(web, STOCK)).crawler
    count = counter(crawler)
    count("counted")
    assert count is not crawler.stats.inc_value
    assert crawler.stats.get_value("counted") == 1


@pytest.mark.parametrize("saved", [False, True])
@ensureDeferred
async def test_the_telnet_console_counts_waiting_requests(web, tmp_path, saved):
    class Looking(Follow):
        def parse(self, response):
            yield from response.follow_all("BCD", self.item)
            yield response.follow("E", lambda response: None)
            yield dict(get_engine_status(self.crawler.engine))

    settings = {"CONCURRENT_REQUESTS": 1, "JOBDIR": tmp_path if saved else None}
    status = (await crawl(web, "Opic", Looking, settings)).items[0]
    counts = status["len(engine.scheduler.dqs or [])"], status["len(engine.scheduler.mqs)"]
    assert counts == ((3, 1) if saved else (0, 4))


def test_uvloop_with_a_download_delay(web, tmp_path):
    web.pages = {"A": range(19)}
    settings = {"ASYNCIO_EVENT_LOOP": "uvloop.Loop", "DOWNLOAD_DELAY": 0.1}
    settings |= {"DOWNLOAD_DELAY_JITTER": 0.5, "CLOSESPIDER_TIMEOUT": 15}
    done = run_scrapy(*crawl_arguments(web, "Importance", **settings))
    assert "uvloop.Loop" in done.stderr
    assert "Error" not in done.stderr.replace("HttpErrorMiddleware", "")
    assert len(web.hits) == 20
