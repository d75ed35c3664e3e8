"""Download slots: nothing stalls, and no host is hit faster than it should be."""

from itertools import pairwise

import pytest
import scrapy
from pytest_twisted import ensureDeferred

from tests.spiders import Follow
from tests.support import STOCK, crawl, same_as_stock, some_orders
from tests.web import Page, name, url

# The server sees a request a little after it is sent, and not always equally late.
NOISE = 0.06


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


@some_orders
@ensureDeferred
async def test_a_slow_host_does_not_hold_up_a_fast_one(web, order):
    begin = [f"slow/{n}" for n in range(100)] + [f"fast/{n}" for n in range(10)]
    settings = {"DOWNLOAD_SLOTS": {"slow.test": {"delay": 2}}, "CLOSESPIDER_PAGECOUNT": 11}
    await crawl(web, order, settings=settings, begin=begin)
    assert len(web.times("fast")) == 10
    assert web.times("fast")[-1] - web.hits[0].time < 1.5


@some_orders
@ensureDeferred
async def test_the_only_host_is_fetched_on_time(web, order):
    web.pages = {"A": list("BCDE")}
    await crawl(web, order, settings={"DOWNLOAD_DELAY": 0.2})
    assert all(0.2 - NOISE < gap < 1 for gap in gaps(web.times("site")))
    assert len(web.hits) == 5


@ensureDeferred
async def test_slow_responses_overlap_as_the_delay_allows(web):
    web.pages = {"A": list("BCDE")} | {page: Page(seconds=1.5) for page in "BCDE"}
    await crawl(web, "Opic", settings={"DOWNLOAD_DELAY": 0.1})
    assert max(gaps(web.times("site"))) < 1


@ensureDeferred
async def test_a_waiting_request_can_be_overtaken_while_its_host_rests(web):
    web.pages = {"A": [*"BCDEF"], "B": ["F"]}
    result = await crawl(web, "Opic", settings={"DOWNLOAD_DELAY": 0.25})
    assert result.fetched == list("ABFCDE")


@some_orders
@ensureDeferred
async def test_cached_pages_wait_for_nothing(web, order, tmp_path):
    web.pages = {"A": range(40)}
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path), "ROBOTSTXT_OBEY": True}
    await crawl(web, STOCK, settings=cache)
    result = await crawl(web, order, settings=cache | {"DOWNLOAD_DELAY": 1})
    assert (len(result.items), result.fetched) == (41, [])
    assert result.seconds < 2


@some_orders
@ensureDeferred
async def test_robots_txt_is_obeyed(web, order):
    web.pages = {"A": list("BCD"), "robots.txt": Page(body="User-agent: *\nDisallow: /C")}
    settings = {"ROBOTSTXT_OBEY": True, "DOWNLOAD_DELAY": 0.15}
    result = await crawl(web, order, settings=settings)
    assert result.pages == list("ABD")
    assert all(0.15 - NOISE < gap < 1.5 for gap in gaps(web.times("site")))


@ensureDeferred
async def test_autothrottle_sets_the_pace(web):
    web.pages = lambda page: Page(range(5) if page == "A" else [], seconds=0.2)
    settings = {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.4}
    result = await crawl(web, "Opic", settings=settings)
    assert len(result.items) == 6
    assert all(0.2 - NOISE < gap < 1.5 for gap in gaps(web.times("site")))


@some_orders
@ensureDeferred
async def test_hosts_can_share_a_slot_by_meta(web, order):
    class OneSlot(Follow):
        def request(self, response, href):
            return response.follow(href, meta={"download_slot": "shared"})

    web.pages = {"A": [f"h{n}/x" for n in range(5)]}
    await crawl(web, order, OneSlot, {"DOWNLOAD_SLOTS": {"shared": {"delay": 0.15}}})
    assert len(web.hits) == 6
    assert all(0.15 - NOISE < gap < 1.5 for gap in gaps([hit.time for hit in web.hits[1:]]))


@pytest.mark.parametrize("concurrency", [1, 16])
@some_orders
@ensureDeferred
async def test_meta_delay_holds_back_only_its_own_request(web, order, concurrency):
    class Delaying(Follow):
        def request(self, response, href):
            return response.follow(href, meta={"delay": 0.7} if href.endswith("B") else {})

    web.pages = {"A": list("BCD")}
    result = await crawl(web, order, Delaying, {"CONCURRENT_REQUESTS": concurrency})
    assert result.fetched[-1] == "B"
    assert 0.7 <= web.hits[-1].time - web.hits[0].time < 3


class RenameSlots:
    def process_request(self, request):
        request.meta["download_slot"] = "api@" + request.url.split("/")[2]
        request.meta["options"] = {"rendered", *request.meta.get("options", ())}


class RotateSlots:
    count = 0

    def process_request(self, request):
        self.count += 1
        request.meta["download_slot"] = f"proxy{self.count % 8}"


class OptionFingerprinter:
    def fingerprint(self, request):
        return f"{request.url} {'twice' in request.meta.get('options', ())}".encode()


@some_orders
@ensureDeferred
async def test_a_plugin_that_renames_slots_and_brings_a_fingerprinter(web, order):
    class Twice(Follow):
        def parse(self, response):
            yield {"page": name(response.url), "options": sorted(response.meta["options"])}
            for href in response.css("a::attr(href)").getall():
                yield scrapy.Request(href)
                yield scrapy.Request(href, meta={"options": {"twice"}})

    web.pages = {"A": ["B", "b/C"], "B": ["A", "b/C"]}
    settings = {
        "DOWNLOADER_MIDDLEWARES": {RenameSlots: 633},
        "REQUEST_FINGERPRINTER_CLASS": OptionFingerprinter,
        "DOWNLOAD_SLOTS": {"api@site.test": {"delay": 0.1}},
    }
    await same_as_stock(web, order, Twice, settings)
    assert min(gaps(web.times("site"))) > 0.1 - NOISE


@ensureDeferred
async def test_rotating_slots_are_all_used(web):
    web.pages = lambda page: Page(range(32)) if page == "A" else Page(seconds=0.25)
    settings = {"DOWNLOADER_MIDDLEWARES": {RotateSlots: 633}, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    result = await crawl(web, "Opic", settings=settings, begin=[url("A")])
    assert len(result.items) == 33
    assert result.seconds < 32 * 0.25 / 2
