"""The states of a ticket outside the queue: new, resting, woken and closed."""

import numpy as np

from scrapy_strategies.frontier.ordering import Ordering
from scrapy_strategies.frontier.page_tickets import PageTickets
from scrapy_strategies.frontier.tickets import (
    EXPANDED,
    FOR_NEXT_RUN,
    OPEN,
    RESTING,
    START,
    TOO_DEEP,
    UNSAVED,
    Tickets,
)
from scrapy_strategies.graph.graph import LOST, REQUESTED, SEEN, Graph
from scrapy_strategies.graph.state import State, edit, view


class LastPages:
    """Holds back the pages that closed the spider in an earlier run. The earliest goes first."""

    def __init__(self, state: State) -> None:
        self._saved: list[int] = state.values.setdefault("last_pages", [])
        #: The tickets that are held back, by page.
        self.tickets: dict[int, list[int]] = {page: [] for page in self._saved}

    def __len__(self) -> int:
        return sum(map(len, self.tickets.values())) if self.tickets else 0

    def add(self, page: int) -> None:
        """Takes effect when the job is next loaded."""
        if page not in self._saved:
            self._saved.append(page)

    def release(self) -> list[int]:
        """Return the tickets of one page."""
        for page, tickets in self.tickets.items():
            if tickets:
                self._saved.remove(page)
                return self.tickets.pop(page)
        return []


class TicketStates:
    """A resting ticket has a stored request, but is neither waiting nor in progress."""

    def __init__(
        self, graph: Graph, tickets: Tickets, by_page: PageTickets, ordering: Ordering
    ) -> None:
        self._graph = graph
        self._tickets = tickets
        self._by_page = by_page
        self._ordering = ordering
        self.last = LastPages(graph.state)
        #: How many tickets this run has yet to finish, has skipped, and leaves to the next run.
        self.unfinished = self.skipped = self.for_next_run = 0
        #: The pages of start requests that an earlier run had in memory only.
        self.lost_starts: list[int] = []

    def enter(self, ticket: int, page: int, paused: bool = False) -> None:
        self._by_page.add(ticket, page)
        self.unfinished += 1
        if not paused:
            self.last.tickets.get(page, self._ordering.staged).append(ticket)

    def wake(self, ticket: int) -> None:
        flags, page = self._tickets.flags, self._tickets.page[ticket]
        if flags[ticket] & TOO_DEEP:
            self._graph.flags[page] |= SEEN * self._tickets.is_filtered(ticket) | REQUESTED
        self.for_next_run -= bool(flags[ticket] & FOR_NEXT_RUN)
        flags[ticket] &= ~(RESTING | TOO_DEEP | FOR_NEXT_RUN)
        self.enter(ticket, page)

    def end(self, ticket: int, rest: int) -> None:
        """Close a ticket, or let it *rest* with these flags."""
        flags = self._tickets.flags
        self.unfinished -= not flags[ticket] & RESTING
        self.for_next_run += bool(rest & FOR_NEXT_RUN)
        # A callback that has failed may have more to give.
        dropped = EXPANDED if flags[ticket] & UNSAVED else START | EXPANDED
        flags[ticket] = flags[ticket] & ~dropped | rest if rest else 0

    def skip(self) -> None:
        self.skipped += 1
        self.unfinished -= 1

    def begin_run(self, depth_limit: int | None) -> None:
        """Before ``load``, wake the failed requests, and those that a new limit lets in."""
        tickets = self._tickets
        deep = tickets.having(TOO_DEEP)
        if depth_limit:
            deep = deep[view(tickets.depth)[deep] <= depth_limit]
        deep = deep[view(tickets.flags)[deep] & UNSAVED == 0]
        woken = np.concatenate([tickets.having(FOR_NEXT_RUN), deep])
        if len(woken):
            edit(tickets.flags)[woken] &= ~np.uint8(RESTING | TOO_DEEP | FOR_NEXT_RUN)
            for ticket in deep.tolist():
                seen = SEEN * tickets.is_filtered(ticket)
                self._graph.flags[tickets.page[ticket]] |= seen | REQUESTED

    def forget_unsaved(self) -> None:
        tickets = self._tickets
        for ticket in tickets.having(UNSAVED).tolist():
            if not tickets.flags[ticket] & TOO_DEEP:
                self._graph.flags[tickets.page[ticket]] |= LOST
            if tickets.flags[ticket] & START:
                self.lost_starts.append(tickets.page[ticket])
            tickets.flags[ticket] = 0

    def load(self) -> None:
        """Queue the tickets of a resumed job."""
        tickets = self._tickets
        self.for_next_run = len(tickets.having(FOR_NEXT_RUN))
        waiting = np.flatnonzero(view(tickets.flags) & (OPEN | RESTING) == OPEN)
        if not len(waiting):
            return
        self._by_page.load(waiting)
        self.unfinished = len(waiting)
        is_last = np.isin(view(tickets.page)[waiting], list(self.last.tickets))
        for ticket in waiting[is_last].tolist():
            self.last.tickets[tickets.page[ticket]].append(ticket)
        self._ordering.queue.load(waiting[~is_last])
