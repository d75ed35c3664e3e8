"""PageRank seeded at the start pages, which also measures a crawl's coverage."""

from collections.abc import Iterator, Sequence

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.strategies.flow import Flow, fetched_share, refresh_interval


class SeededRank(Strategy):
    """Follows a crawl without ordering it. Rank enters at the start pages only."""

    needs_links = True

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self.flow = Flow(graph, "seeded", self.column("seeded"))

    def coverage(self) -> float:
        return fetched_share(*self.sums())

    def sums(self) -> tuple[float, float]:
        """Return the rank that pages have received, and that they have passed on."""
        return self.flow.sums["received"], self.flow.sums["passed_on"]

    def started(self, page: int) -> None:
        self.flow.add(page, 1.0)

    def visited(self, visit: Visit) -> None:
        self.flow.push(visit)

    def hand_over(self, page: int) -> Sequence[float]:
        return (self.flow.withdraw(page),)

    def receive(self, page: int, share: Sequence[float]) -> None:
        self.flow.add(page, share[0])

    def refresh_due(self) -> bool:
        since: int = self.graph.counts["fetched"] - self.memory.get("seeded_at", 0)
        return since >= refresh_interval(self.graph)

    def refresh(self) -> Iterator[None]:
        self.memory["seeded_at"] = self.graph.counts["fetched"]
        return self.flow.settle()
