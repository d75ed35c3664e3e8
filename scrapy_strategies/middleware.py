"""The spider middleware that records links to known pages and drops their requests."""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpErrorMiddleware
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.spidermiddlewares.start import StartSpiderMiddleware

from scrapy_strategies.compat.loop import sleep
from scrapy_strategies.compat.spider_middlewares import insert_spider_middleware, output_chain
from scrapy_strategies.lifecycle.repeats import Repeats, known_links

# These neither drop a request nor change which page it is for.
_HARMLESS = (RefererMiddleware, HttpErrorMiddleware, StartSpiderMiddleware, type(None))
# During a pause other callbacks build their lists, which costs memory. So only long outputs pause.
_OUTPUTS_WITHOUT_PAUSE, _OUTPUTS_BETWEEN_PAUSES = 1000, 200


class LinkGraphMiddleware:
    """The scheduler installs this unless it is listed in ``SPIDER_MIDDLEWARES``."""

    def process_spider_output(self, response: Response, result: Iterable[Any]) -> Iterator[Any]:
        """For Scrapy before 2.16, which loses recovered output if a middleware makes it async."""
        known = known_links(response)
        try:
            for output in result:
                if not (known and isinstance(output, Request) and known.record_request(output)):
                    yield output
        finally:
            if known:
                known.report()

    async def process_spider_output_async(
        self, response: Response | None, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        known, has_asked, count = None, False, 0
        try:
            async for output in result:
                count += 1
                if count > _OUTPUTS_WITHOUT_PAUSE and not count % _OUTPUTS_BETWEEN_PAUSES:
                    await sleep(0)  # a sitemap must not hold up the event loop
                if isinstance(output, Request):
                    if not has_asked:  # many pages have no links
                        known, has_asked = known_links(response), True
                    if known and known.record_request(output):
                        continue
                yield output
        finally:
            if known:
                known.report()


def install(crawler: Crawler, repeats: Repeats) -> None:
    """Put the middleware as near the spider as it can go without hiding a request from anyone."""
    chain = output_chain(crawler)
    ours = [index for index, each in enumerate(chain) if isinstance(each, LinkGraphMiddleware)]
    others = {
        index: each
        for index, each in enumerate(chain)
        if index not in ours and type(each) not in _HARMLESS
    }
    last = max(others, default=-1)
    if not ours:
        insert_spider_middleware(crawler, last + 1, LinkGraphMiddleware())
    elif ours[0] < last:
        repeats.later_middleware = others[last]
    for each in others.values():
        if not type(each).__module__.startswith("scrapy.spidermiddlewares."):
            repeats.foreign_middleware = each
