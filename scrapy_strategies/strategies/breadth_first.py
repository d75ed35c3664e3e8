"""Breadth-first: level by level."""

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy

#: Start pages after this many join the next level, or an endless list would never end level 0.
LEVEL_ZERO_PAGES = 10_000


class BreadthFirst(Strategy):
    """A score is minus the level."""

    scores_start_pages = True

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self.barrier = options.bfs_strict

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        self.requeued(page, source)

    def requeued(self, page: int, source: Visit | None) -> None:
        if source is not None:
            self.scores[page] = source.score - 1
            return
        unlinked = self.memory["unlinked"] = self.memory.get("unlinked", 0) + 1
        if unlinked > LEVEL_ZERO_PAGES:
            self.scores[page] = self.memory.get("current", 0) - 1
        else:
            self.scores[page] = 0

    def visited(self, visit: Visit) -> None:
        scores, next_level = self.scores, visit.score - 1
        self.memory["current"] = visit.score
        for page in visit.links:
            if scores[page] < next_level:
                scores[page] = next_level
