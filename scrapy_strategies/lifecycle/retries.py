"""Which downloads have failed, which may be sent again, and when."""

from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError, HttpErrorMiddleware
from scrapy.utils.asyncio import CallLaterResult, call_later
from scrapy.utils.misc import load_object
from twisted.python.failure import Failure

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.settings import is_set

GONE_STATUSES = 404, 410


class Retries:
    """Scrapy sends a retry to the back, where a budget may never reach it. Here it keeps its
    place, unless the user has chosen a priority for retries.
    """

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        self._most = settings.getint("RETRY_TIMES")
        is_default = not is_set(settings, "RETRY_PRIORITY_ADJUST")
        self._is_enabled = settings.getbool("RETRY_ENABLED")
        self._statuses = set(map(int, settings.getlist("RETRY_HTTP_CODES")))
        self._errors = tuple(map(load_object, settings.getlist("RETRY_EXCEPTIONS")))
        self._default_adjust = settings.getint("RETRY_PRIORITY_ADJUST") if is_default else None
        self._filter = crawler.get_spider_middleware(HttpErrorMiddleware)

    def is_error(self, response: Response) -> bool:
        """Whether the status is one of a failed page: 404 and 410 aside, and not handled."""
        if response.status < 400 or response.status in GONE_STATUSES or self._filter is None:
            return False
        try:
            HttpErrorMiddleware.process_spider_input(self._filter, response)
        except HttpError:
            return True
        return False

    def has_failed(self, request: Request, result: object) -> bool:
        """Whether what has left the downloader is an error, or Scrapy's retry after one."""
        if isinstance(result, Request):
            return bool(result.meta.get("retry_times", 0) > request.meta.get("retry_times", 0))
        if isinstance(result, Failure):
            return isinstance(result.value, self._errors)
        return isinstance(result, Response) and self.is_error(result)

    def may_repeat(self, request: Request, result: object) -> bool:
        """Whether a failed request may go out again. A POST may only if Scrapy would retry it."""
        if isinstance(result, Request):
            return True
        most = request.meta.get("max_retry_times", self._most)
        if not self._is_enabled or most == 0 or request.meta.get("dont_retry"):
            return False
        is_retried = not isinstance(result, Response) or result.status in self._statuses
        return is_retried or request.method in ("GET", "HEAD")

    @staticmethod
    def without_cost(request: Request, result: object, fetch: Fetch) -> Request:
        """Return a retry that costs the page no attempt."""
        retry = result if isinstance(result, Request) else request.copy()
        retry.priority = fetch.priority
        retry.meta.update(skip_dupefilter_once=True, retry_times=fetch.retries)
        if not fetch.retries:
            del retry.meta["retry_times"]
        return retry

    def has_own_priority(self, retry: Request, fetch: Fetch) -> bool:
        is_default = retry.priority - fetch.priority == self._default_adjust
        return not is_default or "priority_adjust" in retry.meta

    def keep_place(self, retry: Request, fetch: Fetch) -> None:
        """Undo Scrapy's demotion, but for the last attempt."""
        meta = retry.meta
        if self.has_own_priority(retry, fetch):
            return
        most = meta.get("max_retry_times")
        if meta["retry_times"] < (self._most if most is None else most):
            retry.priority = fetch.priority


class Delays:
    """Timers for tickets that sit out a Retry-After or a ``meta["delay"]``."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._timers: dict[tuple[Frontier, int], CallLaterResult] = {}

    def __len__(self) -> int:
        return len(self._timers)

    def add(self, frontier: Frontier, ticket: int, seconds: float) -> None:
        self._timers[frontier, ticket] = call_later(seconds, self._end, frontier, ticket)

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _end(self, frontier: Frontier, ticket: int) -> None:
        del self._timers[frontier, ticket]
        frontier.unpause(ticket)
        self._wake()
