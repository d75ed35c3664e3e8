"""One crawl of a graph, in simulated time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from sys import intern

from scrapy_strategies.analysis.web import Web
from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.tickets import COUNTED, START
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.urls import host_of_name, site_of

_REDIRECT_PRIORITY = 2


class Replay:
    """Iterating gives the pages in fetch order. Each fetch takes *latency* seconds.

    If the graph has no item counts, every page gives one item.
    """

    def __init__(
        self,
        web: Web,
        strategy: type[Strategy],
        options: Options,
        prior: Mapping[str, float] | None = None,
        *,
        concurrency: int = 1,
        per_host: int = 8,
        delay: float = 0.0,
        latency: float = 0.2,
    ) -> None:
        if not (options.trap_guard or (options.trap_guard is None and strategy.guards_traps)):
            options = replace(options, trap_guard=False)  # nobody is there to be warned
        self.frontier = Frontier(strategy, options, prior=prior)
        self._web = web
        self._options = options
        self._concurrency, self._per_host = concurrency, per_host
        self._delay, self._latency = delay, latency
        self._number = [-1] * len(web)  # the frontier's number for each page of the graph
        self._page: list[int] = []
        self._host: list[str] = []
        #: The simulated time in seconds, at which the page that was yielded last is requested.
        self.now = 0.0
        self._active: dict[str, int] = {}
        self._free_at: dict[str, float] = {}
        self._resting: list[tuple[float, str]] = []
        for page in dict.fromkeys(web.starts):
            number = self._add_page(page, None)
            self._request(page, None, START)
            self.frontier.seed(number)

    def __iter__(self) -> Iterator[int]:
        return self._one_at_a_time() if self._concurrency == 1 else self._overlapping()

    def _one_at_a_time(self) -> Iterator[int]:
        frontier = self.frontier
        while (ticket := frontier.peek()) or frontier.peek_again:
            if ticket:
                visit = frontier.dispatch(ticket)
                yield self._page[visit.page]
                self.now += max(self._latency, self._delay)
                self._finish(visit)
                if self._is_covered():
                    return

    def _overlapping(self) -> Iterator[int]:
        frontier = self.frontier
        downloads: list[tuple[float, int, str, Visit]] = []
        numbers = count()
        while not self._is_covered():
            while len(downloads) < self._concurrency and (ticket := frontier.peek(self._can_start)):
                host = frontier.slot_of(ticket)
                visit = frontier.dispatch(ticket)
                self._active[host] = self._active.get(host, 0) + 1
                if self._delay:
                    self._free_at[host] = self.now + self._delay
                    heappush(self._resting, (self._free_at[host], host))
                heappush(downloads, (self.now + self._latency, next(numbers), host, visit))
                yield self._page[visit.page]
            if frontier.peek_again:
                continue
            if self._resting and (not downloads or self._resting[0][0] < downloads[0][0]):
                self.now, host = heappop(self._resting)
            elif downloads:
                self.now, _, host, visit = heappop(downloads)
                self._active[host] -= 1
                self._finish(visit)
            else:
                return
            frontier.release_slot(host)

    def _can_start(self, host: str) -> bool:
        return self._active.get(host, 0) < self._per_host and self._free_at.get(host, 0) <= self.now

    def _is_covered(self) -> bool:
        target, seeded = self._options.stop_at_coverage, self.frontier.seeded
        return bool(target and seeded and seeded.coverage() >= target)

    def _finish(self, visit: Visit) -> None:
        frontier, web, number = self.frontier, self._web, self._number
        page = self._page[visit.page]
        visit.url = web.urls[page]
        if page in web.redirects:
            target = web.redirects[page]
            is_new = number[target] < 0
            if is_new:
                self._add_page(target, visit)
            frontier.redirect(visit, number[target])
            if is_new:
                self._request(target, visit, COUNTED, _REDIRECT_PRIORITY)
            outcome = Outcome(visit, 301, replaced=True)
        else:
            links = visit.links
            for target in web.links(page):
                if (known := number[target]) < 0:
                    known = self._add_page(target, visit)
                    self._request(target, visit, 0, text=web.text(page, target))
                links[known] = 1.0
            items = 1 if web.items is None else int(web.items[page])
            outcome = Outcome(visit, 200, items, items)
            frontier.add_links(visit)
        frontier.finish(outcome)
        frontier.finish_work()

    def _add_page(self, page: int, source: Visit | None) -> int:
        url = self._web.urls[page]
        host = intern(host_of_name(url))
        site = site_of(host, self._options.site)
        self._host.append(host)
        number = self._number[page] = self.frontier.add_page(url, site, source)
        self._page.append(page)
        return number

    def _request(
        self, page: int, source: Visit | None, flags: int, priority: int = 0, text: str = ""
    ) -> None:
        url, number = self._web.urls[page], self._number[page]
        depth = source.depth + (not priority) if source else 0
        self.frontier.add_ticket(number, self._host[number], source, priority, depth, flags)
        if self.frontier.reads_links:
            self.frontier.link(Link(number, url, source, text))
