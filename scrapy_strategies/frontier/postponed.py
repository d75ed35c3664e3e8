"""Moving the requests of a suspected trap behind all others, and back."""

from scrapy_strategies.frontier.tickets import POSTPONED, SCORED, Tickets
from scrapy_strategies.frontier.traps import TrapGuard
from scrapy_strategies.frontier.waiting import WaitingTickets
from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.state import edit, view

#: How many requests return for each page of their family that leads somewhere. If all did, a
#: large family that passes now and then would be moved to and fro without end.
RETURNED_AT_ONCE = 64


class Postponed:
    """Keeps each family's postponed tickets in a saved linked list, in the order postponed."""

    def __init__(
        self, graph: Graph, tickets: Tickets, queue: WaitingTickets, guard: TrapGuard
    ) -> None:
        self._tickets = tickets
        self._queue = queue
        self._guard = guard
        self._family = graph.families.of_page
        self._first = graph.families.columns.column("first_postponed", "I")
        self._last = graph.families.columns.column("last_postponed", "I")
        self._next = tickets.columns.column("next_postponed", "I")
        if POSTPONED not in view(tickets.tier):  # a run without the guard has brought all back
            edit(self._first)[:] = 0

    def postpone_if_suspected(self, ticket: int) -> bool:
        page = self._tickets.page[ticket]
        if self._tickets.tier[ticket] != SCORED or not self._guard.holds_back(page):
            return False
        self._set_tier(ticket, POSTPONED)
        family = self._family[page]
        if self._first[family]:
            self._next[self._last[family]] = ticket
        else:
            self._first[family] = ticket
        self._last[family], self._next[ticket] = ticket, 0
        return True

    def bring_back(self, family: int) -> None:
        returned = 0
        while self._first[family] and returned < RETURNED_AT_ONCE:
            ticket = self._first[family]
            self._first[family] = self._next[ticket]
            if self._queue.queued[ticket]:
                self._set_tier(ticket, SCORED)
                returned += 1

    def _set_tier(self, ticket: int, tier: int) -> None:
        self._queue.remove(ticket)
        self._tickets.tier[ticket] = tier
        self._queue.add(ticket)
