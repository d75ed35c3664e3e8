"""A graph with the conditions under which each order crawls it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.analysis.baselines import Stack, best_first, item_scores, oracle, rounded
from scrapy_strategies.analysis.measures import has_items
from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.analysis.web import Web
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy

_BATCH_PAGES = 4096


class Arrivals(NamedTuple):
    """Some pages in fetch order and, under a delay, the time at which each arrives."""

    pages: list[int]
    times: list[float]


#: One order's replay. It is pickled where processes are spawned and not forked.
Crawl = Callable[[], Iterator[Arrivals]]


@dataclass
class Replayer:
    """Its methods give the pages of *web* in fetch order, until the budget is spent."""

    web: Web
    options: Options
    prior: dict[str, float]
    concurrency: int
    per_host: int
    delay: float
    latency: float

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"web": replace(self.web)}  # its cached views cannot be pickled

    def replay(self, strategy: type[Strategy]) -> Iterator[Arrivals]:
        replay = Replay(
            self.web,
            strategy,
            self.options,
            self.prior if strategy.uses_prior else None,
            concurrency=self.concurrency,
            per_host=self.per_host,
            delay=self.delay,
            latency=self.latency,
        )
        return self._batches(replay, (lambda: replay.now + self.latency) if self.delay else None)

    def stack(self) -> Iterator[Arrivals]:
        if self._needs_frontier():
            return self.replay(Stack)
        return self._batches(best_first(self.web, lambda page, number: number))

    def oracle(self, ranks: NDArray[np.float64]) -> Iterator[Arrivals]:
        scores = rounded(ranks)
        if has_items(self.web):
            scores = item_scores(self.web, scores)
        if self._needs_frontier():
            return self.replay(oracle(dict(zip(self.web.urls, scores, strict=True))))
        return self._batches(best_first(self.web, lambda page, number: scores[page]))

    def _batches(
        self, order: Iterable[int], clock: Callable[[], float] | None = None
    ) -> Iterator[Arrivals]:
        pages = islice(order, min(self.options.budget or len(self.web), len(self.web)))
        while True:
            batch = Arrivals([], [])
            for page in islice(pages, _BATCH_PAGES):
                batch.pages.append(page)
                if clock:
                    batch.times.append(clock())
            if not batch.pages:
                return
            yield batch

    def _needs_frontier(self) -> bool:
        """Whether anything but its score decides when a page is fetched."""
        options, web = self.options, self.web
        limited = options.site_budget or options.trap_guard or options.stop_at_coverage
        timed = self.delay or self.concurrency > 1
        return bool(limited or timed or web.redirects or len(web.starts) > 1)
