"""Deciding what to hand out now, and waking the engine when that changes."""

from __future__ import annotations

import logging
from time import monotonic, time

from scrapy import Request
from scrapy.utils.asyncio import CallLaterResult, call_later

from scrapy_strategies import _engine
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.lease import Lease
from scrapy_strategies.lifecycle.pacing import Pacer
from scrapy_strategies.lifecycle.pauses import Pauses
from scrapy_strategies.lifecycle.repeats import Repeats
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import StartReader
from scrapy_strategies.lifecycle.tracking import Tracker

logger = logging.getLogger(__name__)

WORK_SECONDS = 0.01
# A callback may be waiting for a request that is itself waiting for that callback. After this
# long the order gives way, and from then on sooner.
PATIENCE_SECONDS, SHORT_PATIENCE_SECONDS = 20.0, 1.0
BARRIER_NOTICE_SECONDS = 15.0
_DEQUEUED = {medium: f"scheduler/dequeued/{medium}" for medium in ("memory", "disk", "redis")}


class Dispatcher:
    def __init__(self, job: Job, repeats: Repeats) -> None:
        self._job = job
        self._crawler = crawler = job.plan.crawler
        self._count = _engine.counter(crawler)
        self._exact = crawler.settings.getint("CONCURRENT_REQUESTS") == 1
        self._has_barrier = job.home.frontier.strategy.barrier
        self.pauses = Pauses(self.wake)
        self.starts = StartReader(job.waiting_starts)
        self._pacer = Pacer(crawler.engine.downloader, self._release)
        self._gate = None if self._exact else self._pacer.can_start
        self.tracker = Tracker(crawler, repeats, self._pacer, self.pauses, self._after_links)
        self._timer: CallLaterResult | None = None
        self._work_timer: CallLaterResult | None = None
        self._patience = PATIENCE_SECONDS
        self._stuck_since: float | None = None
        self._given_up_on: set[Lease] = set()
        self._barred_since: float | None = None
        self._barred_seconds = 0.0

    def wake(self) -> None:
        _engine.wake(self._crawler)

    def close(self) -> None:
        self.pauses.close()
        self._pacer.close()
        for timer in (self._timer, self._work_timer):
            if timer:
                timer.cancel()

    def next_request(self) -> Request | None:
        while True:
            shard, ticket = self._choose()
            if not ticket:
                return None
            visit = shard.frontier.lease(ticket)
            medium = shard.medium(ticket)
            request = shard.take(ticket)
            if request is None:
                shard.frontier.end_lease(visit)
                continue
            countdown = _engine.delay_deadline(request)
            if countdown is None or (wait := min(countdown[0], countdown[1] - time())) <= 0:
                break
            shard.put_back(visit, request)
            self.pauses.pause(shard.frontier, ticket, wait)
        if request in self.tracker.leases:
            request = request.copy()  # the engine cannot have one object in progress twice
        meta = request.meta
        if type(depth := meta.get("depth")) is int and depth > visit.depth > 0:
            meta["depth"] = visit.depth
        visit.url = request.url
        self.tracker.begin(request, Lease(shard, visit, request))
        self.starts.resume(idle=False)
        self._count(_DEQUEUED[medium])
        self._count("scheduler/dequeued")
        return request

    def _choose(self) -> tuple[Shard, int]:
        job = self._job
        for shard in job.shards:
            if shard.urgent:
                return shard, shard.urgent.popleft()
        flowing = (self._exact or self._has_barrier) and self.starts.is_flowing()
        if self._exact and (
            flowing or self._work_timer or not self.tracker.unexpanded <= self._given_up_on
        ):
            self._held(flowing)
            return job.home, 0
        if self._has_barrier:
            for shard in job.shards:
                shard.frontier.lanes.expects_starts = flowing
        shard, ticket = job.peek(self._gate)
        if ticket:
            self._stuck_since = None
            if self._barred_since is not None:
                self._end_barred(self._barred_since)
        elif any(each.frontier.interrupted for each in job.shards):
            self.wake()
        elif self._has_barrier and any(each.frontier.lanes.barred for each in job.shards):
            self._barred_since = self._barred_since or monotonic()
            self._held(flowing)
        else:
            busy = self.tracker.leases or self._pacer.timers or job.works_elsewhere()
            self.starts.resume(idle=not busy)
        return shard, ticket

    def _held(self, flowing: bool) -> None:
        """The order holds requests back. See to it that this ends."""
        if flowing:
            self._wake_in(0.05)
        elif self._crawler.engine.downloader.active or self._pacer.timers or not self._job_waits():
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = monotonic()
            self._wake_in(SHORT_PATIENCE_SECONDS)
        elif monotonic() - self._stuck_since < self._patience:
            self._wake_in(SHORT_PATIENCE_SECONDS)
        else:
            self._give_way()

    def _job_waits(self) -> bool:
        return bool(self.tracker.unexpanded) and self._job.has_pending_requests()

    def _give_way(self) -> None:
        if self._patience == PATIENCE_SECONDS:
            logger.warning(
                "A callback has held up the crawl for %g s. In case it is waiting for a scheduled "
                "request, the crawl goes on without it, and the order is no longer exact.",
                self._patience,
            )
        self._patience, self._stuck_since = SHORT_PATIENCE_SECONDS, None
        self._given_up_on = set(self.tracker.unexpanded)
        for lease in self._given_up_on:
            lease.shard.frontier.lanes.let_go(lease.visit.ticket)
        self.wake()

    def _end_barred(self, since: float) -> None:
        before = self._barred_seconds
        self._barred_seconds += monotonic() - since
        self._barred_since = None
        if before < BARRIER_NOTICE_SECONDS <= self._barred_seconds:
            logger.info(
                "Free download slots have waited %d s for a level to end. "
                "STRATEGY_BFS_STRICT = False lets them run ahead.",
                self._barred_seconds,
            )

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = call_later(seconds, self.wake)

    def _release(self, slot: str) -> None:
        for shard in self._job.shards:
            shard.frontier.lanes.release(slot)
        self.wake()

    def _after_links(self, lease: Lease) -> None:
        self._stuck_since = None
        if lease.shard.frontier.busy and self._work_timer is None:
            self._work()
        target = self._job.plan.options.stop_at_coverage
        if target and self.starts.finished and (self._job.coverage() or 0) >= target:
            self._job.plan.stop("coverage_reached")
        self.wake()

    def _work(self) -> None:
        self._work_timer = None
        deadline = monotonic() + WORK_SECONDS
        for shard in self._job.shards:
            while shard.frontier.busy:
                if monotonic() > deadline:
                    self._work_timer = call_later(0, self._work)
                    return
                shard.frontier.work()
        self.wake()
