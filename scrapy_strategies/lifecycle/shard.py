"""A frontier together with the keys of its pages and the requests behind its tickets."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple

from scrapy import Request, Spider

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.index import KEY_BYTES, PageIndex
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.graph.graph import FETCHED, SEED, Visit
from scrapy_strategies.requests.packed import PackedRequests


class Placement(NamedTuple):
    """How a request enters the frontier; see ``Frontier.add_ticket``."""

    slot: str
    priority: float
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

    def add_page(self, key: bytes, url: str, site: str, source: Visit | None) -> int:
        page = self.frontier.add_page(url, site, source)
        self.index.add(key, page)
        return page

    def had_start(self, page: int, request: Request) -> bool:
        """Whether an earlier run has accepted this unfiltered start request."""
        return False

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
        if visit.found and self.flags[visit.page] & (FETCHED | SEED) == FETCHED | SEED:
            self._start_again(visit)
        self.frontier.add_links(visit)

    def _start_again(self, visit: Visit) -> None:
        """A start page shows new pages, as after a login. Its links have been counted, so a
        stand-in takes these, or all that lies behind them would have no score.
        """
        frontier, graph = self.frontier, self.frontier.graph
        key = blake2b(b"\0%d" % len(graph), digest_size=KEY_BYTES).digest()
        site = graph.sites.names[graph.site[visit.page]]
        page = Shard.add_page(self, key, visit.url, site, replace(visit, found=[]))
        frontier.seed(page)
        links = {found: visit.links.get(found, 1.0) for found, _ in visit.found}
        frontier.add_links(replace(visit, page=page, links=links, ticket=0))

    def redirect(self, visit: Visit, target: int) -> None:
        self.frontier.redirect(visit, target)

    def close(self, ticket: int) -> None:
        """A request is done, and so are its items."""
        self.frontier.tickets.close(ticket)
