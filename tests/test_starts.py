"""Long and endless lists of start requests."""

import asyncio
from itertools import count

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy import signals

from scrapy_strategies.lifecycle import starts
from scrapy_strategies.strategies import breadth_first
from tests.spiders import Follow, Rules
from tests.support import ORDERS, STOCK, crawl, same_as_stock, some_orders
from tests.web import Page, graph, url


def shop(page):
    return [f"product{page}-{n}" for n in range(3)] if page.startswith("s") else []


@pytest.mark.parametrize("order", ["DepthFirst", "Opic", "ItemsFirst"])
@ensureDeferred
async def test_a_long_start_list_does_not_eat_the_budget(web, order):
    web.pages = shop
    begin = [f"s{n}" for n in range(800)]
    result = await crawl(web, order, settings={"CLOSESPIDER_PAGECOUNT": 500}, begin=begin)
    assert sum(page.startswith("product") for page in result.fetched) > 180


class Endless(Follow):
    read = 0

    async def start(self):
        for self.read in count():
            await self.pause()
            yield scrapy.Request(url(f"s{self.read}"))

    async def pause(self):
        pass


class Lazy(Endless):
    async def pause(self):
        if self.crawler.engine.needs_backout():
            await self.crawler.signals.wait_for(signals.scheduler_empty)


class Trickle(Endless):
    async def pause(self):
        await asyncio.sleep(0.1)


@pytest.mark.parametrize(
    ("order", "spider"), [*((order, Endless) for order in ORDERS), ("BreadthFirst", Lazy)]
)
@ensureDeferred
async def test_an_endless_start_stays_bounded_and_links_are_followed(
    web, order, spider, monkeypatch
):
    monkeypatch.setattr(starts, "MOST_WAITING", 100)
    monkeypatch.setattr(breadth_first, "LEVEL_ZERO_PAGES", 100)
    web.pages = shop
    result = await crawl(web, order, spider, {"CLOSESPIDER_PAGECOUNT": 300})
    started = sum(page.startswith("s") for page in result.fetched)
    assert started < 250
    assert result.crawler.spider.read <= started + 101


@ensureDeferred
async def test_ten_thousand_start_requests_wait_at_most_while_a_host_rests(web):
    settings = {"DOWNLOAD_DELAY": 0.5, "CLOSESPIDER_TIMEOUT": 3}
    result = await crawl(web, "Opic", Endless, settings)
    assert 1000 < result.stats["strategy/waiting"] <= 10_001


@pytest.mark.parametrize("concurrency", [1, 16])
@ensureDeferred
async def test_a_slow_start_does_not_hold_breadth_first_for_ever(web, concurrency):
    web.pages = shop
    settings = {"CLOSESPIDER_PAGECOUNT": 40, "CONCURRENT_REQUESTS": concurrency}
    result = await crawl(web, "BreadthFirst", Trickle, settings)
    assert any(page.startswith("product") for page in result.fetched)


@some_orders
@ensureDeferred
async def test_a_linked_start_url_is_fetched_again_as_under_stock_scrapy(web, order):
    web.pages = graph("A>A B; B>A C")
    ours, _ = await same_as_stock(web, order, Rules)
    assert ours.fetched.count("A") == 2


@pytest.mark.parametrize(
    "settings", [{}, {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "DOWNLOAD_DELAY": 0.02}]
)
@some_orders
@ensureDeferred
async def test_a_lazy_start_is_read_no_further_than_under_stock_scrapy(web, order, settings):
    class Watching(Lazy):
        async def start(self):
            self.waiting = set()
            self.crawler.signals.connect(self.on_empty, signals.scheduler_empty)
            async for request in super().start():
                yield request

        def on_empty(self):
            self.waiting.add(len(self.crawler.engine.scheduler))

    web.pages = lambda page: Page(seconds=0.05)
    settings = settings | {"CLOSESPIDER_PAGECOUNT": 30}
    stock, ours = [(await crawl(web, each, Watching, settings)).crawler for each in (STOCK, order)]
    assert ours.spider.read <= stock.spider.read + 20
    assert ours.spider.waiting == stock.spider.waiting == {0}
