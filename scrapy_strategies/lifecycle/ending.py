"""Why a crawl ends. One that has left work unsaved or undone never ends as ``finished``."""

import logging

import scrapy
from scrapy import signals
from scrapy.core.engine import EngineState
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.utils.defer import deferred_from_coro

from scrapy_strategies.errors import StrategyError

logger = logging.getLogger(__name__)

_CLOSING = EngineState.SPIDER_CLOSING, EngineState.STOPPING, EngineState.STOPPED


class Ending:
    """Closes the spider, and sees to it that a failure is in the finish reason and exit code."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        #: The finish reason, if the crawl has failed.
        self.failure: str | None = None
        #: The scheduler has broken off in mid-step, so that its state must not be saved.
        self.has_crashed = False
        crawler.signals.connect(self._on_idle, signals.spider_idle)
        crawler.signals.connect(self._set_stats, signals.spider_closed)

    @property
    def is_closing(self) -> bool:
        return self._crawler.engine.state in _CLOSING

    def stop(self, reason: str, *, error: bool = False) -> None:
        deferred_from_coro(self._crawler.engine.close_spider_async(reason=reason, error=error))

    def fail(self, reason: str) -> None:
        """Stop now, with an error. This also works while the spider is closing."""
        self.failure = reason
        self._set_stats()
        self.stop(reason, error=True)

    def fail_at_end(self, reason: str) -> None:
        """Let the crawl go on, and end it with an error."""
        self.failure = self.failure or reason
        if self.is_closing:
            self._set_stats()

    def crash(self, error: Exception) -> None:
        """Stop because the scheduler, a strategy or a hook into Scrapy has raised."""
        if self.has_crashed:
            return
        self.has_crashed = True
        if isinstance(error, StrategyError):
            logger.error("%s", error)
        else:
            logger.error(
                "The crawl stops on an error in its scheduler, under Scrapy %s. A saved job "
                "resumes from its last checkpoint.",
                scrapy.__version__,
                exc_info=error,
            )
        self.fail("scheduler_error")

    def _on_idle(self) -> None:
        if self.failure:
            raise CloseSpider(self.failure, error=True)

    def _set_stats(self) -> None:
        """Scrapy ignores a reason that is given while it closes, so overwrite its own."""
        if self.failure:
            self._crawler.stats.set_value("finish_reason", self.failure)
            self._crawler.stats.set_value("finish_reason_error", True)
