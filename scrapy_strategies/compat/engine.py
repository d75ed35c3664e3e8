"""The private parts of the engine and the scraper: following a request, and checking that we do."""

import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, Protocol

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.signalmanager import SignalManager
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.signal import send_catch_log
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from scrapy_strategies.compat.check import incompatible, known_method
from scrapy_strategies.errors import BudgetSpent
from scrapy_strategies.urls import without_credentials

logger = logging.getLogger(__name__)


class RequestEvents(Protocol):
    """The steps of a scheduled request, for which Scrapy has no signals."""

    def left_downloader(
        self, request: Request, result: object, hand_on: Callable[[object], None]
    ) -> None:
        """Call *hand_on*, now or later, with the result that Scrapy is to go on with."""

    def downloaded(self, request: Request, result: object) -> None:
        """Scrapy goes on with *result*."""

    def output(self, request: Request, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Filter what comes out of the last spider middleware, for a callback or an errback."""

    def raised(self, request: Request, error: BaseException) -> None:
        """Its callback or errback has raised before giving any output."""

    def finished(self, request: Request) -> None:
        """Its items have left the pipelines."""


class EngineHooks:
    """Wraps methods of a running engine. If one fails or is bypassed, *crash* gets the error."""

    def __init__(self, crawler: Crawler, crash: Callable[[Exception], None]) -> None:
        self._engine: Any = crawler.engine
        self._crash = crash
        scraper = self._engine.scraper
        self._handle_download = known_method(self._engine, "_handle_downloader_output")
        self._handle_output = known_method(scraper, "handle_spider_output_async", is_async=True)
        # The private one takes an exception, and the older public one a Failure.
        is_private = hasattr(scraper, "_handle_spider_error")
        self._error_hook = "_handle_spider_error" if is_private else "handle_spider_error"
        self._handle_error = known_method(scraper, self._error_hook)
        #: The requests that are past the downloader, and whether a hook is still due for each.
        self._scraping: dict[Request, bool] = {}
        #: The requests whose result is kept from Scrapy for now.
        self._held: dict[Request, Deferred[None]] = {}
        self._in_loop = self._start_has_run = False
        # Scrapy passes the scheduler nothing but the request, so its source goes beside it.
        self._request: object = None
        self._source: Request | None = None

    def follow_requests(self, events: RequestEvents) -> None:
        engine, self._events = self._engine, events
        engine._handle_downloader_output = self._on_download
        engine.scraper.handle_spider_output_async = self._on_output
        setattr(engine.scraper, self._error_hook, self._on_error)
        # A result that is kept from Scrapy is in neither the downloader nor the scraper.
        is_idle = engine.spider_is_idle
        engine.spider_is_idle = lambda: not (engine._slot and engine._slot.inprogress) and is_idle()

    def report_load(self, is_full: Callable[[], bool], is_empty: Callable[[], bool]) -> None:
        """Give ``needs_backout()`` and ``scheduler_empty`` the meaning that spiders expect.

        Scrapy's scheduler fills the downloader with requests that cannot start yet, and ours
        keeps them. Without this the engine would look hungry, and the scheduler empty.
        """
        engine = self._engine
        needs_backout = engine.needs_backout
        engine.needs_backout = lambda: needs_backout() or (not self._in_loop and is_full())
        engine.signals = _EngineSignals(engine.signals.sender, is_empty)

    def open(self, wrap: Callable[[AsyncIterator[Any]], AsyncIterator[Any]]) -> None:
        """Call once the engine has its loop and its start requests, which *wrap* will read."""

        async def read(start: AsyncIterator[Any]) -> AsyncIterator[Any]:
            self._start_has_run = True
            async for output in wrap(start):
                self._request, self._source = output, None
                yield output
                self._request = None

        self._engine._start = read(self._engine._start)
        loop = self._engine._slot.nextcall
        self._run_loop, loop._func = known_method(loop, "_func"), self._on_loop

    def schedule(self, request: Request, source: Request) -> None:
        """Schedule what the callback of *source* has yielded."""
        self._request, self._source = request, source
        try:
            self._engine.crawl(request)
        except Exception:
            logger.exception("Error scheduling %s", without_credentials(request.url))
        self._request = self._source = None

    def source_of(self, request: Request) -> tuple[bool, Request | None]:
        """Return whether a request that is being scheduled is from start(), or else its source."""
        if request is not self._request:
            return False, None
        return self._source is None, self._source

    def check(self, in_progress: int) -> None:
        """Raise if a hook that was due has not been called."""
        slot = self._engine._slot
        if slot is None or not slot.heartbeat.running:
            return
        if not self._start_has_run:
            raise incompatible("the engine does not read start requests from _start")
        if in_progress > len(slot.inprogress):
            raise incompatible("the engine does not call _handle_downloader_output")

    def _on_loop(self) -> None:
        self._in_loop = True
        try:
            self._run_loop()
        finally:
            self._in_loop = False

    def _on_download(self, result: object, request: Request) -> object:
        results: list[object] = []
        try:
            self._events.left_downloader(request, result, partial(self._hand_on, request, results))
        except Exception as error:
            self._crash(error)
            return None
        if results:
            return self._go_on(None, request, results)
        judged = self._held[request] = Deferred()
        return judged.addCallback(self._go_on, request, results)

    def _hand_on(self, request: Request, results: list[object], result: object) -> None:
        results.append(result)  # not through the Deferred, which takes a Failure for its own
        if request in self._held:
            self._held.pop(request).callback(None)

    def _go_on(self, _: None, request: Request, results: list[object]) -> object:
        result = results.pop()
        try:
            self._events.downloaded(request, result)
            self._scraping[request] = isinstance(result, Response)
            if isinstance(result, Request):
                self._request, self._source = result, request
            handled = self._handle_download(result, request)
            if not isinstance(handled, Deferred):
                raise incompatible("_handle_downloader_output returns no Deferred")
            return handled.addBoth(self._on_finished, request)
        except Exception as error:
            self._crash(error)
            return None
        finally:
            if self._source is request:
                self._request = self._source = None

    def _on_output(self, output: Any, request: Request, response: object) -> object:
        if request in self._scraping:
            self._scraping[request] = False
            if not hasattr(output, "__aiter__"):
                output = as_async_generator(output)
            output = self._events.output(request, output)
        else:
            self._crash(incompatible("the engine does not call _handle_downloader_output"))
        return self._handle_output(output, request, response)

    def _on_error(self, cause: Any, request: Request, response: object) -> None:
        error: Any = cause.value if isinstance(cause, Failure) else cause
        if request in self._scraping:
            self._scraping[request] = False
            self._events.raised(request, error)
        if not isinstance(error, BudgetSpent):
            self._handle_error(cause, request, response)

    def _on_finished(self, result: object, request: Request) -> object:
        try:
            if self._scraping.pop(request):
                raise incompatible(
                    f"the scraper calls neither handle_spider_output_async nor {self._error_hook}"
                )
            self._events.finished(request)
        except Exception as error:
            self._crash(error)
        return result


class _EngineSignals(SignalManager):
    def __init__(self, sender: object, is_empty: Callable[[], bool]) -> None:
        super().__init__(sender)
        self._is_empty = is_empty

    def send_catch_log(self, signal: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        if signal is signals.scheduler_empty and not self._is_empty():
            return []
        kwargs.setdefault("sender", self.sender)
        return send_catch_log(signal, **kwargs)


def wake(crawler: Crawler) -> None:
    """Have the engine ask for the next request soon."""
    slot = crawler.engine._slot
    if slot is not None:
        slot.nextcall.schedule()
