"""OPIC, On-line Page Importance Computation: the richest waiting page goes next."""

from collections.abc import Sequence

from scrapy_strategies.graph.records import Visit
from scrapy_strategies.strategies.base import Strategy


class Opic(Strategy):
    """A score is cash. A fetched page splits its cash among its links and keeps none."""

    uses_prior = True

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        self.scores[page] = self.options.opic_new_page_cash

    def started(self, page: int) -> None:
        self.scores[page] += 1 - self.options.opic_new_page_cash

    def recalled(self, page: int, rank: float) -> None:
        self.scores[page] += rank

    def not_recalled(self, page: int, rank: float) -> None:
        self.recalled(page, rank)

    def visited(self, visit: Visit) -> None:
        cash = self.scores
        if total_weight := sum(visit.links.values()):
            share = cash[visit.page] / total_weight
            for page, weight in visit.links.items():
                cash[page] += share * weight
        cash[visit.page] = 0

    def hand_over(self, page: int) -> Sequence[float]:
        """The cash that a page was born with stays: the receiver has its own."""
        kept = min(self.scores[page], self.options.opic_new_page_cash)
        earned, self.scores[page] = self.scores[page] - kept, kept
        return (earned,)

    def receive(self, page: int, share: Sequence[float]) -> None:
        self.scores[page] += share[0]
