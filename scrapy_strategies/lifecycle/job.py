"""The shards that a process works on."""

import math
from collections.abc import Callable
from typing import Protocol

from scrapy_strategies.graph.state import State
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.strategies.flow import fetched_share


def allowance_step(budget: int, concurrency: int) -> int:
    """Return how many downloads to reserve at a time. After a kill, unused ones count as spent."""
    return max(concurrency or 16, budget // 200)


class Frontiers(Protocol):
    """The one ``Frontier`` of a plain crawl, or all those of a worker as if they were one."""

    @property
    def waiting(self) -> int: ...
    @property
    def waiting_unsaved(self) -> int: ...
    @property
    def going_last(self) -> int: ...
    @property
    def peek_again(self) -> bool: ...
    @property
    def is_barred(self) -> bool: ...
    @property
    def is_refreshing(self) -> bool: ...
    def release_slot(self, slot: str) -> None: ...
    def set_conditions(self, *, expects_starts: bool, may_overtake: bool) -> None: ...
    def release_last(self) -> bool: ...
    def work(self) -> bool: ...
    def finish_work(self) -> None: ...


class Job(Protocol):
    """What the lifecycle asks of a crawl, whether this process has all of it or a share."""

    #: The shard that takes the requests that no page links to.
    home: Shard
    shards: list[Shard]
    frontiers: Frontiers
    #: It is in JOBDIR or Redis.
    is_saved: bool
    #: It has run before, and no other process is working on it.
    is_resumed: bool
    #: Its saved requests wait for a login; see ``Logins``.
    is_logging_in: bool
    #: It had finished, so its start requests go out again, and must not meet its saved cookies.
    starts_again_with_cookies: bool
    #: To be called before the first request that is no part of a login.
    after_login: Callable[[], None] | None

    def peek(self, best_of: Callable[[Shard], int]) -> tuple[Shard, int]:
        """Return the best of the tickets that *best_of* finds in each shard, or 0."""

    def urgent_shard(self) -> Shard | None:
        """Return a shard that has a ticket which goes next whatever the order says."""

    def has_pending_requests(self) -> bool: ...

    def waiting_starts(self) -> int: ...

    def works_elsewhere(self) -> bool:
        """Whether requests may be waiting or in progress outside ``shards``."""

    def downloads(self) -> int:
        """Return how many downloads all runs and workers have made in this round."""

    def count_downloads(self, count: int) -> None: ...

    def may_download(self, budget: int) -> bool: ...

    def coverage(self) -> float | None: ...

    def states(self) -> list[State]:
        """Return every shard's state with all its logs, for an export. May block."""


class LocalJob:
    """A ``Job`` of one shard, in memory or in JOBDIR."""

    def __init__(
        self, shard: Shard, is_resumed: bool = False, read: Callable[[], State] | None = None
    ) -> None:
        """*read* returns the stored state, if an export needs more than is in memory."""
        self._read = read
        self.is_saved = shard.starts is not None
        self.is_resumed = self.is_logging_in = is_resumed
        self.starts_again_with_cookies = False
        self.after_login: Callable[[], None] | None = None
        #: How many downloads the store has allowed, and from when to call ``on_low`` for more.
        self.allowed = self.low_from = math.inf
        self.on_low: Callable[[], None] = lambda: None
        self.home = shard
        self.shards = [shard]
        self._frontier = shard.frontier
        self.frontiers: Frontiers = shard.frontier
        self._counts = counts = shard.frontier.graph.counts
        counts.setdefault("downloads", counts["fetched"])  # format 1 did not count them
        counts["downloads"] = max(counts["downloads"], counts.pop("allowed", 0))

    def peek(self, best_of: Callable[[Shard], int]) -> tuple[Shard, int]:
        return self.home, best_of(self.home)

    def urgent_shard(self) -> Shard | None:
        return self.home if self.home.urgent else None

    def has_pending_requests(self) -> bool:
        return self._frontier.waiting > 0

    def waiting_starts(self) -> int:
        return self._frontier.waiting_starts

    def works_elsewhere(self) -> bool:
        return False

    def downloads(self) -> int:
        return self._counts["downloads"]

    def count_downloads(self, count: int) -> None:
        self._counts["downloads"] += count

    def may_download(self, budget: int) -> bool:
        if self._counts["downloads"] >= self.low_from:
            self.on_low()
        return self._counts["downloads"] < min(budget, self.allowed)

    def coverage(self) -> float | None:
        frontier = self._frontier
        if frontier.seeded is None:
            return None
        if frontier.graph.counts["fetched"] and frontier.is_complete():
            return 1.0
        return fetched_share(*frontier.seeded_sums())

    def states(self) -> list[State]:
        return [self._read() if self._read else self._frontier.state]
