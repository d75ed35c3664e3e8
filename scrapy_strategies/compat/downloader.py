"""The private parts of the downloader, above all its slots."""

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable, Collection
from time import monotonic, time
from typing import Any

from scrapy import Request, signals
from scrapy.core import downloader as scrapys_downloader
from scrapy.core.downloader import Downloader
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from scrapy_strategies.compat.check import incompatible, known_method

Download = Callable[[Request], Awaitable[Response]]
Wrapper = Callable[[Request, Download], Awaitable[Response]]

_SLOT_CLOCK = monotonic if hasattr(scrapys_downloader, "monotonic") else time


class Downloads:
    """What the downloader is doing. A slot goes by its name, and need not exist yet."""

    def __init__(self, crawler: Crawler) -> None:
        self._downloader: Any = crawler.engine.downloader
        downloader = self._downloader
        self._slots_are_hosts = type(downloader) is Downloader and not downloader.ip_concurrency
        delay = getattr(
            crawler.spider, "download_delay", crawler.settings.getfloat("DOWNLOAD_DELAY")
        )
        self._delay: float = getattr(downloader, "_delay", delay)
        #: The most requests that it takes at once; 0 for no limit.
        self.concurrency: int = crawler.settings.getint("CONCURRENT_REQUESTS")

    @property
    def _slots(self) -> dict[str, Any]:
        slots: dict[str, Any] = self._downloader.slots
        return slots

    def active(self) -> int:
        return len(self._downloader.active)

    def slot_of(self, request: Request, host: str | None = None) -> str:
        """Giving the request's *host* saves time."""
        if host is not None and self._slots_are_hosts and "download_slot" not in request.meta:
            return host
        return str(self._downloader.get_slot_key(request))

    def has_delay(self, name: str) -> bool:
        """Whether the slot has been used, and has a delay."""
        slot = self._slots.get(name)
        return slot is not None and slot.delay > 0

    def limits(self, name: str) -> tuple[int, float]:
        """Return a slot's concurrency and delay."""
        downloader = self._downloader
        slot = self._slots.get(name)
        if slot is not None:
            return slot.concurrency, slot.delay
        settings = downloader.per_slot_settings.get(name, {})
        concurrency = downloader.ip_concurrency or downloader.domain_concurrency
        return settings.get("concurrency", concurrency), settings.get("delay", self._delay)

    def is_in_use(self, name: str) -> bool:
        slot = self._slots.get(name)
        return slot is not None and bool(slot.active)

    def is_transferring(self, name: str, request: Request) -> bool:
        slot = self._slots.get(name)
        return slot is not None and request in slot.transferring

    def seconds_to_next(self, name: str) -> float:
        """Return how soon a slot may start a request, with the shortest delay that it can draw."""
        slot = self._slots.get(name)
        if slot is None:
            return 0.0
        seconds: float = slot.lastseen + _shortest_delay(slot) - _SLOT_CLOCK()
        # Under uvloop, a timer of less than a millisecond has no ``when``.
        when = getattr(slot.latercall and slot.latercall._timer_handle, "when", None)
        return max(seconds, when() - asyncio.get_event_loop().time()) if when else seconds

    def delays(self, names: Collection[str]) -> dict[str, float]:
        """Return the present delays of those slots that exist."""
        return {name: slot.delay for name, slot in self._slots.items() if name in names}

    def begin_with_delay(self, name: str, delay: float) -> None:
        settings = self._downloader.per_slot_settings
        settings[name] = settings.get(name, {}) | {"delay": delay}

    def shared_delay(self, request: Request) -> tuple[str, float, float] | None:
        """Return a request's slot, its delay and the shortest that it can draw, if it has one."""
        name: Any = request.meta.get("download_slot")
        slot = self._slots.get(name)
        return (str(name), slot.delay, _shortest_delay(slot)) if slot and slot.delay else None

    def infer_transfer(self, fetch: Any, result: object) -> None:
        """``around_transfer`` has seen every download, so there is nothing to infer."""

    def around_transfer(self, wrapper: Wrapper, crash: Callable[[Exception], None]) -> None:
        """Let *wrapper* make each download, scheduled or not, once its slot has let it go."""
        handlers, signal_manager = self._downloader.handlers, self._downloader.crawler.signals
        download = known_method(handlers, "download_request_async", is_async=True)
        has_run = False

        async def wrapped(request: Request) -> Response:
            nonlocal has_run
            has_run = True
            return await wrapper(request, download)

        def check() -> None:
            signal_manager.disconnect(check, signals.response_downloaded)
            if not has_run and type(self._downloader) is Downloader:  # a subclass has its own ways
                crash(incompatible("the downloader does not call download_request_async"))

        self._check = check  # signals hold it only weakly
        signal_manager.connect(check, signals.response_downloaded)
        handlers.download_request_async = wrapped


class _ForeignDownloads(Downloads):
    """A custom DOWNLOADER that has no slots or handlers. It is given requests as it takes them."""

    def active(self) -> int:
        return len(getattr(self._downloader, "active", ()))

    def slot_of(self, request: Request, host: str | None = None) -> str:
        return str(request.meta.get("download_slot") or urlparse_cached(request).hostname or "")

    def limits(self, name: str) -> tuple[int, float]:
        return sys.maxsize, 0.0

    def begin_with_delay(self, name: str, delay: float) -> None:
        pass

    def infer_transfer(self, fetch: Any, result: object) -> None:
        fetch.was_sent, fetch.sent_at = True, fetch.began
        fetch.status_received = result.status if isinstance(result, Response) else 0

    def around_transfer(self, wrapper: Wrapper, crash: Callable[[Exception], None]) -> None:
        pass

    @property
    def _slots(self) -> dict[str, Any]:
        return {}


def downloads_of(crawler: Crawler) -> Downloads:
    is_scrapys = isinstance(crawler.engine.downloader, Downloader)
    return (Downloads if is_scrapys else _ForeignDownloads)(crawler)


def _shortest_delay(slot: Any) -> float:
    jitter = slot.jitter if hasattr(slot, "jitter") else slot.randomize_delay / 2
    return float(slot.delay * max(0.0, 1 - jitter))


def around_unscheduled(crawler: Crawler, wrapper: Wrapper) -> None:
    """Let *wrapper* make each download of a file or an awaited request, with all its retries."""
    engine: Any = crawler.engine
    download: Any = known_method(engine, "download_async", is_async=True)

    async def wrapped(request: Request) -> Response:
        frame: Any = inspect.currentframe()
        # Up to 2.17, Scrapy calls the method again for each retry.
        is_retry, frame = frame.f_back.f_code is download.__code__, None
        return await (download(request) if is_retry else wrapper(request, download))

    engine.download_async = wrapped


def add_last_middleware(crawler: Crawler, middleware: object) -> bool:
    """Add a downloader middleware after all others, unless the downloader has none."""
    manager = getattr(crawler.engine.downloader, "middleware", None)
    if manager is not None:
        known_method(manager, "_add_middleware")(middleware)
    return manager is not None


def given_encoding(response: Response) -> str | None:
    """Return the encoding that a response was built with, without detecting one."""
    return getattr(response, "_encoding", None)


def delay_deadline(request: Request) -> tuple[float, float] | None:
    """Return what ``meta["delay"]`` has become: its length, and its end as wall-clock time."""
    deadline: tuple[float, float] | None = request.meta.get("_delay_deadline")
    return deadline
