"""Recrawl rounds: which known pages wait for a revisit, and in what order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.frontier.history import (
    AGAIN,
    CARRIES_DATA,
    CONFIRMED,
    FRESH,
    GONE,
    HAS_LASTMOD,
    HAS_RUN,
    IS_SITEMAP,
    NEEDS_LINK,
    RELINKED,
    WAS_RELINKED,
    History,
)
from scrapy_strategies.frontier.opening import Opening
from scrapy_strategies.frontier.ordering import Ordering
from scrapy_strategies.frontier.page_tickets import PageTickets
from scrapy_strategies.frontier.tickets import (
    COUNTED,
    EXPANDED,
    FIRST,
    FOR_NEXT_RUN,
    OPEN,
    RESTING,
    REVISIT,
    SCORED,
    Tickets,
)
from scrapy_strategies.graph.graph import FAILED, SEEN, Graph
from scrapy_strategies.graph.state import edit, view
from scrapy_strategies.options import Options

# Revisits are scored anew at these shares of the budget, to notice a change of the whole site.
RESCORE_AT = 0.05, 0.15, 0.4
#: From this share of the budget on, revisits go before new pages that it cannot cover anyway.
REVISITS_FROM = 0.8
#: Under a budget, a page that is gone but still linked is tried once in this many rounds.
GONE_ROUNDS = 4
# So many of the pages that a sitemap calls unchanged are revisited all the same.
CHECKED_SHARE, LEAST_CHECKED = 0.02, 8
#: A site whose lastmod has hidden a change is not believed for this many rounds.
DISTRUST_ROUNDS = 20
#: Revisits leave so much of the budget for the new links of each request in progress.
LEFT_FOR_LINKS = 4
_WAKE_AT_ONCE = 2000


class Rounds:
    """Each page keeps one ticket for good. It rests after a fetch, and wakes for a revisit.

    Most wake as a round begins. The others are the *reserve*, which waits for word from this
    round: from a sitemap, or from the link that brings a page's ``cb_kwargs`` up to date.
    """

    def __init__(
        self,
        graph: Graph,
        tickets: Tickets,
        by_page: PageTickets,
        ordering: Ordering,
        options: Options,
        wake: Callable[[int], None],
    ) -> None:
        self.history = History(graph)
        self._graph = graph
        self._tickets = tickets
        self._by_page = by_page
        self._ordering = ordering
        self._budget, self._depth_limit = options.budget, options.depth_limit
        self._wake = wake
        self._marks = self.history.marks
        #: Each page's lasting ticket, or 0.
        self.kept = graph.pages.column("kept_ticket", "I")
        #: Whether that request is good for one round only, and so always waits for a link.
        self.expires = graph.pages.column("request_expires", "B")
        self.opening = Opening(by_page, self._hasten)
        # The last round in which a lastmod of the site has moved, and has hidden a change.
        self._lastmod_moved = graph.site_columns.column("lastmod_moved", "H")
        self._lastmod_lied = graph.site_columns.column("lastmod_lied", "H")
        self._values: dict[str, Any] = graph.state.values.setdefault("round", {})
        self._rescored = self._spent = 0
        self._is_releasing = False

    @property
    def has_reserve(self) -> bool:
        return bool(self._values.get("has_reserve"))

    def begin(self, labels: Sequence[str]) -> None:
        """Begin the last of *labels*. The tickets must not be queued yet."""
        if not self.history.number:
            self._keep_open_tickets()
        if self._values.get("is_whole"):
            self._values["last_whole"] = self.history.number
        self._values["is_whole"] = not self._budget
        self.history.add_labels(labels)
        tickets, marks = self._tickets, edit(self._marks)
        # The first link to a page in this round is no repeat, and so can replace its request.
        edit(self._graph.flags)[:] &= ~np.uint8(SEEN)
        was_relinked = marks & RELINKED > 0
        marks &= ~np.uint16(RELINKED | WAS_RELINKED | CONFIRMED | AGAIN | HAS_RUN)
        marks[was_relinked] |= WAS_RELINKED
        flags, expired = edit(tickets.flags), view(self.kept)[view(self.expires) > 0]
        flags[expired] = flags[expired] & ~np.uint8(FOR_NEXT_RUN) | RESTING
        self._graph.counts.update(starts=0, downloads=0)
        pages = self._resting_pages()
        is_reserved = (
            marks[pages] & (HAS_LASTMOD if self._budget else HAS_LASTMOD | CARRIES_DATA) > 0
        )
        is_sitemap = marks[pages] & IS_SITEMAP > 0
        woken = pages[~is_reserved | is_sitemap]
        marks[woken] |= FRESH
        kept = view(self.kept)
        edit(tickets.flags)[kept[woken]] &= ~np.uint8(RESTING | COUNTED | EXPANDED)
        edit(tickets.tier)[kept[woken]] = REVISIT
        edit(tickets.tier)[kept[pages[is_sitemap]]] = FIRST
        edit(tickets.priority)[kept[pages[is_sitemap]]] = 0
        self._score_revisits()
        self._values.update(has_reserve=bool(is_reserved.any()), starts=0)

    def was_dropped(self, page: int) -> bool:
        """Whether a page that needs a link got none in a round without a budget."""
        needs_link = self._marks[page] & NEEDS_LINK or self.expires[page]
        is_left = self.history.last_visit[page] < self._values.get("last_whole", 0)
        return bool(needs_link and is_left and not self._graph.flags[page] & FAILED)

    def count_start(self) -> int:
        """Return how many start requests this round has had, with this one."""
        starts: int = self._values.get("starts", 0) + 1
        self._values["starts"] = starts
        return starts

    def keep(self, page: int, ticket: int) -> None:
        self.kept[page] = ticket

    def rested(self, page: int) -> None:
        """A page's lasting ticket has been fetched."""
        self._marks[page] |= HAS_RUN
        if self._marks[page] & AGAIN:
            self._marks[page] &= ~AGAIN
            self.promote(page, SCORED, 0)

    def promote(self, page: int, tier: int, priority: float, *, again: bool = False) -> None:
        """Fetch a known page as if it were new, or a start page; *again* if that is in progress."""
        ticket, tickets, queue = self.kept[page], self._tickets, self._ordering.queue
        if tier == FIRST and self.history.number > 1:
            self.opening.add(page)
        is_resting = tickets.flags[ticket] & RESTING
        if not is_resting and not self._by_page.is_waiting(ticket, page):
            self._marks[page] |= AGAIN * again
            return
        was_queued = queue.queued[ticket]
        if was_queued:
            queue.remove(ticket)
        tickets.tier[ticket], tickets.priority[ticket] = tier, priority
        if was_queued:
            queue.add(ticket)
        elif is_resting:
            self._wake_page(page)

    def linked(self, page: int) -> None:
        """A page is still linked in this round, so a revisit that waited for that is due."""
        marks, history = self._marks[page], self.history
        flags = self._tickets.flags[self.kept[page]]
        if flags & (RESTING | FOR_NEXT_RUN) != RESTING or marks & HAS_RUN:
            return
        is_left_alone = marks & GONE and self._budget and history.age(page) < GONE_ROUNDS
        if marks & IS_SITEMAP:
            self.promote(page, SCORED, 0)
        elif not (marks & CONFIRMED or is_left_alone):
            self._revisit(page, history.age(page))

    def lastmod_moved(self, page: int) -> None:
        self._lastmod_moved[self._graph.site[page]] = self.history.number

    def lastmod_lied(self, page: int) -> None:
        site = self._graph.site[page]
        if self._lastmod_lied[site] < self.history.number:
            self._lastmod_lied[site] = self.history.number
            self._values["has_reserve"] = True

    def follow_budget(self, spent: int) -> None:
        """Called as the job's downloads go up."""
        assert self._budget is not None
        self._spent, share = spent, spent / self._budget
        due = sum(share >= each for each in RESCORE_AT)
        if due > self._rescored and self.history.number > 1:
            self._rescored = due
            self._ordering.add_work(self._rescore())
        if due == len(RESCORE_AT):  # a round with a budget may never be idle
            self.release_reserve()
        queue = self._ordering.queue
        others = self._by_page.count - queue.revisits
        queue.prefers_revisits = share >= REVISITS_FROM and others > self._budget * (
            1 - REVISITS_FROM
        )

    def allows_revisit(self, in_progress: int) -> bool:
        return not self._budget or in_progress * LEFT_FOR_LINKS <= self._budget - self._spent

    def release_reserve(self) -> bool:
        """Start to wake the reserve, if there is one."""
        if self.has_reserve and not self._is_releasing:
            self._is_releasing = True
            self._ordering.add_work(self._release())
        return self.has_reserve

    def _hasten(self, page: int) -> None:
        if self.kept[page] and self._marks[page] & (RELINKED | HAS_RUN | GONE) == RELINKED:
            self.promote(page, SCORED, 0)

    def _keep_open_tickets(self) -> None:
        """In a job that began without rounds, a seen page's open ticket becomes its lasting one."""
        tickets = self._tickets.having(OPEN)
        pages = view(self._tickets.page)[tickets]
        is_seen = view(self._graph.flags)[pages] & SEEN > 0
        edit(self.kept)[pages[is_seen]] = tickets[is_seen]

    def _resting_pages(self) -> NDArray[np.intp]:
        """Return the pages that can be revisited without a link, and were not in this round."""
        flags = view(self._tickets.flags)[view(self.kept)]
        is_due = view(self._marks) & (GONE | NEEDS_LINK | HAS_RUN) == 0
        is_due &= view(self.expires) == 0
        if self._depth_limit:
            is_due &= view(self._tickets.depth)[view(self.kept)] <= self._depth_limit
        return np.flatnonzero((flags & (RESTING | FOR_NEXT_RUN) == RESTING) & is_due)

    def _release(self) -> Iterator[None]:
        pages = self._resting_pages()
        sites = view(self._graph.site)[pages]
        lied = view(self._lastmod_lied)[sites].astype(int)
        # A lastmod that has never moved says nothing.
        is_believed = (view(self._lastmod_moved)[sites] > 0) & (
            (lied == 0) | (self.history.number - lied >= DISTRUST_ROUNDS)
        )
        is_unchanged = is_believed & (view(self._marks)[pages] & CONFIRMED > 0)
        unchanged = pages[is_unchanged]
        # The longest unvisited are checked. The hash spreads equal ones over the site.
        order = np.lexsort(
            (unchanged * 2654435761 % 2**32, view(self.history.last_visit)[unchanged])
        )
        checked = unchanged[order[: max(LEAST_CHECKED, round(len(order) * CHECKED_SHARE))]]
        pages = np.concatenate([checked, pages[~is_unchanged]])
        scores = self._scores()[pages]
        scores[: len(checked)] += scores.max(initial=0)
        for start in range(0, len(pages), _WAKE_AT_ONCE):
            some = slice(start, start + _WAKE_AT_ONCE)
            for page, score in zip(pages[some].tolist(), scores[some].tolist(), strict=True):
                is_resting = self._tickets.flags[self.kept[page]] & RESTING
                if is_resting and not self._marks[page] & HAS_RUN:
                    self._revisit(page, score)
            self._ordering.queue_staged()
            yield
        self._values["has_reserve"] = self._is_releasing = False

    def _rescore(self) -> Iterator[None]:
        self._score_revisits()
        yield
        yield from self._ordering.queue.sort_revisits()

    def _score_revisits(self) -> None:
        """A revisit's ticket holds its score in place of a priority."""
        tickets = self._tickets
        revisits = np.flatnonzero(view(tickets.tier) == REVISIT)
        if len(revisits):
            edit(tickets.priority)[revisits] = self._scores()[view(tickets.page)[revisits]]

    def _scores(self) -> NDArray[np.float64]:
        return self.history.revisit_scores(view(self._tickets.depth)[view(self.kept)])

    def _revisit(self, page: int, score: float) -> None:
        ticket = self.kept[page]
        self._tickets.tier[ticket], self._tickets.priority[ticket] = REVISIT, score
        self._wake_page(page)

    def _wake_page(self, page: int) -> None:
        self._marks[page] |= FRESH
        self._tickets.flags[self.kept[page]] &= ~(COUNTED | EXPANDED)
        self._wake(self.kept[page])
