"""The spider middleware that records links to known pages and drops their requests."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpErrorMiddleware
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.spidermiddlewares.start import StartSpiderMiddleware
from scrapy.utils.asyncio import sleep

from scrapy_strategies import _engine
from scrapy_strategies.lifecycle.lease import EARLY_DROPS
from scrapy_strategies.lifecycle.repeats import Repeats

# These neither drop a request nor change which page it is for.
_HARMLESS = (RefererMiddleware, HttpErrorMiddleware, StartSpiderMiddleware, type(None))
_OUTPUTS_BETWEEN_PAUSES = 200


class LinkGraphMiddleware:
    """The scheduler installs this unless it is listed in ``SPIDER_MIDDLEWARES``."""

    async def process_spider_output(
        self, response: Response | None, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        early = None if response is None else EARLY_DROPS.get(response)
        count = dropped = 0
        try:
            async for output in result:
                count += 1
                if not count % _OUTPUTS_BETWEEN_PAUSES:
                    await sleep(0)  # a sitemap must not hold up the event loop
                if early and isinstance(output, Request) and early[1].drops(early[0], output):
                    dropped += 1
                else:
                    yield output
        finally:
            if early:
                early[1].count(dropped)


def install(crawler: Crawler, repeats: Repeats) -> None:
    """Put the middleware as near the spider as it can go without hiding a request from anyone."""
    chain = _engine.output_chain(crawler)
    ours = [index for index, each in enumerate(chain) if isinstance(each, LinkGraphMiddleware)]
    others = {
        index: each
        for index, each in enumerate(chain)
        if index not in ours and type(each) not in _HARMLESS
    }
    last = max(others, default=-1)
    if not ours:
        _engine.insert_spider_middleware(crawler, last + 1, LinkGraphMiddleware())
    elif ours[0] < last:
        repeats.later_middleware = others[last]
    for each in others.values():
        if not type(each).__module__.startswith("scrapy.spidermiddlewares."):
            repeats.foreign_middleware = each
