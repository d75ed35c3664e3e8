"""``STRATEGY_BUDGET``: the most downloads in a job's round."""

from __future__ import annotations

from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.job import Job


class Budget:
    """Counts every download, also without a limit, since a later run may set one.

    A request counts from the moment that it is handed out, so that those in progress cannot
    exceed the limit. It is taken off again if it comes from a cache or is ignored.
    """

    def __init__(self, job: Job, limit: int | None) -> None:
        self._job = job
        self._limit = limit

    @property
    def is_spent(self) -> bool:
        return self._limit is not None and self._job.downloads() >= self._limit

    def allows_request(self) -> bool:
        return self._limit is None or self._job.may_download(self._limit)

    def spend(self) -> None:
        self._job.count_downloads(1)

    def settle(self, fetch: Fetch) -> None:
        if not fetch.was_sent:
            self._job.count_downloads(-1)
