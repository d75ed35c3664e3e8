"""A crawl's waiting requests, and where they are kept."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter
from scrapy.utils.defer import deferred_from_coro

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.graph.state import State
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import StartReader
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy


@dataclass(frozen=True)
class Plan:
    """What every kind of job is made from."""

    crawler: Crawler
    spider: Spider
    strategy: type[Strategy]
    options: Options
    prior: Mapping[str, float]

    def frontier(self, state: State | None = None) -> Frontier:
        return Frontier(self.strategy, self.options, state, self.prior)

    def stop(self, reason: str, *, error: bool = False) -> None:
        deferred_from_coro(self.crawler.engine.close_spider_async(reason=reason, error=error))


class Job:
    """A job in memory. Saved and shared jobs extend it."""

    #: For the log: how waiting requests are kept.
    keeping = "packed in memory, except those that hold a mutable object or a lambda"

    def __init__(self, plan: Plan, home: Shard) -> None:
        self.plan = plan
        #: The shard that takes the requests that no page links to.
        self.home = home
        self.shards = [home]

    def begin(self, dupefilter: BaseDupeFilter | None) -> None:
        """Nothing else has refused the crawl. *dupefilter* is the user's own, if any."""

    def abandon(self) -> None:
        """The crawl has been refused."""

    def open(self, starts: StartReader) -> None:
        """The crawl begins."""

    async def close(self, reason: str) -> None:
        """No request is in progress any more."""

    def peek(self, gate: Gate | None) -> tuple[Shard, int]:
        """Return the best ticket that can start now, or 0."""
        return self.home, self.home.peek(gate)

    def has_pending_requests(self) -> bool:
        return self.home.frontier.waiting > 0

    def waiting_starts(self) -> int:
        return self.home.frontier.waiting_starts

    def works_elsewhere(self) -> bool:
        """Whether requests may be in progress in another process."""
        return False

    def coverage(self) -> float | None:
        frontier = self.home.frontier
        if frontier.scoring.seeded is None:
            return None
        if frontier.graph.counts["fetched"] and frontier.is_complete():
            return 1.0
        return frontier.scoring.seeded.coverage()

    def states(self) -> list[State]:
        """Return every shard's state with all its logs, for an export. May block."""
        return [self.home.frontier.state]
