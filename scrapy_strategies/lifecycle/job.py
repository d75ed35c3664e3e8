"""The shards that a process works on."""

from __future__ import annotations

from typing import Protocol

from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.graph.state import State
from scrapy_strategies.lifecycle.shard import Shard


class Job(Protocol):
    """What the lifecycle asks of a crawl, whether this process has all of it or a share."""

    #: The shard that takes the requests that no page links to.
    home: Shard
    shards: list[Shard]

    def peek(self, gate: Gate | None) -> tuple[Shard, int]:
        """Return the best ticket that can start now, or 0."""

    def has_pending_requests(self) -> bool: ...

    def waiting_starts(self) -> int: ...

    def works_elsewhere(self) -> bool:
        """Whether requests may be waiting or in progress outside ``shards``."""

    def coverage(self) -> float | None: ...

    def states(self) -> list[State]:
        """Return every shard's state with all its logs, for an export. May block."""


class LocalJob:
    """A ``Job`` of one shard, in memory or in JOBDIR."""

    def __init__(self, shard: Shard) -> None:
        self.home = shard
        self.shards = [shard]
        self._frontier = shard.frontier

    def peek(self, gate: Gate | None) -> tuple[Shard, int]:
        return self.home, self.home.peek(gate)

    def has_pending_requests(self) -> bool:
        return self._frontier.waiting > 0

    def waiting_starts(self) -> int:
        return self._frontier.waiting_starts

    def works_elsewhere(self) -> bool:
        return False

    def coverage(self) -> float | None:
        frontier = self._frontier
        if frontier.seeded is None:
            return None
        if frontier.graph.counts["fetched"] and frontier.is_complete():
            return 1.0
        return frontier.seeded.coverage()

    def states(self) -> list[State]:
        return [self._frontier.state]
