"""The two orders that the others are measured between."""

from __future__ import annotations

from collections.abc import Sequence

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
