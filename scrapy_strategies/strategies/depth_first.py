"""Depth-first: a stack, in which a page that is linked again moves to the top."""

from collections.abc import Sequence

from scrapy_strategies.graph.records import Visit
from scrapy_strategies.strategies.base import Strategy


class DepthFirst(Strategy):
    """A score is a height on the stack. Start pages lie at the bottom, at 0."""

    scores_start_pages = True

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        if source is not None:
            self.scores[page] = self.memory.get("top", 0) + 1

    def visited(self, visit: Visit) -> None:
        scores, top = self.scores, self.memory.get("top", 0)
        for page in reversed(visit.links):
            top += 1
            scores[page] = top
        self.memory["top"] = top

    def receive(self, page: int, share: Sequence[float]) -> None:
        self.scores[page] = self.memory["top"] = self.memory.get("top", 0) + 1
