"""How early an order finds what matters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.analysis.web import Web

BUDGETS = (0.05, 0.10, 0.25)


@dataclass
class Measurement:
    """How well one order did."""

    name: str
    #: The path of its scheduler class, unless it is only a baseline.
    scheduler: str | None
    #: The share of all PageRank, and of all items, that is collected after 0, 1, 2... fetches.
    rank_curve: NDArray[np.float64]
    item_curve: NDArray[np.float64] | None
    top_position: float


def at_budgets(curve: NDArray[np.float64]) -> list[float]:
    return [float(curve[max(1, round((len(curve) - 1) * budget))]) for budget in BUDGETS]


class GroundTruth:
    """The true PageRank of the pages that can be reached from the start pages."""

    def __init__(self, web: Web) -> None:
        self.reachable = reachable = web.depths() >= 0
        self.pages = int(reachable.sum())
        self.ranks = web.pagerank(reachable)
        count = min(max(10, self.pages // 100), self.pages)
        self.top = np.argsort(-self.ranks, kind="stable")[:count]
        self._items = None
        if web.items is not None and (total := web.items[reachable].sum()):
            self._items = web.items / total

    def measure(self, name: str, scheduler: str | None, order: Sequence[int]) -> Measurement:
        """A page that the order never fetches counts as coming last."""
        pages = np.array(order, dtype=np.intp)
        positions = np.full(len(self.ranks), self.pages)
        positions[pages] = np.arange(1, len(pages) + 1)

        def curve(values: NDArray[np.float64]) -> NDArray[np.float64]:
            return np.cumsum(np.pad(values[pages], (1, self.pages - len(pages))))

        items = None if self._items is None else curve(self._items)
        return Measurement(
            name, scheduler, curve(self.ranks), items, float(positions[self.top].mean())
        )


def recommend(measurements: list[Measurement]) -> tuple[Measurement, Measurement | None]:
    """Return the best scheduler for PageRank, and for items if that is clearly another one."""
    ours = [each for each in measurements if each.scheduler]
    best = max(
        ours, key=lambda each: (round(sum(at_budgets(each.rank_curve)), 3), -each.top_position)
    )

    def items(measurement: Measurement) -> float:
        return 0.0 if measurement.item_curve is None else sum(at_budgets(measurement.item_curve))

    for_items = max(ours, key=items)
    return best, for_items if items(for_items) > 1.1 * items(best) else None
