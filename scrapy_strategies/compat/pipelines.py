"""The private parts of an item's way through the pipelines."""

from collections.abc import Awaitable, Callable
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from scrapy.extensions.closespider import CloseSpider

from scrapy_strategies.compat.check import known_method
from scrapy_strategies.compat.loop import sleep


def before_pipelines_close(crawler: Crawler, callback: Callable[[str], Awaitable[None]]) -> None:
    """Await *callback* with the finish reason, between the last item and ``close_spider``."""
    engine: Any = crawler.engine
    close_spider = known_method(engine, "close_spider_async", is_async=True)
    close_scraper = known_method(engine.scraper, "close_spider_async", is_async=True)
    reasons = []

    async def note_reason(*, reason: str = "cancelled", **more: Any) -> None:
        reasons.append(reason)
        await close_spider(reason=reason, **more)

    async def call_back_and_close() -> None:
        try:
            slot = engine.scraper.slot
            while slot and (slot.itemproc_size or not slot.is_idle()):
                await sleep(0.01)  # items from start() are no part of any request
            await callback(reasons[0])
        finally:
            await close_scraper()

    engine.close_spider_async, engine.scraper.close_spider_async = note_reason, call_back_and_close


def drop_items_if(crawler: Crawler, cause: Callable[[object], str]) -> bool:
    """Drop an item as it leaves the pipelines, if *cause* names one for its response.

    Return whether that is possible.
    """
    scraper: Any = crawler.engine.scraper
    start = known_method(scraper, "start_itemproc_async", is_async=True)
    process = getattr(scraper.itemproc, "process_item_async", None)
    if process is None:  # an ITEM_PROCESSOR of the user's own
        return False
    starting: list[object] = [None]

    async def note_response(item: Any, *, response: object) -> None:
        starting[0] = response
        await start(item, response=response)

    async def process_or_drop(item: Any) -> Any:
        response, starting[0] = starting[0], None  # nothing is awaited between the two
        try:
            item = await process(item)
        finally:  # a pipeline may drop the item itself, for want of its files
            message = cause(response)
        if message:
            raise DropItem(message)
        return item

    scraper.start_itemproc_async, scraper.itemproc.process_item_async = (
        note_response,
        process_or_drop,
    )
    return True


def expect_items(crawler: Crawler) -> None:
    """Set the counts behind the CLOSESPIDER_*_NO_ITEM settings as if an item had come."""
    extension = crawler.get_extension(CloseSpider)
    if extension is not None:
        extension.counter["pagecount_since_last_item"] = 0
        extension.items_in_period = 1
