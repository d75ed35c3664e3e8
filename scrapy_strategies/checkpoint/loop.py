"""The commit loop, which is the same for every storage back end."""

import logging
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Protocol

from scrapy.dupefilters import BaseDupeFilter
from scrapy.utils.asyncio import CallLaterResult, call_later
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_strategies.checkpoint.shard import SavedShard
from scrapy_strategies.compat.engine import wake
from scrapy_strategies.compat.loop import Threads, sleep
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.feeds.feeds import Feeds
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.starts import StartReader
from scrapy_strategies.rounds.summary import Rounds
from scrapy_strategies.rounds.tables import RoundStore

logger = logging.getLogger(__name__)

RETRY_SECONDS = 0.25
#: How long a closing crawl waits for a store that is away.
CLOSING_SECONDS = 30.0


class Backend(RoundStore, Protocol):
    """Where a job is stored. A commit is ``collect``, ``write`` and ``written``, in that order."""

    #: For the log.
    name: str
    feeds: Feeds
    rounds: Rounds

    @property
    def job(self) -> Job: ...

    #: The errors that say that the store has failed, as opposed to this code.
    errors: tuple[type[Exception], ...]

    def begin(self, dupefilter: BaseDupeFilter | None) -> None:
        """Nothing has refused the crawl. *dupefilter* is the user's own, if any."""

    def open(self, starts: StartReader) -> None:
        """The crawl begins."""

    def rest_seconds(self) -> float:
        """Return the time until the next commit."""

    def is_due(self) -> bool:
        """Return False to pass over a commit that nothing is waiting for."""

    def saved_shards(self) -> Iterable[SavedShard]: ...

    def collect(self, notes: dict[str, bytes], reason: str | None) -> bool:
        """Gather what has changed, and return whether there is anything to write.

        *notes* are those of the feeds. There is a *reason* once the spider is closing.
        """

    def write(self) -> None:
        """Store what was collected. Runs in a thread, and again after an error that may pass."""

    def written(self) -> None: ...

    def may_pass(self, error: Exception) -> bool: ...

    def explain(self, error: Exception) -> str:
        """Return an error's cause for the log, with what the user can do."""

    def close(self, commit: Callable[[], None]) -> None:
        """Let go of the job, now or once the spider has closed. *commit* saves late changes."""


class CommitLoop:
    """Saves a running job, one commit at a time and in a thread of its own.

    Feeds are flushed before a commit is collected, and synced before it is written. So a page
    is never stored as done while its items could still be lost.
    """

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self._plan = plan
        self._backend = backend
        self._thread = Threads()
        self._running: Deferred[None] | None = None
        self._resting: tuple[Deferred[None], CallLaterResult] | None = None
        self._reason: str | None = None
        self._give_up_at = float("inf")
        self._is_hurried = self._is_awaited = self._has_failed = False
        plan.backlog.on_full = self._hurry

    def begin(self, dupefilter: BaseDupeFilter | None) -> None:
        """Make the first commit, before anything is fetched. Raises StrategyError."""
        try:
            self._backend.begin(dupefilter)
            self._backend.feeds.begin()
            self._commit_blocking()
        except self._backend.errors as error:
            raise StrategyError(
                f"The job cannot be saved in {self._backend.name}: {self._backend.explain(error)}"
            ) from None

    def abandon(self) -> None:
        """The crawl has been refused."""
        self._backend.close(lambda: None)

    def open(self, starts: StartReader) -> None:
        self._backend.open(starts)
        self._running = deferred_from_coro(self._run())

    def catch_up(self) -> bool:
        """Commit at once if requests have changed, and wake the engine after. Return if so."""
        has_changes = any(each.has_changes for each in self._backend.saved_shards())
        if self._is_stopped or not (has_changes and self._backend.is_due()):
            return False
        self._is_awaited = True
        self._hurry()
        return True

    async def close(self, reason: str) -> None:
        self._reason, self._give_up_at = reason, monotonic() + CLOSING_SECONDS
        self._hurry()
        if self._running is not None:
            await maybe_deferred_to_future(self._running)
        self._thread.shutdown(wait=False)
        self._backend.close(self._commit_last)

    @property
    def _is_stopped(self) -> bool:
        return self._has_failed or self._plan.ending.has_crashed

    async def _run(self) -> None:
        try:
            while self._reason is None and not self._is_stopped:
                await self._rest()
                if self._reason is None and (
                    self._plan.backlog.is_awaited or self._backend.is_due()
                ):
                    await self._commit(None)
                if self._is_awaited:
                    self._is_awaited = False
                    wake(self._plan.crawler)
            await self._commit(self._reason)
        except Exception as error:
            self._fail(error)
        self._plan.backlog.lift_limit()

    async def _rest(self) -> None:
        over: Deferred[None] = Deferred()
        seconds = 0 if self._is_hurried else self._backend.rest_seconds()
        self._resting = over, call_later(seconds, over.callback, None)
        await maybe_deferred_to_future(over)
        self._resting, self._is_hurried = None, False

    def _hurry(self) -> None:
        if self._resting is not None and not self._is_hurried and not self._resting[0].called:
            over, timer = self._resting
            timer.cancel()
            self._resting = over, call_later(0, over.callback, None)
        self._is_hurried = True

    async def _commit(self, reason: str | None) -> None:
        for saved in list(self._backend.saved_shards()):
            for _ in saved.copy_large_changes():
                await sleep(0)
        if self._is_stopped:
            return
        has_changes = self._backend.collect(self._backend.feeds.flush(), reason)
        self._plan.backlog.clear()
        if has_changes:
            await self._write_patiently()
        self._backend.written()
        self._plan.backlog.written()

    async def _write_patiently(self) -> None:
        backend, is_away = self._backend, False
        while True:
            try:
                await self._thread.run(self._write)
                break
            except backend.errors as error:
                if not backend.may_pass(error) or monotonic() > self._give_up_at:
                    raise
                if not is_away:
                    logger.warning("Waiting for %s: %s", backend.name, backend.explain(error))
                is_away = True
                if self._plan.ending.is_closing:
                    self._plan.backlog.lift_limit()
                await sleep(RETRY_SECONDS)
        if is_away:
            logger.info("%s is back.", backend.name)

    def _write(self) -> None:
        self._backend.feeds.sync()
        self._backend.write()

    def _commit_blocking(self) -> None:
        if self._backend.collect(self._backend.feeds.flush(), self._reason):
            self._write()
        self._backend.written()

    def _commit_last(self) -> None:
        try:
            if not self._is_stopped:
                self._commit_blocking()
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._has_failed = True
        is_stores = isinstance(error, self._backend.errors)
        logger.error(
            "The job can no longer be saved: %s The same command resumes from the last checkpoint.",
            self._backend.explain(error) if is_stores else error,
            exc_info=None if is_stores or isinstance(error, StrategyError) else error,
        )
        self._plan.ending.fail("job_not_saved")
