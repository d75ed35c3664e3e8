"""The two orders that the others are measured between."""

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


def oracle(scores: dict[str, float]) -> type[Strategy]:
    class Oracle(Stack):
        """Knows the whole graph: the discovered page with the highest given score goes next."""

        def discovered(self, page: int, url: str, source: Visit | None) -> None:
            self.scores[page] = scores[url]

    return Oracle


def item_scores(web: Web, ranks: list[float]) -> list[float]:
    """Return scores that repeat a greedy crawl for items, in which *ranks* settle ties.

    A page is worth its items for each request, counting the new item pages that it links to.
    """
    assert web.items is not None
    items: list[int] = web.items.tolist()
    discovered = set(web.starts)

    def entry(page: int) -> tuple[float, int, float, int]:
        new = [items[target] for target in web.links(page) if target not in discovered]
        worth = (items[page] + sum(new)) / (1 + len(new) - new.count(0))
        if items[page] and items[page] >= worth:
            return -items[page], 0, -ranks[page], page
        return -worth, -len(new), -ranks[page], page

    scores = [0.0] * len(web)
    score = len(web)
    waiting = sorted(map(entry, discovered))
    while waiting:
        page = heappop(waiting)[-1]
        current = entry(page)  # other pages may have revealed its links meanwhile
        if waiting and current > waiting[0]:
            heappush(waiting, current)
            continue
        scores[page] = score
        score -= 1
        found = [target for target in web.links(page) if target not in discovered]
        discovered.update(found)
        for target in found:
            heappush(waiting, entry(target))
    return scores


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
