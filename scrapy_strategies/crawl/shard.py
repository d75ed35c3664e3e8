"""A frontier together with the keys of its pages and the requests behind its tickets."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from scrapy import Request, Spider

from scrapy_strategies.crawl.packing import PackedRequests
from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.graph import Visit
from scrapy_strategies.frontier.index import PageIndex
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.frontier.tickets import START

_MOST_STARTS = 0xFFFF


class Placement(NamedTuple):
    """How a request enters the frontier; see ``Frontier.add_ticket``."""

    slot: str
    priority: int
    depth: int
    flags: int
    takes_turns: bool
    paused: bool
    #: It goes through the dupefilter, and so makes its page seen.
    filtered: bool
    #: No page links to it, so that it counts as a start page.
    seeds: bool


def holds_browser_page(request: Request) -> bool:
    return request.meta.get("playwright_page") is not None


class Shard:
    """A whole crawl is one shard, unless workers share it. This one lives in memory."""

    def __init__(self, frontier: Frontier, spider: Spider) -> None:
        self.frontier = frontier
        self.index = PageIndex(frontier.graph.pages)
        self.flags = frontier.graph.flags
        #: Tickets that go next whatever the order says.
        self.urgent: deque[int] = deque()
        self._requests = PackedRequests(spider)
        self._starts_accepted = frontier.graph.pages.column("starts", "H")
        self.starts_offered = frontier.graph.pages.column(None, "H")
        for ticket in frontier.lost:
            page = frontier.tickets.page[ticket]
            if frontier.tickets.flags[ticket] & START and self._starts_accepted[page]:
                self._starts_accepted[page] -= 1
            frontier.tickets.close(ticket)

    def add_page(self, key: bytes, url: str, site: str, source: Visit | None) -> int:
        page = self.frontier.add_page(url, site, source)
        self.index.add(key, page)
        return page

    def offer_start(self, page: int) -> bool:
        """Count a start request for *page*. Return False if an earlier run accepted it."""
        self.starts_offered[page] = offered = min(self.starts_offered[page] + 1, _MOST_STARTS)
        return self.accept_start(page, offered)

    def accept_start(self, page: int, occurrence: int) -> bool:
        if occurrence <= self._starts_accepted[page] < _MOST_STARTS:
            return False
        self._starts_accepted[page] = occurrence
        self.frontier.graph.pages.touch(page)
        return True

    def queue(self, page: int, request: Request, source: Visit | None, how: Placement) -> int:
        """Make *request* wait, and return its ticket."""
        urgent = holds_browser_page(request)
        ticket = self.add_ticket(page, source, how._replace(paused=True) if urgent else how)
        self._requests.put(ticket, request)
        if urgent:
            self.urgent.append(ticket)
        return ticket

    def add_ticket(self, page: int, source: Visit | None, how: Placement) -> int:
        slot, priority, depth, flags, takes_turns, paused, _, seeds = how
        ticket = self.frontier.add_ticket(
            page, slot, source, priority, depth, flags, takes_turns=takes_turns, paused=paused
        )
        if seeds:
            self.frontier.seed(page)
        return ticket

    def medium(self, ticket: int) -> str:
        """Return where a request waits, in the words of Scrapy's stats."""
        return "memory"

    def peek(self, gate: Gate | None) -> int:
        ticket = self.frontier.peek(gate)
        while self.frontier.over_budget:
            self.shelve(self.frontier.over_budget.pop())
        return ticket

    def shelve(self, ticket: int) -> None:
        """Forget a request for the rest of this run."""
        self._requests.take(ticket)

    def take(self, ticket: int) -> Request | None:
        """Return a leased ticket's request, or None if it has had to be shelved."""
        return self._requests.take(ticket)

    def put_back(self, visit: Visit, request: Request) -> None:
        self.frontier.put_back(visit)
        self._requests.put(visit.ticket, request)

    def add_links(self, visit: Visit) -> None:
        self.frontier.add_links(visit)

    def redirect(self, visit: Visit, target: int) -> None:
        self.frontier.redirect(visit, target)

    def close(self, ticket: int) -> None:
        """A request is done, and so are its items."""
        self.frontier.tickets.close(ticket)
