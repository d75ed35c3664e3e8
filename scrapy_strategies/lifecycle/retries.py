"""Where a retry goes in the order."""

from __future__ import annotations

from scrapy import Request
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from scrapy.settings import BaseSettings
from twisted.python.failure import Failure

from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.requests.fields import holds_browser_page
from scrapy_strategies.settings import is_set


class Retries:
    """Scrapy sends a retry to the back, where a budget may never reach it. Here it keeps its
    place and sits out a pause instead, unless the user has chosen a priority for retries.
    """

    def __init__(self, settings: BaseSettings) -> None:
        self._most = settings.getint("RETRY_TIMES")
        is_default = not is_set(settings, "RETRY_PRIORITY_ADJUST")
        self._is_enabled = settings.getbool("RETRY_ENABLED")
        self._statuses = set(map(int, settings.getlist("RETRY_HTTP_CODES")))
        self._default_adjust = settings.getint("RETRY_PRIORITY_ADJUST") if is_default else None

    def is_retried(self, status: int) -> bool:
        return status in self._statuses

    def without_cost(self, request: Request, result: object, fetch: Fetch) -> object:
        """Turn the result of a download that an outage has spoilt into a retry that costs the page
        no attempt. A request that may not be retried keeps its result.
        """
        if isinstance(result, Request):
            if result.meta.get("retry_times", 0) <= fetch.retries:
                return result  # some other middleware is dealing with it
        elif self._may_retry(request, result):
            result = request.copy()
            result.meta["skip_dupefilter_once"] = True
        else:
            return result
        result.priority, result.meta["retry_times"] = fetch.priority, fetch.retries
        if not fetch.retries:
            del result.meta["retry_times"]
        return result

    def keep_place(self, retry: Request, fetch: Fetch) -> bool:
        """Undo Scrapy's demotion, but for the last attempt. Return whether *retry* pauses."""
        meta = retry.meta
        if (
            retry.priority - fetch.priority != self._default_adjust
            or "priority_adjust" in meta
            or holds_browser_page(retry)
        ):
            return False
        most = meta.get("max_retry_times")
        if meta["retry_times"] < (self._most if most is None else most):
            retry.priority = fetch.priority
        return True

    def _may_retry(self, request: Request, result: object) -> bool:
        if isinstance(result, Response) and not self.is_retried(result.status):
            return False
        if isinstance(result, Failure) and isinstance(result.value, IgnoreRequest | CloseSpider):
            return False
        most = request.meta.get("max_retry_times", self._most)
        return self._is_enabled and most != 0 and not request.meta.get("dont_retry")
