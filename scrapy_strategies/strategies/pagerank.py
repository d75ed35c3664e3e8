"""Partial PageRank: PageRank over the fetched and waiting pages, recomputed now and then."""

from collections.abc import Iterator, Sequence

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.strategies.flow import PRIOR_WEIGHT, Flow, refresh_interval

SMALL_GRAPH_LINKS = 500


class PartialPageRank(Strategy):
    """A score is rank, on a scale where a page without in-links has 1."""

    needs_links = True
    uses_prior = True

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self.flow = Flow(graph, "pagerank", self.scores, floor=1.0)

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        self.flow.add(page, 1.0)

    def recalled(self, page: int, rank: float) -> None:
        self.flow.add(page, rank * PRIOR_WEIGHT)

    def not_recalled(self, page: int, rank: float) -> None:
        self.recalled(page, rank)

    def visited(self, visit: Visit) -> None:
        self.flow.push(visit)  # the temporary ranks

    def hand_over(self, page: int) -> Sequence[float]:
        return (self.flow.withdraw(page),)

    def receive(self, page: int, share: Sequence[float]) -> None:
        self.flow.add(page, share[0])

    def refresh_due(self) -> bool:
        since: int = self.graph.counts["fetched"] - self.memory.get("refreshed_at", 0)
        return since >= (self.options.pagerank_every or refresh_interval(self.graph))

    def refresh(self) -> Iterator[None]:
        self.memory["refreshed_at"] = self.graph.counts["fetched"]
        # A fixed K asks for the textbook's order, down to its ties.
        exact = bool(self.options.pagerank_every) or self.graph.counts["links"] < SMALL_GRAPH_LINKS
        return self.flow.settle(exact=exact)
