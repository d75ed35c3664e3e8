"""Every use of a private part of Scrapy. tests/test_engine.py fails if one of them changes."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import AsyncIterator, Callable
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Protocol

from pydispatch import dispatcher
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter, _read_fingerprints
from scrapy.exceptions import CloseSpider
from scrapy.extensions.feedexport import FeedExporter, apply_uri_params
from scrapy.extensions.spiderstate import SpiderState
from scrapy.http import Headers
from scrapy.link import Link
from scrapy.linkextractors.lxmlhtml import (
    LxmlLinkExtractor,
    LxmlParserLinkExtractor,
    _identity,
    _name_matches,
)
from scrapy.spiders import CrawlSpider, Rule
from scrapy.utils import decorators, httpobj, trackref
from scrapy.utils import request as request_utils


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


#: These read several attributes of a request in one step, without creating the empty ones.
request_parts = attrgetter("_headers", "_cookies", "_flags", "_cb_kwargs", "_meta")
request_url_and_id = attrgetter("_url", "_id")
request_shape = attrgetter(
    *("priority", "parent_id", "_body"),
    *("__class__", "callback", "errback", "method", "_encoding", "dont_filter"),
)


def build_request(
    cls: type[Request],
    url: str,
    callback: Any,
    errback: Any,
    method: str,
    encoding: str,
    dont_filter: bool,
    priority: int,
    body: bytes,
    headers: Any,
    cookies: Any,
    flags: Any,
    cb_kwargs: dict[str, Any] | None,
    meta: dict[str, Any] | None,
    request_id: int,
    parent_id: int | None,
) -> Request:
    """Build a request from the parts of an earlier one, which need no checking or escaping."""
    request = cls.__new__(cls)
    request._url = url
    request.callback = callback
    request.errback = errback
    request.method = method
    request._encoding = encoding
    request.dont_filter = dont_filter
    request.priority = priority
    request._body = body
    request._headers = None
    if headers:
        request._headers = built = dict.__new__(Headers)
        built.encoding = encoding
        dict.update(built, headers)
    request._cookies = cookies
    request._flags = flags
    request._cb_kwargs = cb_kwargs
    request._meta = meta
    request._id = request_id
    request.parent_id = parent_id
    return request


def own_weakref_callbacks(cls: type[Request]) -> set[object]:
    """Return the callbacks of the weak references that Scrapy's caches hold to a request."""
    caches: list[Any] = [
        httpobj._entries_by_object,
        request_utils._fingerprint_cache,
        trackref.live_refs.setdefault(cls, weakref.WeakKeyDictionary()),
    ]
    return {cache._remove for cache in caches}


def extractor_is_customised(extractor: LxmlLinkExtractor) -> bool:
    """Whether the user has replaced a step of Scrapy's link extraction."""
    steps = ("_link_allowed", "_process_links", "_extract_links")
    cls, own = type(extractor), vars(extractor)
    return type(extractor.link_extractor) is not LxmlParserLinkExtractor or any(
        step in own or getattr(cls, step) is not getattr(LxmlLinkExtractor, step) for step in steps
    )


def crawl_rules(spider: Spider) -> list[Rule]:
    """Return a CrawlSpider's own copies of its rules."""
    return getattr(spider, "_rules", []) if isinstance(spider, CrawlSpider) else []


def scanned_names(extractor: LxmlLinkExtractor) -> list[tuple[set[str], set[str]]]:
    """Return the allowed and the denied names, of tags and then of attributes."""
    scans = extractor.link_extractor.scan_tag, extractor.link_extractor.scan_attr
    return [
        (scan.args[0], scan.args[1])
        if isinstance(scan, partial) and scan.func is _name_matches
        else ({"*"}, set())
        for scan in scans
    ]


def value_processor(extractor: LxmlLinkExtractor) -> Callable[[str], Any] | None:
    process = extractor.link_extractor.process_attr
    return None if process is _identity else process


def scan_hrefs(extractor: LxmlLinkExtractor, root: Any) -> list[tuple[Any, str]]:
    return [(element, value) for element, _, value in extractor.link_extractor._iter_links(root)]


def passes_address_filters(extractor: LxmlLinkExtractor, url: str, schemes: set[str]) -> bool:
    """Apply an extractor's filters on scheme, domain and file extension, and no others."""
    filters: Any = SimpleNamespace(
        allow_res=(),
        deny_res=(),
        restrict_text=(),
        allow_domains=extractor.allow_domains,
        deny_domains=extractor.deny_domains,
        deny_extensions=extractor.deny_extensions,
    )
    return LxmlLinkExtractor._link_allowed(filters, Link(url), schemes)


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


def feed_uri(exporter: FeedExporter, template: str) -> str:
    """Return the URI that a feed would get if it were opened now."""
    assert exporter.crawler.spider is not None
    function = exporter.feeds[template]["uri_params"]
    return apply_uri_params(template, exporter._get_uri_params(exporter.crawler.spider, function))


def feed_storage(exporter: FeedExporter, uri: str, options: dict[str, Any]) -> Any:
    return exporter._get_storage(uri, options)


def watch_feed_storages(
    exporter: FeedExporter, created: Callable[[Any, dict[str, Any]], None]
) -> None:
    """Show *created* each storage that the feeds make from now on, with its feed's options."""
    get_storage = exporter._get_storage

    def get_and_show(uri: str, feed_options: dict[str, Any]) -> Any:
        storage = get_storage(uri, feed_options)
        created(storage, feed_options)
        return storage

    exporter._get_storage = get_and_show  # type: ignore[method-assign]
