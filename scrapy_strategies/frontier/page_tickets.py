"""The waiting tickets of each page."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.frontier.tickets import START, UNSAVED, Tickets
from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.state import edit, view

# A new score moves only this many further tickets of a page, so that thousands stay cheap.
_FURTHER_MOVED = 8


class PageTickets:
    """Finds and counts waiting tickets. A page has several only through ``dont_filter``."""

    def __init__(self, graph: Graph, tickets: Tickets) -> None:
        self._graph = graph
        self._tickets = tickets
        #: Each page's first waiting ticket, or 0.
        self.first = graph.pages.column(None, "I")
        #: The other tickets of the pages that have more.
        self.further: dict[int, dict[int, None]] = {}
        #: How many tickets wait; how many of them are from start(), and in memory only.
        self.count = self.starts = self.unsaved = 0

    def add(self, ticket: int, page: int) -> None:
        self.count += 1
        if self._tickets.flags[ticket] & (START | UNSAVED):
            self._count_flags(ticket, 1)
        if self.first[page]:
            self.further.setdefault(page, {})[ticket] = None
        else:
            self.first[page] = ticket
            self._graph.waiting[self._graph.site[page]] += 1

    def remove(self, ticket: int, page: int) -> None:
        self.count -= 1
        if self._tickets.flags[ticket] & (START | UNSAVED):
            self._count_flags(ticket, -1)
        further = self.further.get(page)
        if further is None:
            self.first[page] = 0
            self._graph.waiting[self._graph.site[page]] -= 1
            return
        if self.first[page] == ticket:
            self.first[page] = further.popitem()[0]
        else:
            del further[ticket]
        if not further:
            del self.further[page]

    def newest_further(self, page: int) -> Iterator[int]:
        return islice(reversed(self.further[page]), _FURTHER_MOVED)

    def load(self, waiting: NDArray[np.intp]) -> None:
        """Add the tickets of a resumed job, which are in ascending order."""
        tickets, graph = self._tickets, self._graph
        pages = view(tickets.page)[waiting]
        # NumPy keeps the last write, so go in reverse to keep each page's oldest ticket.
        edit(self.first)[pages[::-1]] = waiting[::-1]
        is_first = view(self.first)[pages] == waiting
        for ticket in waiting[~is_first].tolist():
            self.further.setdefault(tickets.page[ticket], {})[ticket] = None
        np.add.at(edit(graph.waiting), view(graph.site)[pages[is_first]], 1)
        self.count = len(waiting)
        self.starts = int(np.count_nonzero(view(tickets.flags)[waiting] & START))

    def _count_flags(self, ticket: int, change: int) -> None:
        if self._tickets.flags[ticket] & START:
            self.starts += change
        if self._tickets.flags[ticket] & UNSAVED:
            self.unsaved += change
