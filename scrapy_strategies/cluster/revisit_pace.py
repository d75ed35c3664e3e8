"""Keeping a recrawl's saved requests from overtaking those that are on their way to a shard."""

from __future__ import annotations

from collections import deque
from time import monotonic

from scrapy_strategies.frontier.rounds import LEFT_FOR_LINKS

#: A page's links have reached their shards this long after it was handed out, if it is quick.
TRAVEL_SECONDS = 0.4
#: Other requests wait no longer than this for the start pages, whose host may be away.
OPENING_SECONDS = 10.0


class RevisitPace:
    """One process leaves budget for the links of its requests in progress. Between workers, links
    also take time to travel, so the job's latest downloads count as in progress too.
    """

    def __init__(self, budget: int | None) -> None:
        self._budget = budget
        self._opens_at: float | None = None
        #: The times at which the job's downloads have changed, each with their number before.
        self._changes: deque[tuple[float, int]] = deque()
        self._spent: int | None = None

    def is_open(self, *, is_opening: bool) -> bool:
        """A round *is_opening* until every shard has begun it, and the start pages are out."""
        now = monotonic()
        if not is_opening:
            self._opens_at = now
        elif self._opens_at is None:
            self._opens_at = now + OPENING_SECONDS
        return now >= self._opens_at

    def allows_revisit(self, spent: int, in_progress: int) -> bool:
        if self._budget is None:
            return True
        now, changes = monotonic(), self._changes
        if self._spent is not None and self._spent != spent:
            changes.append((now, self._spent))
        self._spent = spent
        while changes and changes[0][0] < now - TRAVEL_SECONDS:
            changes.popleft()
        latest = spent - changes[0][1] if changes else 0
        return max(latest, in_progress) * LEFT_FOR_LINKS <= self._budget - spent
