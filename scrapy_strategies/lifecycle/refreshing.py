"""Recomputing scores between the crawl's own steps."""

from collections.abc import Callable
from time import monotonic

from scrapy.utils.asyncio import CallLaterResult, call_later

from scrapy_strategies.lifecycle.ending import Ending
from scrapy_strategies.lifecycle.job import Job

WORK_SECONDS = 0.01


class Refresher:
    """Runs the frontiers' recomputations in short turns, so that the event loop stays free."""

    def __init__(self, job: Job, ending: Ending, on_done: Callable[[], None]) -> None:
        self._job = job
        self._ending = ending
        self._on_done = on_done
        self._timer: CallLaterResult | None = None

    @property
    def is_running(self) -> bool:
        return self._timer is not None

    def start(self) -> None:
        if self._timer is None:
            self._work()

    def close(self) -> None:
        """End any recomputation, so that a resumed job has the order of an unbroken one."""
        if self._timer:
            self._timer.cancel()
        self._job.frontiers.finish_work()

    def _work(self) -> None:
        self._timer = None
        deadline = monotonic() + WORK_SECONDS
        try:
            frontiers = self._job.frontiers
            while frontiers.is_refreshing:
                if monotonic() > deadline or not frontiers.work():
                    self._timer = call_later(0, self._work)
                    return
        except Exception as error:
            self._ending.crash(error)
        self._on_done()
