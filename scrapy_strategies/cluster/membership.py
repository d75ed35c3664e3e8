"""Which shards a worker takes and gives up."""

import logging
from time import monotonic

from scrapy_strategies.cluster.job import SharedJob
from scrapy_strategies.cluster.overview import Overview

logger = logging.getLogger(__name__)

# An imbalance must last this long before a shard moves, since shards run dry all the time.
IMBALANCE_SECONDS = 0.3
# After an outage every lease may have run out. Others get this long to renew theirs.
RECOVERY_SECONDS = 2.0
IDLE_NOTICE_SECONDS = 3.0


def balance(overview: Overview, me: str) -> tuple[list[str], int]:
    """Return the free shards that *me* should take, and how many of its own to give up.

    Every worker works out the same answer. Only shards with work count,
    so that a crawl of three sites keeps three workers busy.
    """
    load = {worker: 0 for worker, state in sorted(overview.workers.items()) if state != "leaving"}
    if me not in load:
        return [], 0
    free = []
    for shard in sorted(overview.busy_shards()):
        owner = overview.owners.get(shard)
        if owner in load:
            load[owner] += 1
        elif owner not in overview.workers:
            free.append(shard)
    take, give = [], 0
    for shard in free:
        load[lightest := min(load, key=load.__getitem__)] += 1
        if lightest == me:
            take.append(shard)
    while True:
        lightest, heaviest = min(load, key=load.__getitem__), max(load, key=load.__getitem__)
        if load[heaviest] - load[lightest] < 2:
            return take, give
        load[heaviest] -= 1
        load[lightest] += 1
        give += heaviest == me


class Membership:
    """Moves shards towards the even spread that ``balance`` works out."""

    def __init__(self, job: SharedJob, worker: str, shard_by: str) -> None:
        self._job = job
        self._worker = worker
        self._may_take_at = self._balanced_at = 0.0
        self._needed_at = monotonic()
        self._tells_of_sharding = shard_by == "site"

    def moves(self) -> tuple[list[str], list[str]]:
        """Return the shards to take, and those to give up now."""
        job, now = self._job, monotonic()
        take, surplus = balance(job.overview, self._worker)
        if not surplus or not self._balanced_at:
            self._balanced_at = now
        if now - self._balanced_at < IMBALANCE_SECONDS:
            surplus = 0
        busy = [each for each in job.held.values() if each.frontier.unfinished]
        self._watch_idleness(bool(busy or take), now)
        # A shard with requests that cannot travel stays, or their pages would be fetched again.
        movable = [each for each in busy if not (each.is_private or each.saved.requests.unsaved)]
        movable.sort(key=lambda each: (not each.is_draining, each.frontier.in_progress))
        for each in job.held.values():
            each.is_draining = each in movable[:surplus]
        give = [each.name for each in movable[:surplus] if not each.frontier.in_progress]
        return take if now >= self._may_take_at else [], give

    def lease_ran_out(self) -> None:
        self._may_take_at = monotonic() + RECOVERY_SECONDS

    def _watch_idleness(self, is_needed: bool, now: float) -> None:
        overview = self._job.overview
        busy = overview.busy_shards()
        owners = {overview.owners.get(shard) for shard in busy}
        if is_needed or not busy or not owners <= overview.workers.keys() - {self._worker}:
            self._needed_at = now
        elif self._tells_of_sharding and now - self._needed_at > IDLE_NOTICE_SECONDS:
            self._tells_of_sharding = False
            logger.info(
                "This worker is idle: a site has one worker at a time, and every site with work "
                'has one. A new job with STRATEGY_SHARD_BY = "url" spreads a site over all workers.'
            )
