"""How early an order finds what matters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.analysis.web import Web

Curve = NDArray[np.float64]

# Simulated times are sums of floats, so one that should equal a moment may be just past it.
_ROUNDING = 1e-9


@dataclass
class Measurement:
    """How well one order did. A *moment* is a number of requests, or a time in seconds."""

    name: str
    #: The path of its scheduler class, unless it is only a baseline.
    scheduler: str | None
    #: The moment at which 0, 1, 2... pages have been fetched.
    moments: Curve
    #: The share of all PageRank that is collected by each of those moments.
    rank_curve: Curve
    #: The number of items that is collected by each of them.
    item_curve: Curve
    #: The mean moment of the top pages by PageRank.
    top_moment: float

    @property
    def requests(self) -> int:
        return len(self.moments) - 1

    def at(self, curve: Curve, moments: Sequence[float] | Curve) -> Curve:
        """Return what one of the curves has reached by each of *moments*."""
        limits = np.multiply(moments, 1 + _ROUNDING)
        return curve[np.searchsorted(self.moments, limits, side="right") - 1]


def has_items(web: Web) -> bool:
    """Whether a page that can be reached is known to give an item."""
    return web.items is not None and bool(web.items[web.depths() >= 0].any())


class GroundTruth:
    """The true PageRank and the items of the pages that can be reached from the start pages."""

    def __init__(self, web: Web) -> None:
        self.reachable = reachable = web.depths() >= 0
        self.pages = int(reachable.sum())
        self.ranks = web.pagerank(reachable)
        count = min(max(10, self.pages // 100), self.pages)
        self.top = np.argsort(-self.ranks, kind="stable")[:count]
        self.items = np.zeros(len(web)) if web.items is None else web.items * reachable

    def measure(
        self,
        name: str,
        scheduler: str | None,
        order: Sequence[int],
        times: Sequence[float] = (),
        end: float | None = None,
    ) -> Measurement:
        """Measure by the *times* at which the pages arrive, or without them by fetch position.

        A page that the order never fetches counts as coming at the *end*, or else last.
        """
        pages = np.array(order, dtype=np.intp)
        moments = np.array(times) if len(times) else np.arange(1.0, len(pages) + 1)
        moment_of = np.full(len(self.ranks), float(end or self.pages))
        moment_of[pages] = moments
        return Measurement(
            name,
            scheduler,
            np.pad(moments, (1, 0)),
            np.pad(self.ranks[pages], (1, 0)).cumsum(),
            np.pad(self.items[pages], (1, 0)).cumsum(dtype=float),
            float(moment_of[self.top].mean()),
        )
