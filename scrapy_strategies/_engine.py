"""Every use of a private part of Scrapy. tests/test_engine.py fails if one of them changes."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

from pydispatch import dispatcher
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter, _read_fingerprints
from scrapy.exceptions import CloseSpider
from scrapy.extensions.spiderstate import SpiderState
from scrapy.utils import decorators


class LeaseEvents(Protocol):
    """The steps of a scheduled request, for which Scrapy has no signals."""

    def downloaded(self, request: Request, result: object) -> Callable[[], None]:
        """*request* has left the downloader. The return value is called after its pipelines."""

    def output(self, request: Request, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Filter what comes out of the last spider middleware, for a callback or an errback."""

    def interrupted(self, request: Request) -> None:
        """The callback of *request* has raised CloseSpider."""


def watch_leases(crawler: Crawler, events: LeaseEvents) -> None:
    engine: Any = crawler.engine
    scraper = engine.scraper
    handle_download = engine._handle_downloader_output
    handle_output = scraper.handle_spider_output_async
    handle_error = scraper._handle_spider_error

    def on_download(result: object, request: Request) -> object:
        done = events.downloaded(request, result)

        def on_done(outcome: object) -> object:
            done()
            return outcome

        return handle_download(result, request).addBoth(on_done)

    def on_output(output: AsyncIterator[Any], request: Request, response: object) -> object:
        return handle_output(events.output(request, output), request, response)

    def on_error(error: BaseException, request: Request, response: object) -> None:
        if isinstance(error, CloseSpider):
            events.interrupted(request)
        handle_error(error, request, response)

    engine._handle_downloader_output = on_download
    scraper.handle_spider_output_async = on_output
    scraper._handle_spider_error = on_error


def wrap_start(crawler: Crawler, wrap: Callable[[AsyncIterator[Any]], AsyncIterator[Any]]) -> None:
    engine = crawler.engine
    assert engine._start is not None
    engine._start = wrap(engine._start)


def counter(crawler: Crawler) -> Callable[[str], None]:
    """Return ``stats.inc_value`` without the check of its arguments, which doubles its cost."""
    inc_value: Any = crawler.stats.inc_value
    is_scrapys = getattr(inc_value, "__globals__", None) is vars(decorators)
    return inc_value.__wrapped__ if is_scrapys else inc_value  # type: ignore[no-any-return]


def wake(crawler: Crawler) -> None:
    """Have the engine ask for the next request soon."""
    if (slot := crawler.engine._slot) is not None:
        slot.nextcall.schedule()


def is_aborting(crawler: Crawler) -> bool:
    """Whether downloads are being cancelled, as after a second Ctrl-C."""
    return crawler.engine._stop_mode != "graceful"


def is_inspection(crawler: Crawler) -> bool:
    """Whether the crawler is run by ``shell``, ``fetch``, ``view``, ``parse`` or ``check``."""
    assert crawler.spider is not None
    if type(crawler.spider).start.__module__.startswith("scrapy.commands."):
        return True
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "scrapy.shell":
        frame = frame.f_back
    return frame is not None


def output_chain(crawler: Crawler) -> list[object | None]:
    """Return the spider middlewares, nearest the spider first; None for those without output."""
    manager = crawler.engine.scraper.spidermw
    methods = zip(
        reversed(manager.middlewares),
        manager.methods["process_spider_output"],
        manager.methods["process_spider_exception"],
        strict=True,
    )
    return [each if output or exception else None for each, output, exception in methods]


def insert_spider_middleware(crawler: Crawler, index: int, middleware: Any) -> None:
    """Add a middleware at *index* of ``output_chain``."""
    manager = crawler.engine.scraper.spidermw
    manager.methods["process_spider_output"].insert(index, middleware.process_spider_output)
    manager.methods["process_spider_exception"].insert(index, None)
    middlewares = list(manager.middlewares)
    middlewares.insert(len(middlewares) - index, middleware)
    manager.middlewares = tuple(middlewares)


def listener_census(crawler: Crawler) -> object:
    """Return a value that changes when the listeners to scheduled or dropped requests do."""
    own = dispatcher.connections.get(id(crawler), {})
    return (
        [*own.get(signals.request_scheduled, ()), *own.get(signals.request_dropped, ())],
        dispatcher.Any in own,
        sum(map(len, dispatcher.connections.get(id(dispatcher.Any), {}).values())),
    )


def default_delay(downloader: Any) -> float:
    """Return the delay of a slot that does not exist yet."""
    return float(downloader._delay)


def seconds_to_timer(slot: Any) -> float:
    """Return how long a download slot's own timer still holds it, where that can be told."""
    handle = slot.latercall and slot.latercall._timer_handle
    return float(handle.when() - handle._loop.time()) if handle else 0.0


def delay_deadline(request: Request) -> tuple[float, float] | None:
    """Return what ``meta["delay"]`` has become: its length, and its end as wall-clock time."""
    deadline: tuple[float, float] | None = request.meta.get("_delay_deadline")
    return deadline


def restore_fingerprints(dupefilter: RFPDupeFilter, saved: bytes) -> None:
    """Give a dupefilter back what it wrote to its ``file``."""
    dupefilter._fingerprints.update(_read_fingerprints(saved))


def take_over_spider_state(
    crawler: Crawler, load: Callable[[], dict[str, Any]], save: Callable[[], None]
) -> bool:
    """Replace the file behind ``spider.state``. Return False if that extension is off."""
    extension: Any = crawler.get_extension(SpiderState)
    if extension is None:
        return False
    extension._load_state = lambda spider: setattr(spider, "state", load())
    extension._persist_state = lambda spider: save()
    return True
