"""A job that is saved in ``JOBDIR``."""

from __future__ import annotations

import json
import logging
import pickle
import sqlite3
import time
from pathlib import Path
from typing import Any

from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.utils.asyncio import create_looping_call, run_in_thread
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_strategies import _engine
from scrapy_strategies.checkpoint.feeds import Feeds
from scrapy_strategies.checkpoint.shard import StoredShard
from scrapy_strategies.checkpoint.sqlite import SqliteStore
from scrapy_strategies.checkpoint.store import Batch
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.frontier.tickets import OPEN
from scrapy_strategies.graph.state import Blob
from scrapy_strategies.lifecycle.job import Job, Plan
from scrapy_strategies.lifecycle.starts import StartReader
from scrapy_strategies.requests.pickled import RequestCodec

logger = logging.getLogger(__name__)

COMMIT_SECONDS = 0.25
_SPIDER_STATE = "spider.state"


class _Fingerprints(Blob):
    """Stands in for the file of an ``RFPDupeFilter``."""

    def flush(self) -> None:
        pass

    close = flush


class SavedJob(Job):
    keeping = "on disk, except those that cannot be pickled"

    def __init__(self, plan: Plan, directory: Path) -> None:
        self._store = store = SqliteStore(directory)
        store.lock()
        try:
            self._notes: dict[str, bytes] = {}
            self._spider_state: dict[str, Any] = {}
            if store.path.exists():
                with store.reading():
                    self._shard = self._load(plan)
            else:
                self._shard = StoredShard(plan, RequestCodec(plan.spider), None, store.request)
            self._feeds = Feeds(plan.crawler, self._notes)
            self._feeds.check(resumed="job" in self._notes)
        except BaseException:
            store.close()
            raise
        super().__init__(plan, self._shard)
        self._timer = create_looping_call(self._commit_soon)
        self._committing: Deferred[None] | None = None
        self._failed = self._state_is_loaded = self._keeps_state = self._warned_of_state = False
        self._reason: str | None = None
        self._rest_until = 0.0

    def _load(self, plan: Plan) -> StoredShard:
        store = self._store
        stored = store.verify()
        self._notes = store.notes()
        owner = json.loads(self._notes.get("job", b"{}")).get("spider", plan.spider.name)
        if owner != plan.spider.name:
            raise StrategyError(
                f"JOBDIR {store.directory} holds a job of the spider {owner!r}, not "
                f"{plan.spider.name!r}. Give each job a directory of its own."
            )
        shard = StoredShard(plan, RequestCodec(plan.spider), store, store.request)
        waiting = shard.frontier.tickets.having(OPEN)
        if stored != (len(waiting), waiting.sum()):
            raise store.damaged("waiting requests are missing")
        shard.check_callbacks()
        try:
            self._spider_state = pickle.loads(self._notes.get(_SPIDER_STATE, pickle.dumps({})))
        except Exception as error:
            raise StrategyError(
                f"The saved spider.state cannot be loaded: {error}. Restore the classes that it "
                "holds, or choose a new JOBDIR."
            ) from None
        return shard

    def begin(self, dupefilter: BaseDupeFilter | None) -> None:
        if isinstance(dupefilter, RFPDupeFilter) and dupefilter.file is not None:
            # Saved in the same commit as the requests, a page cannot be seen and yet not queued.
            dupefilter.file.close()
            Path(self._store.directory, "requests.seen").unlink(missing_ok=True)
            saved = _Fingerprints(self._shard.frontier.state, "dupefilter")
            _engine.restore_fingerprints(dupefilter, saved.read())
            dupefilter.file = saved  # type: ignore[assignment]
        self._log_resume()
        try:
            self._store.begin_writing()
            self._feeds.begin()
            self._write(self._batch())
        except (OSError, sqlite3.Error) as error:
            self._store.close()
            raise StrategyError(f"The job cannot be saved in JOBDIR: {error}.") from None
        self._shard.committed()
        self._keeps_state = _engine.take_over_spider_state(
            self.plan.crawler, self._give_state, self._finish
        )

    def abandon(self) -> None:
        self._store.close()

    def open(self, starts: StartReader) -> None:
        self._timer.start(COMMIT_SECONDS, now=False)

    async def close(self, reason: str) -> None:
        if self._timer.running:
            self._timer.stop()
        if self._committing is not None:
            await maybe_deferred_to_future(self._committing)
        self._reason = reason
        await self._commit()
        if not (self._keeps_state and self._state_is_loaded):
            self._finish()

    def _log_resume(self) -> None:
        if "job" not in self._notes:
            return
        frontier = self._shard.frontier
        if not frontier.waiting and json.loads(self._notes["job"])["stopped"] == "finished":
            logger.warning(
                "The job in %s has already finished, so only new start requests are followed. To "
                "crawl again, choose a new JOBDIR.",
                self._store.directory,
            )
        else:
            fetched = frontier.graph.counts["fetched"]
            logger.info("Resuming: %d pages fetched, %d waiting", fetched, frontier.waiting)

    def _give_state(self) -> dict[str, Any]:
        self._state_is_loaded = True
        return self._spider_state

    def _finish(self) -> None:
        """Save what the spider has done to its state while closing, and let go of the job."""
        if not self._failed:
            try:
                self._write(self._batch())
            except (OSError, sqlite3.Error) as error:
                self._fail(error)
        self._failed = True
        self._feeds.close()
        self._store.close()

    def _commit_soon(self) -> None:
        is_free = self._committing is None or self._committing.called
        if is_free and time.monotonic() >= self._rest_until:
            self._committing = deferred_from_coro(self._commit())

    async def _commit(self) -> None:
        if self._failed:
            return
        try:
            if batch := self._batch():
                await run_in_thread(self._write, batch)
        except Exception as error:
            self._fail(error)
        else:
            self._shard.committed()

    def _fail(self, error: Exception) -> None:
        self._failed = True
        logger.error(
            "The job can no longer be saved: %s. If the disk is full, free some space. The same "
            "command then resumes from the last checkpoint.",
            error,
        )
        self.plan.crawler.stats.set_value("finish_reason_error", True)
        self.plan.stop("job_not_saved", error=True)

    def _batch(self) -> Batch:
        notes = self._feeds.flush()
        batch = self._shard.batch()
        state = self._pickled_state() if self._state_is_loaded else None
        if state and state != self._notes.get(_SPIDER_STATE):
            notes[_SPIDER_STATE] = self._notes[_SPIDER_STATE] = state
        if batch or notes or self._reason or self._committing is None:
            about = {"spider": self.plan.spider.name, "saved": time.time(), "stopped": self._reason}
            batch.notes = notes | {"job": json.dumps(about).encode()}
        return batch

    def _pickled_state(self) -> bytes | None:
        try:
            began = time.monotonic()
            state = pickle.dumps(self.plan.spider.state, protocol=5)
            # A large state is pickled less often, within the promise of a commit each second.
            self._rest_until = began + min(20 * (time.monotonic() - began), 0.9 - COMMIT_SECONDS)
            return state
        except Exception as error:
            if not self._warned_of_state:
                self._warned_of_state = True
                logger.error("spider.state cannot be saved: %s", error)
            return None

    def _write(self, batch: Batch) -> None:
        self._feeds.sync()
        self._store.commit(batch)
