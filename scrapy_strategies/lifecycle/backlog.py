"""Making the spider wait while requests arrive faster than they can be saved."""

import math
from collections.abc import Callable

from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

LIMIT_BYTES = 4 << 20


class Backlog:
    """Counts the bytes of the requests that no commit has taken yet. This bounds a commit."""

    def __init__(self) -> None:
        self.size = 0
        self.limit: float = LIMIT_BYTES
        #: Asks for a commit at once.
        self.on_full: Callable[[], None] = lambda: None
        self._waiting: list[Deferred[None]] = []
        self._until_collected: list[Deferred[None]] = []
        self._until_written: list[Deferred[None]] = []

    @property
    def is_full(self) -> bool:
        return self.size > self.limit

    async def wait(self) -> None:
        while self.is_full:
            room: Deferred[None] = Deferred()
            self._waiting.append(room)
            self.on_full()
            await maybe_deferred_to_future(room)

    def clear(self) -> None:
        """A commit has taken the backlog."""
        self.size = 0
        self._until_written += self._until_collected
        self._until_collected = []
        waiting, self._waiting = self._waiting, []
        for room in waiting:
            room.callback(None)

    @property
    def is_awaited(self) -> bool:
        """Whether a callback is waiting for the next commit."""
        return self.is_full or bool(self._until_collected)

    async def wait_until_saved(self) -> None:
        """Wait until all that has changed so far is in the store."""
        if self.limit < math.inf:
            saved: Deferred[None] = Deferred()
            self._until_collected.append(saved)
            self.on_full()
            await maybe_deferred_to_future(saved)

    def written(self) -> None:
        waiting, self._until_written = self._until_written, []
        for saved in waiting:
            saved.callback(None)

    def lift_limit(self) -> None:
        """No commit is in sight, and callbacks must be able to end."""
        self.limit = math.inf
        self.clear()
        self.written()
