"""What the frontier asks of an order that learns about groups of alike pages."""

from __future__ import annotations

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.records import Link, Visit
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy


class GroupedStrategy(Strategy):
    """The best group goes next. Between equal groups and within one, ``scores`` decide.

    A page is in group 0 until ``finished`` groups the links in ``visit.queued``, or ``arrived``
    does. It then stays in its group. Suspected traps are left to ``group_score``.
    """

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self.groups = graph.pages.column("strategy.group", "I")

    def group_score(self, group: int) -> float:
        """Asked now and then; see ``frontier.groups``. It must change nothing."""
        return 0.0

    def arrived(self, links: list[Link]) -> None:
        """Group links that no outcome in this frontier will account for."""

    def dispatched(self, visit: Visit) -> None:
        """A request has been handed out."""

    def returned(self, visit: Visit) -> None:
        """A request is no longer in progress, with or without an outcome."""
