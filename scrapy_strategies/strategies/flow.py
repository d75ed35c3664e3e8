"""PageRank as rank that flows along the links seen so far.

Rank enters at some pages, and each fetched page passes on ``DAMPING`` of all that it receives.
Once the flow has settled, rank over total rank is PageRank whose random jump goes to the pages
where rank enters. Every step in between is a lower bound on the same scale, which makes a
recomputation start warm, and lets it pause at any point while the crawl goes on.
"""

import math
from array import array
from collections.abc import Iterator

import numpy as np

from scrapy_strategies.graph.graph import FETCHED, Graph
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.graph.state import edit, view
from scrapy_strategies.strategies.base import PREFIX

DAMPING = 0.85
# An earlier crawl's ranks enter this many times over, to outweigh what a partial graph says.
PRIOR_WEIGHT = 10
SLICE_LINKS, SLICE_PAGES = 100_000, 20_000
# Settling stops when a sweep moves less than this share of the rank. It can be EXACT unless that
# takes more than EXACT_WORK link updates.
EXACT, ROUGH = 1e-11, 1e-3
EXACT_WORK = 500_000


def refresh_interval(graph: Graph) -> int:
    """Return after how many fetched pages a pass over the whole graph has been paid for."""
    # Sorting the queue anew costs far more for each site than for each page.
    return max(1, graph.counts["fetched"] // 20, len(graph) // 200, len(graph.sites) // 20)


def fetched_share(received: float, passed_on: float) -> float:
    """Return a lower bound on the share of the whole graph's rank that fetched pages hold.

    They hold at least what they have passed on. The rest can grow to no more than
    ``1 / (1 - DAMPING)`` times itself, whatever the unseen links are.
    """
    at_large = max(received - passed_on, 0.0) / (1 - DAMPING)
    return max(passed_on / (passed_on + at_large) - 1e-9, 0.0) if passed_on else 0.0


class Flow:
    """The rank that each page has received, and what each fetched page has passed on of it."""

    def __init__(self, graph: Graph, name: str, rank: array[float], floor: float = 0.0) -> None:
        """*floor* is the rank that enters at every page."""
        self.rank = rank
        self._graph = graph
        self._floor = floor
        self._rows = graph.state.columns(PREFIX + name)
        self._passed_on = self._rows.column("passed_on", "d")
        memory = graph.state.values.setdefault("strategy", {})
        self.sums: dict[str, float] = memory.setdefault(name, {"received": 0.0, "passed_on": 0.0})

    def add(self, page: int, amount: float) -> None:
        self.rank[page] += amount
        self.sums["received"] += amount

    def withdraw(self, page: int) -> float:
        """Take what a page that is not fetched here has received through links."""
        amount = self.rank[page] - self._floor
        self.add(page, -amount)
        return amount

    def push(self, visit: Visit) -> None:
        """Pass on the rank of a page that has just been fetched."""
        rank = self.rank
        amount = self._passed_on[self._rows.add_row()] = rank[visit.page]
        self.sums["passed_on"] += amount
        if total_weight := sum(visit.links.values()) if visit.weighted else len(visit.links):
            self.sums["received"] += DAMPING * amount
            share = DAMPING * amount / total_weight
            for page, weight in visit.links.items():
                rank[page] += share * weight

    def unsettled(self) -> float:
        """Return what fetched pages have received and not passed on."""
        fetched = view(self._graph.sources)[: self._rows.size]
        return float(view(self.rank).take(fetched).sum()) - self.sums["passed_on"]

    def settle(self, tolerance: float = ROUGH, *, exact: bool = False) -> Iterator[None]:
        """Pass on what fetched pages have received since, until little is left."""
        slices, redirects = [], []
        for each in self._slices():
            slices.append(each)
            yield
        for moves in self._redirects():
            redirects.append(moves)
            yield
        sweeps_left = EXACT_WORK // (self._graph.counts["links"] + self._rows.size + 2000)
        moved = math.inf
        while True:
            for old, new in redirects:
                self._follow_redirects(old, new)
                yield
            share = EXACT if exact and sweeps_left > 0 else tolerance
            if moved <= self.sums["passed_on"] * share:
                return
            moved, sweeps_left = 0.0, sweeps_left - 1
            for each in slices:
                moved += self._sweep(*each)
                yield

    def _slices(self) -> Iterator[tuple[int, int, int, int]]:
        """Cut the fetched pages into slices, each with its first and last row and link."""
        row, link, size = 0, 0, self._rows.size
        while row < size:
            ends = view(self._graph.degrees)[row : min(row + SLICE_PAGES, size)].cumsum()
            rows = max(1, int(ends.searchsorted(SLICE_LINKS)))
            links = int(ends[rows - 1])
            yield row, row + rows, link, link + links
            row, link = row + rows, link + links

    def _redirects(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the pages that redirect and where they end up, a slice at a time."""
        graph = self._graph
        pages = list(graph.redirects)
        for start in range(0, len(pages), SLICE_PAGES):
            old = pages[start : start + SLICE_PAGES]
            yield np.array(old), np.array([*map(graph.resolve, old)])

    def _follow_redirects(self, old: np.ndarray, new: np.ndarray) -> None:
        graph, rank = self._graph, edit(self.rank)
        unfetched = view(graph.flags)[old] & FETCHED == 0
        old, new = old[unfetched], new[unfetched]
        earned = rank[old] - self._floor
        rank[old] = self._floor
        np.add.at(rank, new, earned)

    def _sweep(self, start: int, end: int, first_link: int, end_link: int) -> float:
        graph, rank = self._graph, edit(self.rank)
        passed_on = edit(self._passed_on)[start:end]
        degrees = view(graph.degrees)[start:end]
        current = rank.take(view(graph.sources)[start:end])
        fresh = current - passed_on
        passed_on[:] = current
        shares = np.repeat(fresh * DAMPING / np.maximum(degrees, 1), degrees)
        first_weighted = graph.counts.get("first_weighted", end_link)
        if first_weighted < end_link:
            begin = max(first_link, first_weighted)
            weights = view(graph.weights)[begin - first_weighted : end_link - first_weighted]
            shares[begin - first_link :] *= weights
        np.add.at(rank, view(graph.targets)[first_link:end_link].astype(np.intp), shares)
        moved = float(fresh.sum())
        self.sums["passed_on"] += moved
        self.sums["received"] += float(shares.sum())
        return moved
