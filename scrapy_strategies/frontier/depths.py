"""``DEPTH_LIMIT`` by the shortest path to each page, whatever order the pages are fetched in."""

from array import array
from collections.abc import Callable

from scrapy_strategies.frontier.page_tickets import PageTickets
from scrapy_strategies.frontier.tickets import OPEN, RESTING, TOO_DEEP, Tickets
from scrapy_strategies.graph.graph import FOREIGN, Graph
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.graph.state import edit, view


class Depths:
    """Keeps the requests that are beyond the limit, and each fetched page's links.

    When a fetched page is found by a shorter path, all that lies behind it comes nearer too.
    A request that comes within the limit is woken, so that no page has to be fetched again.
    """

    def __init__(
        self,
        graph: Graph,
        tickets: Tickets,
        by_page: PageTickets,
        limit: int,
        wake: Callable[[int], None],
    ) -> None:
        self.limit = limit
        self._graph = graph
        self._tickets = tickets
        self._first_ticket = by_page.first
        self._wake = wake
        # One more than each page's depth, so that 0 is unknown.
        self._level = graph.pages.column("depth_level", "I")
        # Where a page's links begin in _links, plus 1. Their number comes first.
        self._start = graph.pages.column("depth_links", "I")
        self._rows = graph.state.columns("depth_links")
        self._links = self._rows.column("pages", "I")
        #: Each page's ticket that is beyond the limit, or 0.
        self.too_deep = graph.pages.column(None, "I")
        #: The unfiltered requests beyond the limit, by the page that has made them.
        self._unfiltered: dict[int, list[int]] = {}
        self._source = tickets.deep_source = tickets.columns.column("deep_source", "I")
        resting = tickets.having(TOO_DEEP)
        sources = view(self._source)[resting]
        for ticket in resting[sources > 0].tolist():
            self._unfiltered.setdefault(self._source[ticket] - 1, []).append(ticket)
        edit(self.too_deep)[view(tickets.page)[resting[sources == 0]]] = resting[sources == 0]
        # No ticket before this one is open and nearer than the limit.
        self._first_near = 1
        #: The foreign pages that have come nearer, for their owners.
        self.foreign: dict[int, int] = {}

    def is_known(self, page: int) -> bool:
        return bool(self._level[page])

    def is_settled(self) -> bool:
        """Whether no request is left that could lead to a page at the limit by a shorter path."""
        tickets = self._tickets
        while self._first_near < tickets.columns.size:
            is_open = tickets.flags[self._first_near] & (OPEN | RESTING) == OPEN
            if is_open and tickets.depth[self._first_near] < self.limit:
                return False
            self._first_near += 1
        return True

    def keep_unfiltered(self, ticket: int, source: int) -> None:
        """An unfiltered request beyond the limit goes out if the page that made it comes nearer."""
        self._source[ticket] = source + 1
        self._unfiltered.setdefault(source, []).append(ticket)

    def wake_unfiltered(self, source: int, depth: int) -> None:
        for ticket in self._unfiltered.pop(source, ()) if depth < self.limit else ():
            self._tickets.depth[ticket] = depth + 1
            self._first_near = min(self._first_near, ticket)
            self._wake(ticket)

    def reach(self, page: int, depth: int) -> None:
        """A page has been found at *depth*."""
        graph, depths, level = self._graph, self._tickets.depth, self._level
        reached = [(page, depth)]
        for page, depth in reached:  # grows breadth-first, so that few pages are met twice
            if 0 < level[page] <= depth + 1:
                continue
            if level[page] and graph.flags[page] & FOREIGN:
                self.foreign[page] = depth
            level[page] = depth + 1
            for ticket in (self._first_ticket[page], self.too_deep[page]):
                if depths[ticket] > depth:
                    depths[ticket] = depth
                if ticket and depth < self.limit:
                    self._first_near = min(self._first_near, ticket)
            self.wake_unfiltered(page, depth)
            if depth <= self.limit and self.too_deep[page]:
                ticket, self.too_deep[page] = self.too_deep[page], 0
                self._wake(ticket)
            if page in graph.redirects:
                reached.append((graph.redirects[page], depth))
            reached += [(target, depth + 1) for target in self._links_of(page)]

    def depth_of(self, visit: Visit) -> int:
        """The page may have come nearer while it was being fetched."""
        level: int = self._level[visit.page]
        return min(visit.depth, level - 1) if level else visit.depth

    def add_links(self, visit: Visit) -> None:
        links, depth = array("I", [*visit.links, *visit.too_deep]), self.depth_of(visit)
        if depth and links and links != self._links_of(visit.page):
            start = self._rows.size
            self._rows.resize(start + 1 + len(links))
            memoryview(self._links)[start : self._rows.size] = array("I", [len(links)]) + links
            self._start[visit.page] = start + 1
        for page in links:
            self.reach(page, depth + 1)

    def _links_of(self, page: int) -> array[int]:
        start = self._start[page]
        return self._links[start : start + self._links[start - 1]] if start else array("I")
