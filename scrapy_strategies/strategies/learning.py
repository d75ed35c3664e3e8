"""What the frontier asks of an order in which each outcome may change every score."""

from scrapy_strategies.graph.records import Link, Visit
from scrapy_strategies.strategies.base import Strategy


class LearningStrategy(Strategy):
    """Its ``finished`` scores the links in ``visit.queued``. It ranks suspected traps by itself.

    Between two calls of ``refresh`` its scores go out of date, so the best page is checked again.
    """

    def arrived(self, links: list[Link]) -> None:
        """Score links that no outcome in this frontier will account for."""

    def recheck(self, page: int) -> bool:
        """Score the page that is about to go next. Return whether its score has fallen."""
        return False

    def dispatched(self, visit: Visit) -> None:
        """A request has been handed out."""

    def returned(self, visit: Visit) -> None:
        """A request is no longer in progress, with or without an outcome."""
