"""Keeps the strategy, and the coverage figure beside it, told of what the crawl finds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from scrapy_strategies.graph.graph import (
    ALL_LOGS,
    FETCHED,
    FOREIGN,
    LINK_LOGS,
    SEED,
    Graph,
)
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.graph.state import State, assume_changed
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import PREFIX, LearningStrategy, Strategy
from scrapy_strategies.strategies.importance import Importance
from scrapy_strategies.strategies.prior import Prior
from scrapy_strategies.strategies.seeded import SeededRank
from scrapy_strategies.urls import comparable_url


def signature(strategy: type[Strategy], options: Options) -> list[object]:
    """Saved scores can be used only by a crawl that has the same signature."""
    name = f"{strategy.__module__}.{strategy.__qualname__}"
    return [name, _adds_coverage(strategy, options), *filter(None, [strategy.version])]


def reads_link_texts(strategy: type[Strategy]) -> bool:
    """Texts cost time to find. Importance reads links only for what a sitemap says of them."""
    has_own_hook = strategy.linked not in (Strategy.linked, Importance.linked)
    return has_own_hook or issubclass(strategy, LearningStrategy)


def logs_needed(state: State, strategy: type[Strategy], options: Options) -> set[str]:
    """Return the logs to keep in memory for a crawl that starts or resumes from *state*."""
    if options.graph_export or options.page_export or _must_replay(state, strategy, options):
        return set(ALL_LOGS)
    return set(LINK_LOGS) if strategy.needs_links or options.stop_at_coverage else set()


def _adds_coverage(strategy: type[Strategy], options: Options) -> bool:
    return bool(options.stop_at_coverage) and not issubclass(strategy, SeededRank)


def _must_replay(state: State, strategy: type[Strategy], options: Options) -> bool:
    return state.values.get("signature") not in (None, signature(strategy, options))


class Scoring:
    """Calls the strategy's hooks, and those of the coverage figure if that runs beside it.

    A strategy may write to its columns through NumPy, which they cannot notice. So all that a
    hook is allowed to change is saved after it.
    """

    def __init__(
        self, graph: Graph, strategy: type[Strategy], options: Options, prior: Mapping[str, float]
    ) -> None:
        self._graph = graph
        self._prior = prior if isinstance(prior, Prior) else Prior(prior)
        self._is_saved = graph.state.saved
        #: How many new pages were in the prior, and how many were not.
        self.recalled = self.unrecalled = 0
        #: Records cost time to build, so only a strategy that reads them gets them.
        self.reads_links = strategy.linked is not Strategy.linked
        self.reads_outcomes = strategy.finished is not Strategy.finished
        replay = _must_replay(graph.state, strategy, options)
        if replay:
            self._forget()
        graph.state.values["signature"] = signature(strategy, options)
        self.strategy = strategy(graph, options)
        self.learner = self.strategy if isinstance(self.strategy, LearningStrategy) else None
        self._all = [self.strategy]
        if _adds_coverage(strategy, options):
            self._all.append(SeededRank(graph, options))
        self.seeded = self._all[-1] if isinstance(self._all[-1], SeededRank) else None
        #: Those that recompute their scores now and then.
        self.recomputing = [
            each for each in self._all if type(each).refresh_due is not Strategy.refresh_due
        ]
        if replay:
            self._replay()

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        self.strategy.discovered(page, url, source)
        if self._prior and not self._graph.flags[page] & FOREIGN:
            rank = self._prior.get(comparable_url(url))
            if rank is None:
                self.unrecalled += 1
                self.strategy.not_recalled(page, self._prior.new_page_rank)
            else:
                self.recalled += 1
                self.strategy.recalled(page, rank)

    def linked(self, link: Link) -> None:
        if self._prior.item_counts:
            url = comparable_url(link.url)
            link.earlier_items = self._prior.item_counts.get(url)
            link.is_new = url not in self._prior
        self.strategy.linked(link)
        self._save(link.page)
        if self.learner and link.source:
            link.source.queued.append(link)
        else:
            self.arrived([link])

    def arrived(self, links: list[Link]) -> None:
        if self.learner:
            self.learner.arrived(links)

    def started(self, page: int) -> None:
        for each in self._all:
            each.started(page)
        self._save(page)

    def requeued(self, page: int, source: Visit | None) -> None:
        self.strategy.requeued(page, source)
        self._save(page)

    def visited(self, visit: Visit) -> None:
        for each in self._all:
            each.visited(visit)
        self._save(visit.page, visit.links)

    def finished(self, outcome: Outcome) -> None:
        self.strategy.finished(outcome)
        self._save(outcome.visit.page, outcome.visit.links)

    def hand_over(self, page: int) -> list[Sequence[float]]:
        self._save(page)
        return [each.hand_over(page) for each in self._all]

    def receive(self, page: int, shares: Sequence[Sequence[float]], linked: bool = True) -> None:
        """A share that comes without a new link matters only to a strategy that recomputes."""
        for each, share in zip(self._all, shares, strict=True):
            if linked or each.needs_links:
                each.receive(page, share)
        self._save(page)

    def refresh(self, strategies: list[Strategy]) -> Iterator[None]:
        for each in strategies:
            for _ in each.refresh():
                assume_changed(each.page_columns)
                yield
            assume_changed(each.page_columns)

    def _save(self, page: int, links: Iterable[int] = ()) -> None:
        if self._is_saved:
            assume_changed(self.strategy.page_columns, [page, *links])

    def _forget(self) -> None:
        state = self._graph.state
        state.values.pop("strategy", None)
        state.groups = {name: each for name, each in state.groups.items() if PREFIX not in name}
        for columns in state.groups.values():
            for name in [name for name in columns.named if PREFIX in name]:
                columns.drop(name)

    def _replay(self) -> None:
        """Show a new strategy the crawl so far, in the order in which it happened."""
        graph, urls = self._graph, self._graph.urls()
        known, texts = bytearray(len(graph)), graph.texts()
        results = {page: rest for page, *rest in graph.fetches()} if self.reads_outcomes else {}

        def discover(page: int, source: Visit | None) -> None:
            if not known[page]:
                known[page] = True
                self.discovered(page, urls[page], source)
                if self.reads_links:
                    self.linked(Link(page, urls[page], source, texts.get(page, "")))
                if graph.flags[page] & SEED:
                    self.started(page)
                while page in graph.redirects and not graph.flags[page] & FETCHED:
                    target = graph.redirects[page]
                    discover(target, source)
                    self.receive(target, self.hand_over(page))
                    page = target

        for page in range(len(graph)):
            if graph.flags[page] & SEED:
                discover(page, None)
        for page, links in graph.links():
            discover(page, None)
            visit = Visit(
                page, self.strategy.scores[page], url=urls[page], links=links, weighted=True
            )
            for target in links:
                discover(target, visit)
            self.visited(visit)
            if page in results:
                status, items = results[page]
                self.finished(Outcome(visit, status, items, items))
            else:
                self.arrived(visit.queued)
            for target in links.keys() & graph.redirects.keys():
                if not graph.flags[target] & FETCHED:
                    self.receive(graph.resolve(target), self.hand_over(target))
        for page in range(len(graph)):
            discover(page, None)
        for _ in self.refresh(self._all):
            pass
