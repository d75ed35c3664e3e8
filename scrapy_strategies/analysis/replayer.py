"""A graph with the conditions under which each order crawls it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.analysis.baselines import Stack, best_first, oracle, rounded
from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.analysis.web import Web
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy


@dataclass
class Replayer:
    """Its methods give the pages of *web* in fetch order."""

    web: Web
    options: Options
    prior: dict[str, float]
    concurrency: int
    per_host: int
    delay: float
    latency: float

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"web": replace(self.web)}  # its cached views cannot be pickled

    def replay(self, strategy: type[Strategy]) -> Iterable[int]:
        return Replay(
            self.web,
            strategy,
            self.options,
            self.prior if strategy.uses_prior else None,
            concurrency=self.concurrency,
            per_host=self.per_host,
            delay=self.delay,
            latency=self.latency,
        )

    def stack(self) -> Iterable[int]:
        if self._needs_frontier():
            return self.replay(Stack)
        return best_first(self.web, lambda page, number: number)

    def oracle(self, ranks: NDArray[np.float64]) -> Iterable[int]:
        scores = rounded(ranks)
        if self._needs_frontier():
            return self.replay(oracle(dict(zip(self.web.urls, scores, strict=True))))
        return best_first(self.web, lambda page, number: scores[page])

    def _needs_frontier(self) -> bool:
        """Whether anything but its score decides when a page is fetched."""
        options, web = self.options, self.web
        limited = options.site_budget or options.trap_guard or options.stop_at_coverage
        return bool(limited or self.concurrency > 1 or web.redirects or len(web.starts) > 1)
