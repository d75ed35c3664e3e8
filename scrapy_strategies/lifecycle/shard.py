"""A frontier together with the requests behind its tickets."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple, Protocol

from scrapy import Request

from scrapy_strategies.frontier.depths import Depths
from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.frontier.tickets import FOR_NEXT_RUN, RESTING, START, TOO_DEEP, UNSAVED
from scrapy_strategies.graph.graph import FAILED, FETCHED, FOREIGN, LOST, SEED
from scrapy_strategies.graph.index import KEY_BYTES
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.lifecycle.backlog import Backlog
from scrapy_strategies.lifecycle.start_ledger import StartLedger
from scrapy_strategies.requests.fields import holds_browser_page
from scrapy_strategies.requests.store import Encoded, RequestStore


class Placement(NamedTuple):
    """How a request enters the frontier; see ``Frontier.add_ticket``. It travels as a list."""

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

    @property
    def is_held(self) -> bool:
        """Whether something other than the order decides when it goes out."""
        return self.paused or bool(self.flags & TOO_DEEP)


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


class RoundSorter(Protocol):
    """Takes the tickets that a round may answer with a saved response out of the usual order."""

    def takes(self, ticket: int, link: Link, how: Placement) -> bool:
        """Return False to have a new ticket queued as usual."""

    def takes_instead(self, ticket: int) -> bool:
        """A paused ticket will get no download in this run. Return whether it can do without."""

    def ended(self, ticket: int) -> None:
        """A ticket is neither waiting nor in progress any more."""


class Shard:
    """A part of a crawl, or all of it unless workers share it.

    The frontier orders tickets, and *requests* has the request for each. Only a saved shard has
    *starts*, only a shared one a *router*, and only one in a round a *sorter*.
    """

    def __init__(
        self,
        frontier: Frontier,
        requests: RequestStore,
        backlog: Backlog,
        starts: StartLedger | None = None,
        router: Router | None = None,
        sorter: RoundSorter | None = None,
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
        self.sorter = sorter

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
        """Make *request* wait. Return its ticket, or 0 if it needs none in this shard.

        An urgent request stays in this process's memory, and goes next.
        """
        page, frontier = link.page, self.frontier
        router = self._router if self.flags[page] & FOREIGN else None
        if how.flags & TOO_DEEP and request.dont_filter:  # only this shard sees its source's depth
            router = None
        # This shard fetched a lost page before a crash, and only it expects that page's links.
        must_stay = is_urgent or (router is not None and self.flags[page] & LOST)
        encoded = None if must_stay else self.requests.encode(request)
        is_offsite = "allow_offsite" in request.meta
        if encoded is None:
            ticket = self._add_unsaved(link, request, how, router, is_urgent)
        else:
            self._backlog.size += len(encoded.data)
            if router is None:
                return self.accept(link, encoded, how, is_offsite)
            ticket = 0
            router.send(link, request, encoded, how)
        if how.filtered:
            frontier.mark_seen(page, is_offsite)
        if frontier.depths:
            frontier.shorten(page, how.depth)
        return ticket

    def accept(self, link: Link, request: Encoded, how: Placement, is_offsite: bool = False) -> int:
        """Like ``queue``, for a saved request to one of this shard's own pages."""
        ticket = self._add(link, request, how)
        if how.filtered:
            self.frontier.mark_seen(link.page, is_offsite)
        if self.frontier.depths:
            self.frontier.shorten(link.page, how.depth)
        return ticket

    def peek(self, gate: Gate | None) -> int:
        ticket = self.frontier.peek(gate)
        if self.frontier.site_budget.over:
            self.leave_out_over_budget()
        return ticket

    def leave_out_over_budget(self) -> None:
        over = self.frontier.site_budget.over
        while over:
            left_out = over.pop()
            if not (self.sorter and self.sorter.takes_instead(left_out)):
                self.frontier.discard(left_out)
                self.skip(left_out)

    def skip(self, ticket: int) -> None:
        """Leave a request out of this run. A saved one stays saved."""
        done = self.requests.skip(ticket)
        if done:
            self._close(done)
        else:
            self.frontier.skip()

    def leave_for_next_run(self, ticket: int) -> None:
        """Leave a paused, saved request out of this run."""
        self.frontier.discard(ticket)
        self.frontier.skip()
        if self.sorter:
            self.sorter.ended(ticket)

    def put_back(self, visit: Visit, request: Request) -> None:
        self.frontier.put_back(visit)
        self.requests.put_back(visit.ticket, request)

    def add_links(self, visit: Visit) -> None:
        flags = self.flags[visit.page]
        if visit.found and flags & FETCHED and flags & (SEED | FAILED):
            self._count_new_links(visit)
        self.frontier.add_links(visit)
        if self._router is not None:
            self._router.send_scores(visit.links, visit.depth + 1)

    def redirect(self, visit: Visit, target: int) -> None:
        self.frontier.redirect(visit, target)
        if self._router is not None:
            self._router.send_scores([self.frontier.graph.resolve(target)], visit.depth)

    def close(self, outcome: Outcome) -> None:
        """A request is done, and so are its items."""
        rest = RESTING | FOR_NEXT_RUN if outcome.error else 0
        self._close(self.requests.remove(outcome.visit.ticket, rest))

    def _add_unsaved(
        self, link: Link, request: Request, how: Placement, router: Router | None, is_urgent: bool
    ) -> int:
        local = how._replace(flags=how.flags | UNSAVED) if self.starts else how
        if how.flags & TOO_DEEP:
            return 0 if router else self._add(link, request, local)
        if is_urgent or holds_browser_page(request):
            ticket = self._add(link, request, local._replace(paused=True))
            self.urgent.append(ticket)
        elif router is not None and (how.filtered or how.flags & START):
            ticket = self._add(link, request, local._replace(paused=True))
            router.claim(link, request, ticket, how)
        else:
            ticket = self._add(link, request, local)
        return ticket

    def _add(self, link: Link, request: Request | Encoded, how: Placement) -> int:
        frontier, page, source = self.frontier, link.page, link.source
        if frontier.depths and how.filtered and frontier.depths.too_deep[page]:
            self._drop_too_deep(frontier.depths, page)
        paused = how.paused or self.sorter is not None
        ticket = frontier.add_ticket(
            page, how.slot, source, how.priority, how.depth, how.flags, how.takes_turns, paused
        )
        if self.sorter and not self.sorter.takes(ticket, link, how) and not how.is_held:
            frontier.unpause(ticket)
        if how.flags & TOO_DEEP:  # it may never be fetched, so nothing waits for it
            self.requests.put(ticket, request)
            return ticket
        self.requests.put(ticket, request, source.ticket if source else 0)
        if frontier.reads_links:
            frontier.link(link)
        if how.seeds:
            frontier.seed(page)
        return ticket

    def _drop_too_deep(self, depths: Depths, page: int) -> None:
        """A link within the limit brings its own request, as it would under Scrapy."""
        ticket, depths.too_deep[page] = depths.too_deep[page], 0
        self._close(self.requests.skip(ticket) or self.requests.remove(ticket))

    def _close(self, done: Iterable[tuple[int, int]]) -> None:
        for ticket, rest in done:
            self.frontier.close(ticket, rest)
            if self._router is not None and not rest:
                self._router.closed(ticket)

    def _count_new_links(self, visit: Visit) -> None:
        """Score the new pages that a page shows on a later fetch, as after a login or a failure.

        A page's links count only once, so a stand-in links to these. Otherwise they, and all that
        lies behind them, would have no score.
        """
        frontier, graph = self.frontier, self.frontier.graph
        site = graph.sites.names[graph.site[visit.page]]
        page = frontier.add_page(visit.url, site, replace(visit, found=[]))
        self.index.add(blake2b(b"\0%d" % page, digest_size=KEY_BYTES).digest(), page)
        if self.flags[visit.page] & SEED:
            frontier.seed(page)
        graph.counts["stand_ins"] = graph.counts.get("stand_ins", 0) + 1
        links = {found: visit.links.get(found, 1.0) for found, _ in visit.found}
        frontier.add_links(replace(visit, page=page, links=links, too_deep=[], ticket=0))
