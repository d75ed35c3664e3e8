"""Reading ``start()`` no faster than the crawl needs it."""

from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Any

from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_strategies.compat.loop import sleep
from scrapy_strategies.errors import BudgetSpent
from scrapy_strategies.lifecycle.backlog import Backlog

MOST_WAITING = 10_000
# How long, in all, an exact order waits for a start() that is awaiting something.
PATIENCE_SECONDS = 1.0
_OUTPUTS_BETWEEN_PAUSES = 100


class StartReader:
    """Stands between start() and the engine, and pauses while too many start requests wait."""

    def __init__(self, waiting: Callable[[], int], backlog: Backlog) -> None:
        self._backlog = backlog
        self._waiting = waiting
        self.finished = False
        #: start() has yielded something, or has failed.
        self.has_run = False
        self._read = 0
        self._in_spider = False
        self._awaiting_since: float | None = None
        self._awaited = 0.0
        self._room: Deferred[None] | None = None

    async def read(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            self._in_spider = True
            async for output in start:
                self._in_spider = False
                if self._awaiting_since is not None:
                    self._awaited += monotonic() - self._awaiting_since
                    self._awaiting_since = None
                self._read += 1
                self.has_run = True
                yield output
                if self._backlog.is_full:
                    await self._backlog.wait()
                if self._waiting() >= MOST_WAITING:
                    self._room = Deferred()
                    await maybe_deferred_to_future(self._room)
                elif not self._read % _OUTPUTS_BETWEEN_PAUSES:
                    await sleep(0)  # the engine does not pause while the downloader is full
                self._in_spider = True
        except BudgetSpent:
            self.has_run = True
        except Exception:
            self.has_run = True
            raise
        finally:
            self.finished = True

    def is_flowing(self) -> bool:
        """Whether more start requests are about to arrive, and an exact order should wait."""
        if self.finished or self._read >= MOST_WAITING or self._room is not None:
            return False
        if not self._in_spider:
            return self._awaited < PATIENCE_SECONDS
        # Nothing else runs while start() does, so it must be awaiting something.
        self._awaiting_since = self._awaiting_since or monotonic()
        return self._awaited + monotonic() - self._awaiting_since < PATIENCE_SECONDS

    def resume(self, *, idle: bool) -> None:
        """Read on if there is room, or if the downloader has nothing to do."""
        if self._room is not None and (idle or self._waiting() < MOST_WAITING):
            room, self._room = self._room, None
            room.callback(None)
