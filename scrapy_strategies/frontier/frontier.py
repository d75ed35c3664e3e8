"""The frontier: the pages of a crawl, and the state of each request for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from scrapy_strategies.frontier.last_pages import LastPages
from scrapy_strategies.frontier.ordering import Ordering
from scrapy_strategies.frontier.page_tickets import PageTickets
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.frontier.scoring import Scoring, logs_needed
from scrapy_strategies.frontier.tickets import (
    COUNTED,
    EXPANDED,
    FIRST,
    OPEN,
    SCORED,
    START,
    TURN,
    UNSAVED,
    Tickets,
)
from scrapy_strategies.graph.graph import (
    FAILED,
    FETCHED,
    LOST,
    OFFSITE,
    REQUESTED,
    SEED,
    SEEN,
    Graph,
)
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.graph.state import State, view
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy

FIRST_STARTS = 100
_SET_ASIDE_AT_ONCE = 2000


class Frontier:
    """Decides which request is next, and is the only class that changes a page's state.

    It sees pages and requests as numbers, and so serves a live crawl, a resumed job, a worker's
    shard and a replay alike. A request's ticket goes through these calls:

        add_ticket -> (waiting) -> peek, dispatch -> (in progress) -> add_links, finish -> close
    """

    def __init__(
        self,
        strategy: type[Strategy],
        options: Options,
        state: State | None = None,
        prior: Mapping[str, float] | None = None,
    ) -> None:
        if state is None:
            state = State()
            state.kept = logs_needed(state, strategy, options)
        self.state = state
        self.graph = graph = Graph(state)
        self.scoring = Scoring(graph, strategy, options, prior or {})
        self.strategy, self.seeded = self.scoring.strategy, self.scoring.seeded
        self.tickets = Tickets(state, self.strategy.scores)
        self._by_page = PageTickets(graph, self.tickets)
        self._ordering = ordering = Ordering(graph, self.tickets, self._by_page, self.scoring)
        self._queue, self.guard = ordering.queue, ordering.guard
        self.reads_links, self.reads_outcomes = self.scoring.reads_links, ordering.reads_outcomes
        self._last = LastPages(state)
        self._budget = options.site_budget or 0
        self._spent = graph.site_columns.column("spent", "I")

        self.in_progress = 0
        #: How many tickets are open, apart from those that this run has skipped.
        self.unfinished = 0
        #: Tickets that ``peek`` has found to be over their site's budget, for the caller to skip.
        self.over_budget: list[int] = []
        self.over_budget_count = 0
        self._skipped = 0
        #: The last peek gave up before it had an answer.
        self.peek_again = False
        #: The pages of start requests that an earlier run had in memory only.
        self.lost_starts: list[int] = []
        self._resume()

    @property
    def waiting(self) -> int:
        return self._by_page.count

    @property
    def waiting_starts(self) -> int:
        return self._by_page.starts

    @property
    def waiting_unsaved(self) -> int:
        return self._by_page.unsaved

    @property
    def held_back(self) -> int:
        """How many of the waiting tickets go last; see ``put_last``."""
        return len(self._last)

    @property
    def is_barred(self) -> bool:
        """Whether the last peek found a ticket that the barrier holds back."""
        return self._queue.is_barred

    # Admitting

    def add_page(self, url: str, site: str, source: Visit | None, flags: int = 0) -> int:
        page = self.graph.add_page(url, site)
        if flags:
            self.graph.flags[page] = flags
        self.scoring.discovered(page, url, source)
        if source is not None:
            source.found.append((page, url))
        return page

    def mark_seen(self, page: int, offsite: bool = False) -> None:
        """From now on, a filtered request for *page* is a repeat."""
        flags = self.graph.flags
        flags[page] = flags[page] & ~LOST | (SEEN | OFFSITE if offsite else SEEN)

    def seed(self, page: int) -> None:
        """Make a page a start page."""
        if not self.graph.flags[page] & SEED:
            self.graph.flags[page] |= SEED
            self.scoring.started(page)
            self._ordering.move(page)

    def link(self, link: Link) -> None:
        """Show the strategy a queued request. Needed only if ``reads_links``."""
        self._ordering.linked(link)

    def end_arrivals(self) -> None:
        """The links of a message from another shard have all been shown."""
        self._ordering.end_arrivals()

    def add_ticket(
        self,
        page: int,
        slot: str,
        source: Visit | None,
        priority: float = 0,
        depth: int = 0,
        flags: int = 0,
        takes_turns: bool = False,
        paused: bool = False,
    ) -> int:
        """Add a waiting request. A *paused* one is not handed out until ``unpause``."""
        graph, strategy = self.graph, self.strategy
        if not graph.flags[page] & REQUESTED:
            graph.flags[page] |= REQUESTED
        elif not flags & COUNTED and not self._by_page.first[page]:
            self.scoring.requeued(page, source)
        tier = TURN if takes_turns and not strategy.barrier else SCORED
        if flags & START and not strategy.scores_start_pages:
            graph.counts["starts"] = starts = graph.counts.get("starts", 0) + 1
            tier = FIRST if starts <= FIRST_STARTS else TURN
        ticket = self.tickets.add(page, slot, priority, depth, tier, flags)
        self._by_page.add(ticket, page)
        self.unfinished += 1
        if not paused:
            self._last.tickets.get(page, self._ordering.staged).append(ticket)
        return ticket

    def unpause(self, ticket: int) -> None:
        self._ordering.staged.append(ticket)

    def discard(self, ticket: int) -> None:
        """A paused ticket is not wanted after all."""
        self._by_page.remove(ticket, self.tickets.page[ticket])

    # Dispatching

    def peek(self, gate: Gate | None = None) -> int:
        """Return the best ticket whose slot can start it now, or 0."""
        self._ordering.queue_staged()
        self.peek_again = False
        for _ in range(_SET_ASIDE_AT_ONCE):
            ticket = self._queue.peek(gate)
            if not ticket or not (
                (self._budget and self._set_aside(ticket)) or self._ordering.reconsiders(ticket)
            ):
                return ticket
        self.peek_again = True
        return 0

    def standing(self, ticket: int) -> tuple[int, float, int]:
        """Return a value that compares the tickets of different frontiers: smaller goes first."""
        return self._queue.standing(ticket)

    def slot_of(self, ticket: int) -> str:
        number: int = self.tickets.slot[ticket]
        return self.tickets.slots.names[number]

    def release_slot(self, slot: str) -> None:
        """A slot that the gate has refused can start a request again."""
        self._queue.release_slot(slot)

    def expect_starts(self, expected: bool) -> None:
        """While more start requests are expected, the barrier stays on level 0."""
        self._queue.expects_starts = expected

    def dispatch(self, ticket: int) -> Visit:
        """Hand out a ticket that ``peek`` returned, or a paused one."""
        tickets = self.tickets
        page = tickets.page[ticket]
        if self._queue.queued[ticket]:
            self._queue.take(ticket)
        self._by_page.remove(ticket, page)
        self.in_progress += 1
        if not tickets.flags[ticket] & COUNTED:
            tickets.flags[ticket] |= COUNTED
            self._spent[self.graph.site[page]] += 1
        visit = Visit(page, self.strategy.scores[page], tickets.depth[ticket], ticket=ticket)
        self._ordering.dispatched(visit)
        return visit

    def put_back(self, visit: Visit) -> None:
        """Turn a visit that has not begun back into a paused ticket."""
        self.abandon(visit)
        self._by_page.add(visit.ticket, visit.page)

    def stop_waiting_for(self, visit: Visit) -> None:
        """Let the barrier move on without this visit's links."""
        self._queue.release_hold(visit.ticket)

    def replace(self, visit: Visit, ticket: int) -> None:
        """*ticket* is a redirect or a retry, which goes on holding the barrier for *visit*."""
        self._queue.pass_hold(visit.ticket, ticket)

    def put_last(self, page: int) -> None:
        """In the next run, hold a page's requests back until ``release_last``."""
        self._last.add(page)

    def release_last(self) -> bool:
        """Let one page that was put last go. Return whether there was one."""
        tickets = self._last.release()
        self._ordering.staged += tickets
        return bool(tickets)

    # Finishing

    def add_links(self, visit: Visit) -> None:
        """Count the links of a fetched page, unless an earlier fetch has."""
        graph, page, links = self.graph, visit.page, visit.links
        if graph.redirects and not graph.redirects.keys().isdisjoint(links):
            links = visit.links = {graph.resolve(old): weight for old, weight in links.items()}
        links.pop(page, None)
        before = self._ordering.waiting_scores(visit)
        # A page that only asks for itself again is not ready, and has its links still to give.
        if not graph.flags[page] & FETCHED and (links or not visit.repeated):
            graph.add_links(visit)
            self.scoring.visited(visit)
            self._ordering.refresh_if_due()
        self._ordering.follow_scores(before, visit.depth + 1)
        if visit.ticket:
            self.tickets.flags[visit.ticket] |= EXPANDED
            self._queue.release_hold(visit.ticket)

    def had_links(self, visit: Visit) -> bool:
        """Whether an earlier run queued all that this request's callback yields."""
        return bool(self.tickets.flags[visit.ticket] & EXPANDED)

    def redirect(self, visit: Visit, target: int) -> None:
        graph, page = self.graph, visit.page
        if graph.flags[page] & FETCHED:
            return
        if page in graph.path(target):  # sent back to where it came from, as by a cookie check
            graph.redirect(target, target)
        graph.redirect(page, target)
        self._ordering.redirected(page, target)
        self.receive(graph.resolve(target), self.hand_over(page))

    def leave(self, visit: Visit, url: str) -> None:
        """A page redirects to a URL that the crawl may not follow."""
        self.graph.add_exit(visit.page, url)

    def hand_over(self, page: int) -> list[Sequence[float]]:
        """Take what a page has earned, for ``receive`` in this or another frontier."""
        return self.scoring.hand_over(page)

    def receive(self, page: int, shares: Sequence[Sequence[float]], linked: bool = True) -> None:
        self.scoring.receive(page, shares, linked)
        self._ordering.move(page)

    def shorten(self, page: int, depth: int) -> None:
        """A waiting page has been found at *depth*."""
        ticket = self._by_page.first[page]
        if self.tickets.depth[ticket] > depth:
            self.tickets.depth[ticket] = depth

    def finish(self, outcome: Outcome) -> None:
        """Record how a visit ended. A resumed job repeats it unless its ticket is closed too."""
        graph, visit = self.graph, outcome.visit
        self._end(visit)
        graph.add_fetch(visit.page, outcome.status, outcome.items)
        if bool(outcome.error) != bool(graph.flags[visit.page] & FAILED):
            graph.flags[visit.page] ^= FAILED
        self._ordering.finished(outcome)

    def abandon(self, visit: Visit) -> None:
        """End a visit without an outcome. Its ticket stays open, for a resumed job."""
        self._end(visit)
        self._ordering.abandoned(visit)

    def close(self, ticket: int) -> None:
        """A request is done for good."""
        self.tickets.flags[ticket] = 0
        self.unfinished -= 1

    def skip(self, ticket: int) -> None:
        """Leave a ticket that is neither waiting nor in progress open, for a later run."""
        self._skipped += 1
        self.unfinished -= 1

    def is_complete(self) -> bool:
        """Whether every request is done, and none has been left out."""
        return not (self.unfinished or self._skipped or self.over_budget_count)

    def fetched_sites(self) -> int:
        return int(np.count_nonzero(view(self._spent)))

    # Recomputing scores

    @property
    def refreshes(self) -> int:
        """How many times all scores have been recomputed."""
        return self._ordering.refreshes

    @property
    def is_refreshing(self) -> bool:
        """Whether scores are being recomputed; ``work`` takes that forward."""
        return self._ordering.refresh is not None

    def work(self) -> None:
        """Do a few milliseconds of the recomputation."""
        self._ordering.work()

    def finish_work(self) -> None:
        while self.is_refreshing:
            self.work()

    def _end(self, visit: Visit) -> None:
        self.in_progress -= 1
        self._queue.release_hold(visit.ticket)

    def _set_aside(self, ticket: int) -> bool:
        """Take the best ticket out of the way if it is over its site's budget."""
        page = self.tickets.page[ticket]
        is_within = self._spent[self.graph.site[page]] < self._budget
        if is_within or self.tickets.flags[ticket] & COUNTED:
            return False
        self._queue.remove(ticket)
        self._queue.release_hold(ticket)
        self._by_page.remove(ticket, page)
        self.over_budget.append(ticket)
        self.over_budget_count += 1
        return True

    def _resume(self) -> None:
        tickets = self.tickets
        for ticket in tickets.having(UNSAVED).tolist():
            self.graph.flags[tickets.page[ticket]] |= LOST
            if tickets.flags[ticket] & START:
                self.lost_starts.append(tickets.page[ticket])
            tickets.flags[ticket] = 0
        waiting = tickets.having(OPEN)
        if not len(waiting):
            return
        self._by_page.load(waiting)
        self.unfinished = len(waiting)
        is_last = np.isin(view(tickets.page)[waiting], list(self._last.tickets))
        for ticket in waiting[is_last].tolist():
            self._last.tickets[tickets.page[ticket]].append(ticket)
        self._queue.load(waiting[~is_last])
