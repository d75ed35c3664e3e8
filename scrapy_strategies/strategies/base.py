"""What the frontier asks of a crawl order."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.options import Options

#: Saved columns, and groups of them, whose names start with this belong to the strategy.
PREFIX = "strategy."


class Strategy:
    """A crawl order: the waiting page with the highest score goes next.

    Override only the hooks that you need. Keep state in ``scores``, in columns and in
    ``memory``: those are saved with the job, and other attributes are not.
    """

    #: Keep every link in memory, for ``graph.links()``.
    needs_links: ClassVar[bool] = False
    #: Order by ``site_score`` first, and by ``scores`` within a site.
    scores_sites: ClassVar[bool] = False
    #: Order start requests by score alone, instead of first and then in turns.
    scores_start_pages: ClassVar[bool] = False
    #: The default of ``STRATEGY_TRAP_GUARD``.
    guards_traps: ClassVar[bool] = False
    #: Whether ``STRATEGY_PRIOR`` has an effect, through ``recalled``.
    uses_prior: ClassVar[bool] = False
    #: Raise this when the saved state changes its meaning. A resumed job is then replayed.
    version: ClassVar[int] = 0
    #: Start no page while one with a higher score is waiting or being fetched.
    barrier = False

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph = graph
        self.options = options
        #: Every array that ``column`` has returned.
        self.page_columns: list[array[float]] = []
        self.scores = self.column("scores")
        #: A few values that JSON can hold.
        self.memory: dict[str, Any] = graph.state.values.setdefault("strategy", {})

    def column(self, name: str, typecode: str = "d") -> array[float]:
        """Return an array with a number for each page, 0 at first."""
        column = self.graph.pages.column(PREFIX + name, typecode)
        if not any(column is each for each in self.page_columns):
            self.page_columns.append(column)
        return column

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        """Give a new page its first score. No page links to it if *source* is None."""

    def linked(self, link: Link) -> None:
        """A request has been queued for ``link.page``. Change that page's score."""

    def started(self, page: int) -> None:
        """A discovered page turns out to be a start page."""

    def recalled(self, page: int, rank: float) -> None:
        """An earlier crawl gave a new page this PageRank, where the mean page has 1."""

    def not_recalled(self, page: int, rank: float) -> None:
        """The earlier crawl lacks a new page. With *rank* it would go before most known pages."""

    def requeued(self, page: int, source: Visit | None) -> None:
        """A page that was handed out before is requested again, and not as a retry."""

    def visited(self, visit: Visit) -> None:
        """Change the scores of ``visit.page`` and ``visit.links``. Called once for each page."""

    def finished(self, outcome: Outcome) -> None:
        """A fetch has ended. Change the scores of its visit's page and links."""

    def site_score(self, site: int) -> float:
        """Asked again whenever a page of the site is queued, moved or handed out."""
        return 0.0

    def hand_over(self, page: int) -> Sequence[float]:
        """Give up what a page has earned: it redirects, or it belongs to another shard."""
        return (self.scores[page],)

    def receive(self, page: int, share: Sequence[float]) -> None:
        """Credit a page with what ``hand_over`` returned."""
        self.scores[page] = max(self.scores[page], share[0])

    def refresh_due(self) -> bool:
        """Asked after each fetched page."""
        return False

    def refresh(self) -> Iterator[None]:
        """Change any scores, yielding every few milliseconds. The queue is then sorted anew."""
        return iter(())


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
