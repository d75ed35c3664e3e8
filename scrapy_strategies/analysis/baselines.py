"""The two orders that the others are measured between."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.analysis.web import Web
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.strategies.base import Strategy


class Stack(Strategy):
    """Scrapy's default: the page that was discovered last goes next."""

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        self.scores[page] = page

    def receive(self, page: int, share: Sequence[float]) -> None:
        pass


def oracle(ranks: dict[str, float]) -> type[Strategy]:
    class Oracle(Stack):
        """Knows the whole graph: the discovered page with the highest true PageRank goes next."""

        def discovered(self, page: int, url: str, source: Visit | None) -> None:
            self.scores[page] = ranks[url]

    return Oracle


def rounded(ranks: NDArray[np.float64]) -> list[float]:
    """Keep 12 digits, so that ranks that differ only by rounding errors are ties."""
    fractions, exponents = np.frexp(ranks)
    kept: list[float] = np.ldexp(np.floor(np.ldexp(fractions, 41) + 0.5), exponents - 41).tolist()
    return kept


def best_first(web: Web, score: Callable[[int, int], float]) -> Iterator[int]:
    """Crawl from one start page by scores that never change, several times as fast as a replay.

    *score* takes a page and how many were discovered before it. Of equals, the older goes first.
    """
    discovered = {web.starts[0]}
    waiting = [(0.0, 0, web.starts[0])]
    while waiting:
        page = heappop(waiting)[2]
        yield page
        for target in web.links(page):
            if target not in discovered:
                heappush(waiting, (-score(target, len(discovered)), len(discovered), target))
                discovered.add(target)
