"""What a troubled host needs of the crawl: its waiting pages, a timer, and the log."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from time import monotonic

import numpy as np
from numpy.typing import NDArray
from scrapy.utils.asyncio import CallLaterResult, call_later

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.graph.graph import FAILED
from scrapy_strategies.graph.state import view
from scrapy_strategies.hosts.failure import FailedDownload
from scrapy_strategies.hosts.host import Host
from scrapy_strategies.hosts.slots import Slots
from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.plan import Plan

logger = logging.getLogger(__name__)

_FAILURES_KEPT, _MOST_CANDIDATES = 64, 2000
# A timer is never set for longer, so that the end of the crawl or of the budget is noticed.
_LONGEST_TIMER_SECONDS = 1.0


class TroubledSlot:
    """The ``Surroundings`` of a ``Host``. Call ``update`` after anything that changes the host."""

    def __init__(
        self,
        name: str,
        plan: Plan,
        job: Job,
        slots: Slots,
        served: Counter[str],
        changed: Callable[[TroubledSlot], None],
    ) -> None:
        self.name, self._served = name, served
        self._plan, self._job, self._slots, self._changed = plan, job, slots, changed
        self.host = Host(self, plan.options.host_patience)
        #: It gets no more requests in this run; or its pages are failing after all the patience.
        self.is_unavailable = self.has_run_out = False
        self._failed: deque[tuple[Frontier, int]] = deque(maxlen=_FAILURES_KEPT)
        self._timer: CallLaterResult | None = None

    def note_failure(self, fetch: Fetch) -> None:
        self._failed.append((fetch.shard.frontier, fetch.visit.page))

    def update(self) -> None:
        if self._timer:
            self._timer.cancel()
        now = monotonic()
        seconds = max(self.host.due(now) - now, 0.002)
        self._timer = None
        if seconds < math.inf:
            self._timer = call_later(min(seconds, _LONGEST_TIMER_SECONDS), self._review)
        self._changed(self)

    def close(self) -> None:
        if self._served[self.name]:
            self._failed[-1][0].state.values.get("fruitless_runs", {}).pop(self.name, None)
        if self._timer:
            self._timer.cancel()
        self._show_as_held(None)

    def _review(self) -> None:
        self._timer, budget = None, self._plan.options.budget
        try:
            if self._plan.ending.is_closing or (budget and self._job.downloads() >= budget):
                self.host.settle_all()
            else:
                self.host.review(monotonic())
        except Exception as error:
            self._plan.ending.crash(error)
        self.update()

    def is_busy(self) -> bool:
        return self._slots.is_busy(self.name)

    def has_waiting_pages(self) -> bool:
        frontier, page = self._failed[-1]
        return bool(frontier.graph.waiting[frontier.graph.site[page]])

    def has_answered(self) -> bool:
        return any(shard.frontier.tickets.has_answered(self.name) for shard in self._job.shards)

    def choose_probe(self) -> bool:
        """Pages that are broken tend to be found together, so take the farthest from them."""
        if self._job.is_logging_in:  # the other pages wait for the login
            return False
        best = max(self._candidates(), key=lambda each: each[0], default=None)
        if best is not None:
            best[1].hasten(best[2])
        return best is not None and best[0] > 0

    def _candidates(self) -> Iterator[tuple[float, Frontier, int]]:
        """Yield each shard's best ticket, with a score that is above 0 unless it has failed."""
        for frontier in (shard.frontier for shard in self._job.shards):
            tickets = frontier.queued()
            number = frontier.tickets.slots.get(self.name, -1)
            tickets = tickets[view(frontier.tickets.slot)[tickets] == number]
            tickets = tickets[:: len(tickets) // _MOST_CANDIDATES + 1]
            if len(tickets):
                scores = self._distances(frontier, view(frontier.tickets.page)[tickets])
                yield float(scores.max()), frontier, int(tickets[scores.argmax()])

    def _distances(self, frontier: Frontier, pages: NDArray[np.uint32]) -> NDArray[np.float64]:
        graph, size = frontier.graph, len(frontier.graph)
        failed = np.array([page for each, page in self._failed if each is frontier], int)
        scores: NDArray[np.float64] = (
            np.abs(pages[:, None] - failed).min(axis=1, initial=size) * 1.0
        )
        if "kind" in graph.pages.named:
            kinds = view(graph.kinds.of_page)
            scores += size * ~np.isin(kinds[pages], kinds[failed])
        scores[view(graph.flags)[pages] & FAILED > 0] = 0.5
        for age, page in enumerate(failed.tolist(), 1):  # the one that failed longest ago is best
            scores[pages == page] = -age
        return scores

    def went_away(self, cause: str) -> None:
        self._show_as_held(cause)
        self._plan.crawler.stats.inc_value("strategy/hosts_held")
        logger.warning(
            "Holding %s for up to %g s (%s). Other hosts carry on.",
            self.name,
            self._plan.options.host_patience,
            cause,
        )

    def came_back(self, seconds: float) -> None:
        self._show_as_held(None)
        logger.info("%s is back after %.0f s.", self.name, seconds)

    def gave_up(self, last: FailedDownload, seconds: float, *, is_told_to: bool) -> None:
        self._show_as_held(None)
        is_saved = self._job.is_saved
        # If all its pages have been tried, they may be what is broken, and must be able to fail.
        has_untried = any(score > 0 for score, *_ in self._candidates())
        self.has_run_out = is_saved
        is_stuck = self._count_fruitless_run() > (last.may_pass and last.status != 500)
        self.is_unavailable = is_saved and (is_told_to or (has_untried and not is_stuck))
        logger.warning(
            "Giving up on %s after %.0f s (%s%s). %s STRATEGY_HOST_PATIENCE sets how long to wait.",
            self.name,
            seconds,
            last.name,
            ", with a longer Retry-After than the patience" * is_told_to,
            "Its pages stay in the job for the next run."
            if self.is_unavailable
            else "Its pages are now tried as under Scrapy.",
        )

    def _count_fruitless_run(self) -> int:
        """Return how many runs in a row have given up on the host without getting a page.

        What looks like an outage each time may be a broken section, with good pages behind it.
        """
        runs: dict[str, int] = self._failed[-1][0].state.values.setdefault("fruitless_runs", {})
        runs[self.name] = 0 if self._served[self.name] else runs.get(self.name, 0) + 1
        return runs[self.name]

    def _show_as_held(self, cause: str | None) -> None:
        """``status`` reads this."""
        for shard in self._job.shards:
            shard.frontier.state.values.get("held", {}).pop(self.name, None)
        if cause:
            self._failed[-1][0].state.values.setdefault("held", {})[self.name] = cause
