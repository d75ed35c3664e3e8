"""Saving ``spider.state`` in the same commits as the pages that it reflects."""

import logging
import pickle
from collections.abc import Callable
from hashlib import blake2b
from time import monotonic, process_time, thread_time
from typing import Any

from scrapy import signals

from scrapy_strategies.compat.check import incompatible
from scrapy_strategies.compat.jobdir import take_over_spider_state
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.lifecycle.plan import Plan

logger = logging.getLogger(__name__)

NOTE = "spider.state"
# Only pickling all of the state shows what has changed. So the next commit waits until the crawl
# has used this many times the CPU time that pickling took, up to a limit.
CPU_FACTOR, LONGEST_WAIT_SECONDS = 20, 300


class SavedSpiderState:
    """Takes the place of the file that Scrapy writes only on a clean stop."""

    def __init__(self, plan: Plan, notes: dict[str, bytes]) -> None:
        self._plan = plan
        saved = notes.pop(NOTE, pickle.dumps({}))
        try:
            self._loaded: dict[str, Any] = pickle.loads(saved)
        except Exception as error:
            raise StrategyError(
                f"The saved spider.state cannot be loaded: {error}. Restore the classes that it "
                "holds, or choose a new JOBDIR."
            ) from None
        self._digest = blake2b(saved).digest()
        self._is_in_use = self._has_warned = False
        self._due_cpu = self._due_time = 0.0
        self._on_final: Callable[[], None] | None = None

    def take_over(self) -> None:
        crawler = self._plan.crawler
        if take_over_spider_state(crawler, self._load, self._final):
            crawler.signals.connect(self._check_loaded, signals.engine_started)
            crawler.signals.connect(self._check_final, signals.engine_stopped)

    def is_due(self) -> bool:
        return process_time() >= self._due_cpu or monotonic() >= self._due_time

    def notes(self, *, is_final: bool) -> dict[str, bytes]:
        """Return the state, if it has changed."""
        if not self._is_in_use:
            return {}
        began = thread_time()
        try:
            data = pickle.dumps(self._plan.spider.state, protocol=5)
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                logger.error("spider.state cannot be saved: %s", error)
            if is_final:
                self._plan.ending.fail_at_end("state_not_saved")
            return {}
        before, self._digest = self._digest, blake2b(data).digest()
        self._due_cpu = process_time() + CPU_FACTOR * (thread_time() - began)
        self._due_time = monotonic() + LONGEST_WAIT_SECONDS
        return {NOTE: data} if self._digest != before else {}

    def when_final(self, callback: Callable[[], None]) -> None:
        """Call back once the spider's closing handlers have made their changes."""
        self._on_final = callback
        if not self._is_in_use:
            self._final()

    def _load(self) -> dict[str, Any]:
        self._is_in_use = True
        return self._loaded

    def _final(self) -> None:
        callback, self._on_final = self._on_final, None
        if callback:
            callback()

    def _check_loaded(self) -> None:
        if not self._is_in_use:
            self._plan.ending.crash(incompatible("SpiderState does not call _load_state"))

    def _check_final(self) -> None:
        if self._on_final:
            self._final()
            self._plan.ending.crash(incompatible("SpiderState does not call _persist_state"))
