"""The storage back end for ``JOBDIR``."""

import errno
import json
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter

from scrapy_strategies.checkpoint.cookies import SavedCookies, is_cookie
from scrapy_strategies.checkpoint.shard import SavedShard
from scrapy_strategies.checkpoint.snapshot import read_directory
from scrapy_strategies.checkpoint.spider_state import SavedSpiderState
from scrapy_strategies.checkpoint.sqlite import SqliteStore
from scrapy_strategies.checkpoint.store import COMMIT_SECONDS, Batch
from scrapy_strategies.compat.dupefilters import take_over_fingerprints
from scrapy_strategies.compat.engine import wake
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.feeds.feeds import Feeds
from scrapy_strategies.feeds.notes import of_earlier_crawl
from scrapy_strategies.graph.state import Blob, State
from scrapy_strategies.lifecycle.job import LocalJob, allowance_step
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import StartReader
from scrapy_strategies.requests.pickled import RequestCodec
from scrapy_strategies.rounds.summary import Rounds, read_summaries
from scrapy_strategies.rounds.tables import RESPONSES, Tables
from scrapy_strategies.rounds.tally import Tally

logger = logging.getLogger(__name__)

_DISK_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, "SQLITE_FULL", "SQLITE_IOERR_WRITE"


class JobDirectory:
    """A ``Backend`` and ``RoundStore`` that keeps one shard, and ``spider.state``, in SQLite."""

    name = "JOBDIR"
    errors: tuple[type[Exception], ...] = OSError, sqlite3.Error

    def __init__(self, plan: Plan, directory: Path) -> None:
        self._plan = plan
        self._store = store = SqliteStore(directory)
        store.lock()
        try:
            if store.path.exists():
                with store.reading():
                    notes = store.notes()
                    self._saved = self._load(notes)
            else:
                notes, self._saved = {}, self._shard_in(None)
            self.rounds = self._saved.rounds
            if self._saved.begins_round:
                notes = of_earlier_crawl(notes)
            self._about = json.loads(notes.get("job", b"{}"))
            self._state = SavedSpiderState(plan, notes)
            self._cookies = SavedCookies(plan.crawler)
            self._cookies.restore(notes)
            self.feeds = Feeds(plan.crawler, notes, has_rounds=self.rounds.number > 0)
            self.feeds.check(resumed=bool(self._about))
        except BaseException:
            store.close()
            raise
        saved = self._saved
        shard = Shard(
            saved.frontier, saved.requests, plan.backlog, saved.starts, None, saved.sorter
        )
        self.job = LocalJob(shard, bool(self._about), self._stored_state if saved.sorter else None)
        self.job.after_login = self._cookies.release
        if self._about.get("stopped") == "finished" and any(map(is_cookie, notes)):
            self.job.starts_again_with_cookies = saved.frontier.waiting > 0
            if not saved.frontier.waiting:  # the cookies were for requests that are all done
                self._cookies.forget(None)
        self.job.on_low = lambda: plan.backlog.on_full()
        self._batch = Batch()
        self._is_first = True
        self._is_last = False

    def begin(self, dupefilter: BaseDupeFilter | None) -> None:
        frontier = self._saved.frontier
        self._state.take_over()
        if isinstance(dupefilter, RFPDupeFilter):
            # Saved in the same commit as the requests, a page cannot be seen and yet not queued.
            fingerprints = Blob(frontier.state, "dupefilter")
            take_over_fingerprints(dupefilter, fingerprints.read(), fingerprints.write)
        has_finished = self._about.get("stopped") == "finished"
        if has_finished and not self.rounds.number:
            self._saved.starts.restart()
        if self._saved.begins_round:
            logger.info("%s", self.rounds.greeting())
        elif has_finished and self.rounds.number:
            logger.warning("%s", self.rounds.reminder())
        elif has_finished and frontier.waiting <= frontier.failures.count:
            logger.warning(
                "The job in %s has already finished, so only start_urls and new or failed pages "
                "are fetched. To revisit the others, give STRATEGY_ROUND a new label.",
                self._store.directory,
            )
        elif self._about:
            fetched = frontier.graph.pages_fetched
            logger.info("Resuming: %d pages fetched, %d waiting", fetched, frontier.waiting)
        self._store.begin_writing()

    def open(self, starts: StartReader) -> None:
        pass

    def rest_seconds(self) -> float:
        return COMMIT_SECONDS

    def is_due(self) -> bool:
        return self._state.is_due() or self.job.downloads() >= self.job.low_from

    def saved_shards(self) -> list[SavedShard]:
        return [self._saved]

    def collect(self, notes: dict[str, bytes], reason: str | None) -> bool:
        if self._plan.options.budget:
            self._allow_downloads(self._plan.options.budget, is_closing=reason is not None)
        self._batch = batch = self._saved.batch()
        notes |= self._cookies.changes()
        if batch or self._is_last:
            notes |= self._state.notes(is_final=self._is_last)
        if not (batch or notes or reason or self._is_first):
            return False
        self._is_first = False
        stopped = reason and (self._plan.ending.failure or reason)
        about = {"spider": self._plan.spider.name, "saved": time.time(), "stopped": stopped}
        batch.notes = notes | {"job": json.dumps(about).encode()}
        return True

    def write(self) -> None:
        self._store.commit(self._batch)

    def written(self) -> None:
        self._batch = Batch()
        self._saved.committed()
        allowed = self._saved.frontier.graph.counts.get("allowed", self.job.allowed)
        if allowed != self.job.allowed:
            self.job.allowed = allowed
            wake(self._plan.crawler)

    def may_pass(self, error: Exception) -> bool:
        return False

    def explain(self, error: Exception) -> str:
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "errno", None)
        return f"{error}." + " If the disk is full, free some space." * (code in _DISK_ERRORS)

    def close(self, commit: Callable[[], None]) -> None:
        def commit_and_close() -> None:
            self._is_last = True
            commit()
            self.feeds.close()
            self._store.close()

        self._state.when_final(commit_and_close)

    async def response_row(self, key: bytes) -> bytes | None:
        return self._store.find(RESPONSES, [key])[0]

    @contextmanager
    def locked_tables(self) -> Iterator[Tables]:
        with closing(SqliteStore(self._store.directory)) as tables:
            tables.begin_writing()
            yield tables

    def other_tallies(self) -> list[Tally]:
        return []

    def has_unread_requests(self) -> bool:
        return False

    def _allow_downloads(self, budget: int, *, is_closing: bool) -> None:
        """Store downloads as made before they are, so that no kill exceeds the budget."""
        counts, job = self._saved.frontier.graph.counts, self.job
        if is_closing:
            counts["allowed"] = job.downloads()
        elif self._is_first or job.downloads() >= job.low_from:
            step = allowance_step(budget, self._plan.crawler.settings.getint("CONCURRENT_REQUESTS"))
            allowed = counts["allowed"] = min(job.downloads() + step, budget)
            job.low_from = allowed - step // 2 if allowed < budget else math.inf

    def _stored_state(self) -> State:
        return read_directory(self._store.directory)[0]

    def _shard_in(self, store: SqliteStore | None) -> SavedShard:
        def rounds_after(labels: list[str]) -> Rounds:
            summaries = read_summaries(store) if store else []
            return Rounds(labels, summaries).with_label(self._plan.options.round)

        codec = RequestCodec(self._plan.spider)
        return SavedShard(self._plan, store, codec, "disk", self._store.request, rounds_after)

    def _load(self, notes: dict[str, bytes]) -> SavedShard:
        store, name = self._store, self._plan.spider.name
        stored = store.verify()
        owner = json.loads(notes.get("job", b"{}")).get("spider", name)
        if owner != name:
            raise StrategyError(
                f"JOBDIR {store.directory} holds a job of the spider {owner!r}, not "
                f"{name!r}. Give each job a directory of its own."
            )
        saved = self._shard_in(store)
        if stored != saved.stored_tickets:
            raise store.damaged("waiting requests are missing")
        return saved
