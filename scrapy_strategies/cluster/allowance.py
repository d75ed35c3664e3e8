"""A worker's part of ``STRATEGY_BUDGET``. Redis allows downloads before they are made."""

import math
from time import monotonic

from scrapy_strategies.cluster.overview import Overview
from scrapy_strategies.lifecycle.job import allowance_step

# Once the whole budget is given out, an allowance that lies unused for this long goes back.
_IDLE_SECONDS = 0.3


class Allowance:
    """What a killed worker was allowed stays spent, so no kill can take a job over its budget."""

    def __init__(self, budget: int, concurrency: int) -> None:
        self.budget = budget
        self._step = 2 * allowance_step(budget, concurrency)
        #: How many downloads this worker may make, counted from its last report.
        self.allowed = 0
        self._used_at = self._asks_again_at = 0.0

    def request(self, overview: Overview, reported: int, *, is_leaving: bool) -> tuple[int, int]:
        """Return how many it keeps after reporting some downloads, and how many it wants."""
        now = monotonic()
        if reported > 0 or not self.allowed:
            self._used_at = now
        self.allowed = max(self.allowed - reported, 0)
        left = self.budget - overview.downloads()
        is_all_given_out = left <= sum(overview.allowances().values())
        if is_leaving or (is_all_given_out and now - self._used_at > _IDLE_SECONDS):
            self.allowed, self._asks_again_at = 0, now + _IDLE_SECONDS / 2
        if now < self._asks_again_at:
            return 0, 0
        return self.allowed, min(self._step, math.ceil(left / max(len(overview.workers), 1)))
