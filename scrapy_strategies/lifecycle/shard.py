"""A frontier together with the requests behind its tickets."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple, Protocol

from scrapy import Request

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.frontier.tickets import START, UNSAVED
from scrapy_strategies.graph.graph import FETCHED, FOREIGN, LOST, SEED
from scrapy_strategies.graph.index import KEY_BYTES
from scrapy_strategies.graph.records import Link, Visit
from scrapy_strategies.lifecycle.backlog import Backlog
from scrapy_strategies.lifecycle.start_ledger import StartLedger
from scrapy_strategies.requests.fields import holds_browser_page
from scrapy_strategies.requests.store import Encoded, RequestStore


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


class Router(Protocol):
    """Carries what belongs to other shards to them."""

    def is_foreign(self, key: bytes, site: str) -> bool: ...

    def send(self, link: Link, request: Request, encoded: Encoded, how: Placement) -> None:
        """Pass a request on to the shard that owns its page."""

    def claim(self, link: Link, request: Request, ticket: int, how: Placement) -> None:
        """Ask the owner whether a request that cannot travel may be fetched here."""

    def send_scores(self, pages: Iterable[int], depth: int) -> None:
        """Pass on what the foreign ones among *pages* have earned."""

    def closed(self, ticket: int) -> None: ...


class Shard:
    """A part of a crawl, or all of it unless workers share it.

    The frontier orders tickets, and *requests* has the request for each. Only a saved shard has
    *starts*, and only a shared one a *router*.
    """

    def __init__(
        self,
        frontier: Frontier,
        requests: RequestStore,
        backlog: Backlog,
        starts: StartLedger | None = None,
        router: Router | None = None,
    ) -> None:
        self.frontier = frontier
        self.requests = requests
        self.starts = starts
        self.index = frontier.graph.index
        self.flags = frontier.graph.flags
        #: Tickets that go next whatever the order says.
        self.urgent: deque[int] = deque()
        self._backlog = backlog
        self._router = router

    def add_page(self, key: bytes, url: str, site: str, source: Visit | None) -> int:
        is_foreign = self._router is not None and self._router.is_foreign(key, site)
        page = self.frontier.add_page(url, site, source, FOREIGN if is_foreign else 0)
        self.index.add(key, page)
        return page

    def had_start(self, page: int, request: Request) -> bool:
        """Whether an earlier run has accepted this unfiltered start request."""
        if self.starts is None or self.flags[page] & FOREIGN:  # its owner decides
            return False
        return not self.starts.accept(page, self.starts.offer(self.index.key(page), page, request))

    def queue(self, link: Link, request: Request, how: Placement, is_urgent: bool = False) -> int:
        """Make *request* wait. Return its ticket, or 0 if it has gone to another shard.

        An urgent request stays in this process's memory, and goes next.
        """
        router = self._router if self.flags[link.page] & FOREIGN else None
        # This shard fetched a lost page before a crash, and only it expects that page's links.
        must_stay = is_urgent or (router is not None and self.flags[link.page] & LOST)
        encoded = None if must_stay else self.requests.encode(request)
        if encoded is not None:
            self._backlog.size += len(encoded.data)
            if router is None:
                return self.add(link, encoded, how)
            router.send(link, request, encoded, how)
            return 0
        local = how._replace(flags=how.flags | UNSAVED) if self.starts else how
        if is_urgent or holds_browser_page(request):
            ticket = self.add(link, request, local._replace(paused=True))
            self.urgent.append(ticket)
        elif router is not None and (how.filtered or how.flags & START):
            ticket = self.add(link, request, local._replace(paused=True))
            router.claim(link, request, ticket, how)
        else:
            ticket = self.add(link, request, local)
        return ticket

    def add(self, link: Link, request: Request | Encoded, how: Placement) -> int:
        """Give a request a ticket in this shard."""
        frontier, source = self.frontier, link.source
        slot, priority, depth, flags, takes_turns, paused, _, seeds = how
        ticket = frontier.add_ticket(
            link.page, slot, source, priority, depth, flags, takes_turns, paused
        )
        self.requests.put(ticket, request, source.ticket if source else 0)
        if frontier.reads_links:
            frontier.link(link)
        if seeds:
            frontier.seed(link.page)
        return ticket

    def peek(self, gate: Gate | None) -> int:
        ticket = self.frontier.peek(gate)
        while self.frontier.over_budget:
            self.skip(self.frontier.over_budget.pop())
        return ticket

    def skip(self, ticket: int) -> None:
        """Leave a request out of this run. A saved one stays saved."""
        closed = self.requests.skip(ticket)
        if closed:
            self._close(closed)
        else:
            self.frontier.skip(ticket)

    def put_back(self, visit: Visit, request: Request) -> None:
        self.frontier.put_back(visit)
        self.requests.put_back(visit.ticket, request)

    def add_links(self, visit: Visit) -> None:
        if visit.found and self.flags[visit.page] & (FETCHED | SEED) == FETCHED | SEED:
            self._start_again(visit)
        self.frontier.add_links(visit)
        if self._router is not None:
            self._router.send_scores(visit.links, visit.depth + 1)

    def redirect(self, visit: Visit, target: int) -> None:
        self.frontier.redirect(visit, target)
        if self._router is not None:
            self._router.send_scores([self.frontier.graph.resolve(target)], visit.depth)

    def close(self, ticket: int) -> None:
        """A request is done, and so are its items."""
        self._close(self.requests.remove(ticket))

    def _close(self, tickets: Iterable[int]) -> None:
        for ticket in tickets:
            self.frontier.close(ticket)
            if self._router is not None:
                self._router.closed(ticket)

    def _start_again(self, visit: Visit) -> None:
        """Score the new pages that a start page shows on a later fetch, as after a login.

        A page's links count only once, so a stand-in start page links to these. Otherwise they,
        and all that lies behind them, would have no score.
        """
        frontier, graph = self.frontier, self.frontier.graph
        site = graph.sites.names[graph.site[visit.page]]
        page = frontier.add_page(visit.url, site, replace(visit, found=[]))
        self.index.add(blake2b(b"\0%d" % page, digest_size=KEY_BYTES).digest(), page)
        frontier.seed(page)
        links = {found: visit.links.get(found, 1.0) for found, _ in visit.found}
        frontier.add_links(replace(visit, page=page, links=links, ticket=0))
