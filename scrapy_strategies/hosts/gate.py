"""The lifecycle's ``Hosts``: a slot's host is serving, is not hogging, and has room."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from time import monotonic

from scrapy import Request, signals
from scrapy.http import Response
from scrapy.utils.asyncio import CallLaterResult, call_later
from twisted.python.failure import Failure

from scrapy_strategies.compat.closing import is_aborting
from scrapy_strategies.compat.downloader import Download, around_unscheduled, downloads_of
from scrapy_strategies.compat.engine import wake
from scrapy_strategies.compat.loop import sleep
from scrapy_strategies.frontier.tickets import UNSAVED
from scrapy_strategies.graph.kinds import url_shape
from scrapy_strategies.hosts.failure import FailedDownload, is_suspect, retry_after
from scrapy_strategies.hosts.slots import Slots
from scrapy_strategies.hosts.slow import SlowHosts
from scrapy_strategies.hosts.surroundings import TroubledSlot
from scrapy_strategies.hosts.unscheduled import UnscheduledDownloads
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import StartReader

HOST_UNAVAILABLE = "host_unavailable"
_LEFT_AT_ONCE = 1000


def _section(url: str, callback: object) -> object:
    return url_shape(url), getattr(callback, "__name__", None)


def _page(fetch: Fetch) -> tuple[int, int]:
    return id(fetch.shard), fetch.visit.page


class HostGate:
    """Only a slot that has had a failure has a ``Host``, so a healthy crawl pays little."""

    def __init__(self, plan: Plan, job: Job, fetches: Fetches) -> None:
        self._plan, self._job, self._fetches = plan, job, fetches
        self._patience = plan.options.host_patience
        self._downloads = downloads = downloads_of(plan.crawler)
        self._retries = plan.retries
        self._unscheduled = UnscheduledDownloads(plan, downloads.slot_of)
        self._slots = Slots(downloads, self._release)
        self._slow = SlowHosts(downloads.concurrency, self._release)
        self._troubled: dict[str, TroubledSlot] = {}
        self._with_alarm: set[str] = set()
        self._probes: set[Fetch] = set()
        #: For each slot with pages that wait or are on their way: what it has served last.
        self._last_served: dict[str, tuple[str, object]] = {}
        #: How many pages each slot has served in this run, and the pages lost to absent hosts.
        self._served = Counter[str]()
        self._unavailable: set[tuple[int, int]] = set()
        self._timer: CallLaterResult | None = None
        # With one request at a time, the best one waits in the downloader, to keep the order exact.
        gate = self.is_serving if downloads.concurrency == 1 else self._can_start
        self._best_of = methodcaller("peek", gate)
        downloads.around_transfer(self._transfer, plan.ending.crash)
        if self._patience:
            around_unscheduled(plan.crawler, self._unscheduled.download)
        plan.crawler.signals.connect(self._on_idle, signals.spider_idle)

    @property
    def is_holding(self) -> bool:
        return bool(self._with_alarm)

    @property
    def is_delaying(self) -> bool:
        return self._slots.timers > 0

    def best_ticket(self, starts: StartReader) -> tuple[Shard, int]:
        for _ in range(_LEFT_AT_ONCE):
            shard, ticket = self._job.peek(self._best_of)
            if ticket:
                if not (self._troubled and self._leaves_waiting(shard, ticket)):
                    return shard, ticket
            elif not self._slow.has_refused:
                return shard, 0
            elif not self._slow.lend(more_to_come=starts.is_flowing()):
                self._wake_in(0.25)
                return shard, 0
        self._wake_in(0)
        return shard, 0

    def handed_out(self, fetch: Fetch, request: Request) -> None:
        self._slots.handed_out(fetch.slot, request)
        self._slow.handed_out(fetch)
        troubled = self._troubled.get(fetch.slot)
        if troubled is not None:
            if troubled.host.handed_out(fetch.began):
                self._probes.add(fetch)
            troubled.update()

    def downloaded(
        self, fetch: Fetch, request: Request, result: object, hand_on: Callable[[object], None]
    ) -> None:
        slot, troubled = fetch.slot, self._troubled.get(fetch.slot)
        self._slots.downloaded(slot, request, result)
        self._slow.downloaded(fetch)
        self._downloads.infer_transfer(fetch, result)
        is_probe = fetch in self._probes
        self._probes.discard(fetch)
        failure = self._failure(fetch, request, result, hand_on)
        if failure is not None:
            if troubled is None:
                troubled = TroubledSlot(
                    slot, self._plan, self._job, self._slots, self._served, self._changed
                )
                self._troubled[slot] = troubled
            troubled.note_failure(fetch)
            fetch.is_being_judged = True
            if troubled.has_run_out and troubled.host.is_given_up:
                self._unavailable.add(_page(fetch))
            troubled.host.failed(failure, is_probe=is_probe)
        else:
            if fetch.status_received and not self._is_left_to_others(fetch, result):
                self._note_served(fetch, request, troubled)
            if troubled and is_probe:
                troubled.host.probe_was_lost()
            hand_on(result)
        if troubled:
            troubled.update()
        graph = fetch.shard.frontier.graph
        if not (self._slots.is_busy(slot) or graph.waiting[graph.site[fetch.visit.page]]):
            self._last_served.pop(slot, None)

    def close(self) -> None:
        self._slots.close()
        for troubled in self._troubled.values():
            troubled.close()
        if self._timer:
            self._timer.cancel()

    def is_serving(self, slot: str) -> bool:
        return slot not in self._troubled or self._troubled[slot].host.can_start(monotonic())

    def _can_start(self, slot: str) -> bool:
        troubled = self._troubled.get(slot)
        if troubled is not None:
            if troubled.is_unavailable:  # its tickets surface only to be left for the next run
                return True
            if not troubled.host.can_start(monotonic()):
                return False
        return self._slow.can_start(slot) and self._slots.can_start(slot)

    def _leaves_waiting(self, shard: Shard, ticket: int) -> bool:
        frontier = shard.frontier
        troubled = self._troubled.get(frontier.slot_of(ticket))
        if not (troubled and troubled.is_unavailable) or frontier.tickets.flags[ticket] & UNSAVED:
            return False
        frontier.pause(ticket)
        shard.leave_for_next_run(ticket)
        self._unavailable.add((id(shard), frontier.tickets.page[ticket]))
        return True

    def _note_served(self, fetch: Fetch, request: Request, troubled: TroubledSlot | None) -> None:
        if fetch.slot not in self._last_served:
            fetch.shard.frontier.tickets.note_answer(fetch.slot)
        self._served[fetch.slot] += 1
        self._last_served[fetch.slot] = request.url, request.callback
        if self._unscheduled.outages:
            self._unscheduled.served(fetch.slot, fetch.sent_at)
        if troubled:
            section = _section(request.url, request.callback)
            troubled.host.served(_page(fetch), section, fetch.sent_at, monotonic())

    @staticmethod
    def _is_left_to_others(fetch: Fetch, result: object) -> bool:
        """A middleware such as a proxy rotator has turned an error into something of its own."""
        return fetch.status_received >= 400 and not isinstance(result, Response)

    def _failure(
        self, fetch: Fetch, request: Request, result: object, hand_on: Callable[[object], None]
    ) -> FailedDownload | None:
        status = fetch.status_received
        if not (self._patience and fetch.was_sent and fetch.slot) or 0 < status < 400:
            return None
        if status == 401 or not self._retries.has_failed(request, result):
            return None  # waiting renews no login
        cause = result.value if isinstance(result, Failure) else None
        section = _section(request.url, request.callback)
        last_served = self._last_served.get(fetch.slot)
        return FailedDownload(
            _page(fetch),
            section,
            status,
            f"HTTP {status}" if status else fetch.error_name or type(cause).__name__,
            fetch.sent_at,
            monotonic(),
            fetch.retry_after,
            partial(self._settle, fetch, request, result, hand_on),
            is_first_attempt=not fetch.retries,
            is_last_attempt=not isinstance(result, Request),
            is_repeatable=self._retries.may_repeat(request, result),
            is_due=isinstance(result, Request) and self._retries.has_own_priority(result, fetch),
            is_suspect=is_suspect(fetch.shard.frontier.graph, fetch.visit.page),
            has_served_sibling=last_served is not None and _section(*last_served) == section,
        )

    def _settle(
        self,
        fetch: Fetch,
        request: Request,
        result: object,
        hand_on: Callable[[object], None],
        is_hosts_fault: bool,
        pause: float,
    ) -> None:
        if is_hosts_fault and not is_aborting(self._plan.crawler):
            result = self._retries.without_cost(request, result, fetch)
        if pause > self._patience and fetch.retry_after:
            # A bad page with an errback is not put off: the errback may yield the next requests.
            can_wait = fetch.shard.starts and (is_hosts_fault or not request.errback)
            pause = math.inf if can_wait else 0.0
            if pause:
                self._unavailable.add(_page(fetch))
        fetch.pause, fetch.is_being_judged = pause, False
        hand_on(result)

    async def _transfer(self, request: Request, download: Download) -> Response:
        """Sees each download before any middleware does; also an image's or an awaited one."""
        fetch = self._fetches.get(request)
        if self._with_alarm:
            await self._obey_retry_after(fetch.slot if fetch else self._downloads.slot_of(request))
        if fetch is None:
            return await self._unscheduled.transfer(request, download)
        fetch.was_sent, fetch.sent_at = True, monotonic()
        try:
            response = await download(request)
        except Exception as error:
            fetch.error_name = type(error).__name__
            raise
        finally:
            fetch.download_seconds = monotonic() - fetch.sent_at
        fetch.status_received = response.status
        if response.status >= 400:
            fetch.retry_after = retry_after(response)
        return response

    async def _obey_retry_after(self, slot: str) -> None:
        while slot in self._with_alarm and not self._plan.ending.is_closing:
            seconds = self._troubled[slot].host.not_before - monotonic()
            if seconds <= 0:
                return
            await sleep(min(seconds, 0.1))

    def _changed(self, troubled: TroubledSlot) -> None:
        was_holding = self.is_holding
        (self._with_alarm.add if troubled.host.alarm else self._with_alarm.discard)(troubled.name)
        if troubled.host.can_start(monotonic()) or was_holding != self.is_holding:
            self._release(troubled.name)

    def _release(self, slot: str) -> None:
        self._job.frontiers.release_slot(slot)
        wake(self._plan.crawler)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = call_later(seconds, wake, self._plan.crawler)

    def _on_idle(self) -> None:
        is_mostly_left = self._unavailable and len(self._unavailable) > self._served.total()
        if is_mostly_left and not self._plan.ending.failure:
            self._plan.ending.fail_if_closing(HOST_UNAVAILABLE)
