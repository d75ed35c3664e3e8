"""Why a crawl ends. One that has left work unsaved or undone never ends as ``finished``."""

import logging
from typing import NoReturn

import scrapy
from scrapy import signals
from scrapy.crawler import Crawler

from scrapy_strategies.compat import closing
from scrapy_strategies.errors import StrategyError

logger = logging.getLogger(__name__)


class Ending:
    """Closes the spider, and sees to it that a failure is in the finish reason and exit code."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        #: The finish reason, if the crawl has failed.
        self.failure: str | None = None
        #: The scheduler has broken off in mid-step, so that its state must not be saved.
        self.has_crashed = False
        self._idle_failures: set[str] = set()
        crawler.signals.connect(self._on_idle, signals.spider_idle)
        crawler.signals.connect(self._on_closed, signals.spider_closed)

    @property
    def is_closing(self) -> bool:
        return closing.is_closing(self._crawler)

    def stop(self, reason: str) -> None:
        closing.close_spider(self._crawler, reason, is_error=False)

    def fail(self, reason: str) -> None:
        """Stop now, with an error. This also works while the spider is closing."""
        self.failure = reason
        self._set_stats()
        closing.close_spider(self._crawler, reason, is_error=True)

    def fail_at_end(self, reason: str) -> None:
        """Let the crawl go on, and end it with an error."""
        self.failure = self.failure or reason
        if self.is_closing:
            self._set_stats()

    def fail_if_closing(self, reason: str) -> NoReturn:
        """For a ``spider_idle`` handler. Another handler may yet keep the spider open."""
        self._idle_failures.add(reason)
        raise closing.closing_error(reason)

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
            self.fail_if_closing(self.failure)

    def _on_closed(self, reason: str) -> None:
        if reason in self._idle_failures:
            self.failure = self.failure or reason
        self._set_stats()

    def _set_stats(self) -> None:
        if self.failure:
            closing.show_failure(self._crawler, self.failure)
