"""Closing a crawl, and showing that it has failed. Only Scrapy 2.20 has a way to say so."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.utils.defer import deferred_from_coro

_AS_ERROR = {"error": True} if hasattr(CloseSpider(), "error") else {}


def is_closing(crawler: Crawler) -> bool:
    engine = crawler.engine
    if engine._slot is None:
        return engine.start_time is not None
    return engine._slot.closing is not None or is_aborting(crawler)


def is_aborting(crawler: Crawler) -> bool:
    """Whether downloads are being cancelled, as after a second Ctrl-C."""
    return bool(getattr(crawler.engine, "_stop_mode", "graceful") != "graceful")


def close_spider(crawler: Crawler, reason: str, *, is_error: bool) -> None:
    async def close() -> None:
        engine: Any = crawler.engine
        if not is_closing(crawler):
            await engine.close_spider_async(reason=reason, **_AS_ERROR if is_error else {})

    deferred_from_coro(close())


def closing_error(reason: str) -> CloseSpider:
    """Return the exception for a ``spider_idle`` handler to raise."""
    return CloseSpider(reason, **_AS_ERROR)


def show_failure(crawler: Crawler, reason: str) -> None:
    """Put a failure in the stats and the exit code, even if Scrapy has given its own reason."""
    crawler.stats.set_value("finish_reason", reason)
    crawler.stats.set_value("finish_reason_error", True)
    _fail_command()


def refuse(crawler: Crawler) -> None:
    """The scheduler is about to raise from ``from_crawler``."""
    crawler.engine.spider = None  # or the engine may try to close a spider that it never opened
    _fail_command()


def is_inspection(crawler: Crawler) -> bool:
    """Whether the crawler is run by ``shell``, ``fetch``, ``view``, ``parse`` or ``check``."""
    assert crawler.spider is not None
    if type(crawler.spider).start.__module__.startswith("scrapy.commands."):
        return True
    return any(frame.f_globals.get("__name__") == "scrapy.shell" for frame in _stack())


def _fail_command() -> None:
    """Nothing leads from a crawler to its command, but the event loop runs inside ``run``."""
    for frame in _stack():
        command = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        if isinstance(command, ScrapyCommand):
            command.exitcode = 1


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
