"""Where a retry goes in the order."""

from __future__ import annotations

from scrapy import Request
from scrapy.settings import BaseSettings

from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.shard import holds_browser_page
from scrapy_strategies.settings import is_set


class Retries:
    """Scrapy sends a retry to the back, where a budget may never reach it. Here it keeps its
    place and sits out a pause instead, unless the user has chosen a priority for retries.
    """

    def __init__(self, settings: BaseSettings) -> None:
        self._most = settings.getint("RETRY_TIMES")
        is_default = not is_set(settings, "RETRY_PRIORITY_ADJUST")
        self._default_adjust = settings.getint("RETRY_PRIORITY_ADJUST") if is_default else None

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
