"""Deciding what to hand out now, and waking the engine when that changes."""

import logging
from collections.abc import Callable
from functools import partial
from time import time
from types import MethodType

from scrapy import Request
from scrapy.utils.asyncio import CallLaterResult, call_later

from scrapy_strategies.compat.downloader import delay_deadline, downloads_of
from scrapy_strategies.compat.engine import wake
from scrapy_strategies.compat.stats import counter
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.lifecycle.budget import Budget
from scrapy_strategies.lifecycle.exactness import SHORT_PATIENCE_SECONDS, Exactness
from scrapy_strategies.lifecycle.features import Hosts, Round
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.finish import Finisher
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.logins import Logins
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.refreshing import Refresher
from scrapy_strategies.lifecycle.retries import Delays
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import StartReader
from scrapy_strategies.requests.values import recent_equals

logger = logging.getLogger(__name__)

_DEQUEUED = {medium: f"scheduler/dequeued/{medium}" for medium in ("memory", "disk", "redis")}


class Dispatcher:
    """The middle step of the lifecycle: it gives the engine the best request that can start now.

    Scrapy asks again only after a download or 5 s, so whatever ends a wait wakes the engine.
    """

    def __init__(
        self,
        plan: Plan,
        job: Job,
        fetches: Fetches,
        hosts: Hosts,
        schedule: Callable[[Request, Request], None],
        round_: Round | None,
    ) -> None:
        self._round = round_
        self._plan = plan
        self._job = job
        self._count = counter(plan.crawler)
        self._wake = partial(wake, plan.crawler)
        self._downloads = downloads_of(plan.crawler)
        self._budget = Budget(plan, job, fetches) if job.is_saved or plan.options.budget else None
        self.fetches, self._hosts = fetches, hosts
        self._is_exact = self._downloads.concurrency == 1
        self._has_barrier = job.home.frontier.strategy.barrier
        self._refresher = Refresher(job, plan.ending, self._wake)
        self._exactness = Exactness()
        self._was_holding = False
        self._lasting = recent_equals()
        self._given_up_on: set[Fetch] = set()
        self._timer: CallLaterResult | None = None
        self.delays = Delays(self._wake)
        self.starts = StartReader(job.waiting_starts, plan.backlog)
        self._best_download = partial(hosts.best_ticket, self.starts)
        self.logins = Logins(plan, job, self.starts, fetches) if job.is_saved else None
        self.finisher = Finisher(
            plan,
            self.fetches,
            hosts,
            self._budget,
            schedule,
            self._on_progress,
            is_saved=job.is_saved,
            round_=round_,
        )

    def close(self) -> None:
        self.delays.close()
        self._hosts.close()
        if self._timer:
            self._timer.cancel()
        self._refresher.close()
        self.finisher.failures.log(shard.frontier for shard in self._job.shards)

    def is_full(self) -> bool:
        """Whether the downloader would be full if it were given every waiting request."""
        return self._would_fill(self._waiting())

    def is_empty(self) -> bool:
        """Whether Scrapy's scheduler, which hands paused requests out, would have run dry."""
        if self._hosts.is_holding and not self._downloads.active():
            return True  # start() may have requests for other hosts
        waiting = self._waiting()
        return waiting <= len(self.delays) and not self._would_fill(waiting)

    def next_request(self) -> Request | None:
        while True:
            shard, ticket = self._choose()
            if not ticket:
                return None
            visit = shard.frontier.dispatch(ticket)
            request = self._take(shard, visit)
            if request is not None:
                break
        if request in self.fetches:
            request = request.copy()  # the engine cannot have one object in progress twice
        depth = request.meta.get("depth")
        if type(depth) is int and depth > visit.depth > 0:
            request.meta["depth"] = visit.depth
        if type(request.callback) is MethodType and request.callback.__self__ is self._plan.spider:
            # Scrapy checks a callback's source, and remembers that only while the object lives.
            request.callback = self._lasting(request.callback)
        visit.url = request.url
        fetch = Fetch(shard, visit, request)
        self.fetches.begin(request, fetch)
        if self._round:
            self._round.handed_out(fetch, request)
        if not fetch.uses_saved_response:
            self._hosts.handed_out(fetch, request)
            if self._budget:
                self._budget.handed_out(fetch)
        if self.logins:
            self.logins.handed_out(fetch)
        self.starts.resume(idle=False)
        self._count(_DEQUEUED[shard.requests.medium(ticket)])
        self._count("scheduler/dequeued")
        return request

    def _would_fill(self, waiting: int) -> bool:
        return 0 < self._downloads.concurrency <= self._downloads.active() + waiting

    def _waiting(self) -> int:
        here = self._job.frontiers.waiting - self._job.frontiers.going_last
        return max(here, self._job.waiting_starts() if here or self._job.works_elsewhere() else 0)

    def _has_requests_left(self) -> bool:
        return self._job.frontiers.waiting > 0 or self._job.works_elsewhere()

    def _take(self, shard: Shard, visit: Visit) -> Request | None:
        """Return a visit's request, unless it cannot be read or has a delay to sit out."""
        try:
            request = shard.requests.take(visit.ticket)
        except Exception as error:
            logger.error("A saved request cannot be read, and stays saved: %r", error)
            self._count("strategy/unreadable")
            self._plan.ending.fail_at_end("requests_unreadable")
            shard.frontier.abandon(visit)
            shard.skip(visit.ticket)
            return None
        countdown = delay_deadline(request)
        wait = min(countdown[0], countdown[1] - time()) if countdown else 0
        if wait <= 0:
            return request
        shard.put_back(visit, request)
        self.delays.add(shard.frontier, visit.ticket, wait)
        return None

    def _choose(self) -> tuple[Shard, int]:
        """Return the ticket that goes next and its shard, or the ticket 0."""
        job = self._job
        may_download = self._budget is None or self._is_within_budget(self._budget)
        if may_download and (urgent := job.urgent_shard()):
            slot = urgent.frontier.slot_of(urgent.urgent[0])
            if not job.is_logging_in or self._hosts.is_serving(slot):
                return urgent, urgent.urgent.popleft()
        if not (may_download or self._round):
            return job.home, 0
        if self.logins and self.logins.is_running():
            self._wake_in(0.05)
            return job.home, 0
        more_starts = (self._is_exact or self._has_barrier) and self.starts.is_flowing()
        if self._is_exact and (
            more_starts
            or self._refresher.is_running
            or not self.fetches.undecided <= self._given_up_on
        ):
            self._wait_for_order(more_starts)
            return job.home, 0
        is_holding = self._hosts.is_holding
        if self._has_barrier or is_holding or self._was_holding:
            self._was_holding = is_holding
            job.frontiers.set_conditions(expects_starts=more_starts, may_overtake=is_holding)
        if self._round:
            best = self._best_download if may_download else None
            shard, ticket = self._round.choose(best, self.starts)
        else:
            shard, ticket = self._best_download()
        if ticket:
            self._exactness.dispatched()
        elif job.frontiers.peek_again:
            self._wake()
        elif self._has_barrier and job.frontiers.is_barred:
            self._exactness.barred()
            self._wait_for_order(more_starts)
        elif self.fetches or self._hosts.is_delaying or job.works_elsewhere():
            self.starts.resume(idle=False)
        else:
            self._on_idle()
        return shard, ticket

    def _is_within_budget(self, budget: Budget) -> bool:
        """Also end the crawl once the budget is spent."""
        if budget.allows_request():
            return True
        is_over = budget.is_spent and not self.fetches and self._has_requests_left()
        if is_over and not (self._round and self._round.has_answers_left(self.starts)):
            self._plan.ending.stop("budget_reached")
        return False

    def _on_idle(self) -> None:
        self.starts.resume(idle=True)
        is_over = self.starts.finished and not self._waiting()
        if is_over and self._job.frontiers.release_last():
            self._refresher.start()  # it wakes the engine when it is done

    def _wait_for_order(self, more_starts: bool) -> None:
        """The order holds requests back. See to it that this ends."""
        if more_starts:
            self._wake_in(0.05)
        elif (
            self._downloads.active()
            or self._hosts.is_delaying
            or not (self.fetches.undecided and self._job.has_pending_requests())
        ):
            self._exactness.moving()
        elif self._exactness.stuck():
            self._given_up_on = set(self.fetches.undecided)
            for fetch in self._given_up_on:
                fetch.shard.frontier.stop_waiting_for(fetch.visit)
            self._wake()
        else:
            self._wake_in(SHORT_PATIENCE_SECONDS)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = call_later(seconds, self._wake)

    def _on_progress(self, fetch: Fetch) -> None:
        self._exactness.moving()
        if fetch.shard.frontier.is_refreshing and fetch not in self.fetches.undecided:
            self._refresher.start()
        target = self._plan.options.stop_at_coverage
        if target and self.starts.finished and (self._job.coverage() or 0) >= target:
            self._plan.ending.stop("coverage_reached")
        if self._is_exact or self._has_barrier:  # no other order waits for a page's links
            self._wake()
