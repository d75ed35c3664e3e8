"""Waiting for a host that has stopped serving, while the other hosts carry on."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from scrapy import Request
from scrapy.utils.asyncio import CallLaterResult, call_later, sleep
from scrapy.utils.defer import deferred_from_coro

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.graph.graph import FAILED
from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.good_pages import GoodPages
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.symptoms import Symptom

logger = logging.getLogger(__name__)

#: This many different pages have to fail in a row.
PAGES_IN_A_ROW = 3
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 10.0
# If no waiting page goes out as the probe within this time, there is none.
_PROBE_WAIT_SECONDS = 0.25

_Page = tuple[Frontier, int]


@dataclass(eq=False)
class _Hold:
    """A slot that gets nothing but one probe at a time."""

    symptom: Symptom
    began: float
    #: The frontier that shows the hold to ``status``.
    frontier: Frontier
    #: What the host has asked for with Retry-After.
    not_before: float = 0.0
    probes: int = 0
    wants_probe: bool = False
    probe: Request | None = None
    timer: CallLaterResult | None = None
    #: The tickets of the pages that have failed meanwhile, which are paused.
    failed: list[tuple[Frontier, int]] = field(default_factory=list)


class Outages:
    """Holds a slot when its pages fail in a row, and probes it until it answers or time is up.

    A waiting page serves as the probe. So does, now and then, a page that has worked: if that
    one answers, the host is fine and the failing pages are to blame. Such *suspects* hold no
    host again, and use up their attempts as they would under Scrapy.
    """

    def __init__(self, plan: Plan, release: Callable[[str], None]) -> None:
        self._plan = plan
        self._patience = plan.options.host_patience
        self._release = release
        self._good_pages = GoodPages()
        self._in_a_row: dict[str, list[_Page]] = {}
        self._suspects: set[_Page] = set()
        self._given_up: set[str] = set()
        self.holds: dict[str, _Hold] = {}

    def can_start(self, slot: str) -> bool:
        return slot not in self.holds or self.holds[slot].wants_probe

    def handed_out(self, fetch: Fetch, request: Request) -> None:
        hold = self.holds.get(fetch.slot)
        if hold is not None and hold.wants_probe:
            self._set_timer(hold, None)
            hold.wants_probe, hold.probe = False, request

    async def obey_retry_after(self, slot: str) -> None:
        """Stop a request that was already in the downloader, or that is not scheduled."""
        while slot in self.holds and not self._plan.ending.is_closing:
            seconds = self.holds[slot].not_before - monotonic()
            if seconds <= 0:
                return
            await sleep(min(seconds, 0.1))

    def answered(self, slot: str, request: Request, fetch: Fetch | None, status: int) -> None:
        if fetch is not None and self._patience:
            self._good_pages.add(fetch, request, status)
        if self._in_a_row:
            self._in_a_row.pop(slot, None)
            self._given_up.discard(slot)
        hold = self.holds.get(slot)
        if hold is not None and hold.probe is request:
            logger.info("%s is back after %.0f s.", slot, monotonic() - hold.began)
            self._end(slot, hold)

    def failed(self, slot: str, request: Request, fetch: Fetch | None, symptom: Symptom) -> None:
        """Also decides whether the failure costs the page an attempt."""
        hold = self.holds.get(slot)
        if hold is None:
            if fetch is not None and self._patience and slot and slot not in self._given_up:
                self._judge(slot, fetch, symptom)
            return
        hold.not_before = max(hold.not_before, monotonic() + symptom.retry_after)
        if fetch is not None:
            fetch.keeps_attempt = True
            if hold.probe is request or not symptom.is_rate_limit:
                self._suspects.add(_page_of(fetch))
        if hold.probe is request:
            hold.probe = None
            if monotonic() - hold.began < self._patience:
                self._pause(slot, hold)
            else:
                self._give_up(slot, hold)

    def left_downloader(self, slot: str, request: Request) -> None:
        """A probe that came from a cache, or was ignored, has shown nothing."""
        hold = self.holds.get(slot)
        if hold is not None and hold.probe is request:
            self._open(slot, hold)

    def keep(self, slot: str, frontier: Frontier, ticket: int) -> None:
        """Unpause the ticket of a page that has kept its attempt, once the hold is over."""
        if slot in self.holds:
            self.holds[slot].failed.append((frontier, ticket))
        else:
            frontier.unpause(ticket)

    def close(self) -> None:
        for hold in self.holds.values():
            self._set_timer(hold, None)
            hold.frontier.state.values.pop("held", None)

    def _judge(self, slot: str, fetch: Fetch, symptom: Symptom) -> None:
        page, frontier = _page_of(fetch), fetch.shard.frontier
        is_suspect = page in self._suspects or fetch.shard.flags[fetch.visit.page] & FAILED
        is_told_to_wait = symptom.is_rate_limit and 0 < symptom.retry_after <= self._patience
        pages = self._in_a_row.setdefault(slot, [])
        # A retry is no new evidence, unless the failure cannot be its page's fault.
        if symptom.is_hosts or not (is_suspect or fetch.retries or page in pages):
            pages.append(page)
        is_outage = len(pages) >= PAGES_IN_A_ROW and self._good_pages.has_answered(fetch)
        if not (is_outage or is_told_to_wait):
            del pages[PAGES_IN_A_ROW:]
            return
        fetch.keeps_attempt = not is_suspect
        if not symptom.is_rate_limit:
            self._suspects.update(pages)
        hold = self.holds[slot] = _Hold(symptom, monotonic(), frontier)
        hold.not_before = hold.began + symptom.retry_after
        frontier.state.values.setdefault("held", {})[slot] = symptom.name
        self._plan.crawler.stats.inc_value("strategy/hosts_held")
        logger.warning(
            "Holding %s for up to %g s (%s). Other hosts carry on.",
            slot,
            self._patience,
            symptom.name,
        )
        self._pause(slot, hold)

    def _pause(self, slot: str, hold: _Hold) -> None:
        now, deadline = monotonic(), hold.began + self._patience
        pause = min(FIRST_PAUSE_SECONDS * 2 ** min(hold.probes, 30), LONGEST_PAUSE_SECONDS)
        self._set_timer(
            hold, call_later(max(min(pause, deadline - now), 0), self._probe, slot, hold)
        )

    def _probe(self, slot: str, hold: _Hold) -> None:
        hold.not_before = min(hold.not_before, hold.began + self._patience)
        if hold.not_before > monotonic():
            self._set_timer(
                hold, call_later(hold.not_before - monotonic(), self._probe, slot, hold)
            )
            return
        hold.probes += 1
        if hold.probes == 1 and hold.symptom.is_rate_limit:
            self._unpause_one(hold)  # or the same pages could meet the limit time after time
        if hold.probes != 2 or not self._probe_with_good_page(slot, hold):
            self._open(slot, hold)

    def _open(self, slot: str, hold: _Hold) -> None:
        hold.wants_probe, hold.probe = True, None
        self._set_timer(hold, call_later(_PROBE_WAIT_SECONDS, self._probe_otherwise, slot, hold))
        self._release(slot)

    def _probe_otherwise(self, slot: str, hold: _Hold) -> None:
        if not self._probe_with_good_page(slot, hold):
            self._unpause_one(hold)
            self._release(slot)

    def _probe_with_good_page(self, slot: str, hold: _Hold) -> bool:
        request = self._good_pages.request(slot)
        if request is not None:
            hold.wants_probe, hold.probe = False, request
            deferred_from_coro(self._download(slot, request))
        return request is not None

    async def _download(self, slot: str, request: Request) -> None:
        with suppress(Exception):  # ``answered`` or ``failed`` has seen what matters
            await self._plan.crawler.engine.download_async(request)
        if slot in self.holds and self.holds[slot].probe is request:
            self._good_pages.forget(slot)
            self._open(slot, self.holds[slot])

    @staticmethod
    def _unpause_one(hold: _Hold) -> None:
        if hold.failed:
            frontier, ticket = hold.failed.pop(0)
            frontier.unpause(ticket)

    def _give_up(self, slot: str, hold: _Hold) -> None:
        logger.warning(
            "Giving up on %s after %.0f s (%s). Its pages are now tried as under Scrapy. "
            "STRATEGY_HOST_PATIENCE sets how long to wait.",
            slot,
            monotonic() - hold.began,
            hold.symptom.name,
        )
        self._given_up.add(slot)
        self._end(slot, hold)

    def _end(self, slot: str, hold: _Hold) -> None:
        del self.holds[slot]
        hold.frontier.state.values["held"].pop(slot)
        self._set_timer(hold, None)
        for frontier, ticket in hold.failed:
            frontier.unpause(ticket)
        self._release(slot)

    @staticmethod
    def _set_timer(hold: _Hold, timer: CallLaterResult | None) -> None:
        if hold.timer:
            hold.timer.cancel()
        hold.timer = timer


def _page_of(fetch: Fetch) -> _Page:
    return fetch.shard.frontier, fetch.visit.page
