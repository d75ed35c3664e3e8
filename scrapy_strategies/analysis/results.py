"""The table and the recommendation of a comparison."""

from dataclasses import dataclass
from functools import cached_property

from scrapy_strategies.analysis.measures import Measurement

DEFAULT, ORACLE = "Scrapy's default", "Oracle"
#: Without a budget, the orders are judged at these shares of the crawl.
_SHARES = (0.05, 0.10, 0.25)
# An order is named for PageRank only if it beats the one for items by this factor.
_CLEAR_LEAD = 1.1


@dataclass
class Comparison:
    """What ``compare`` prints, and what its report shows. Items lead if there are any."""

    summary: str
    notes: list[str]
    measurements: list[Measurement]
    #: How many pages and items can be reached.
    pages: int
    items: int
    #: The requests that each order may make, if they are too few for all pages.
    budget: int | None
    #: Whether moments are seconds, and not requests.
    by_time: bool
    #: Whether enough of the graph was replayed to recommend an order.
    is_conclusive: bool

    def table(self) -> list[list[str]]:
        cells = self._cells_for_budget if self.budget else self._cells_at_moments
        header = ["Order", *(title for title, _ in cells(self._default))]
        rows = ([each.name, *(text for _, text in cells(each))] for each in self.measurements)
        return [header, *rows]

    def legend(self) -> list[str]:
        """Return sentences that explain the table."""
        if self.budget:
            lines = [f"Each order stops after {self.budget:,} requests."]
        elif self.by_time:
            whole = _seconds(self._default.moments[-1])
            lines = [
                f"The times are simulated. {DEFAULT} takes {whole} for the whole crawl.",
                '"Top 1% at" is the mean time at which the top pages by PageRank arrive.',
            ]
        else:
            lines = [
                '"At 10%" is the share that is collected once a tenth of the pages is fetched.',
                '"Top 1% at" is the mean fetch position of the top pages by PageRank.',
            ]
        knowledge = "items" if self.items else "PageRank"
        return [
            *lines,
            f"The oracle knows every page's {knowledge}, and picks greedily.",
        ]

    def advice(self) -> list[tuple[str, str]]:
        """Return reasons, each with its line of settings."""
        if not self.is_conclusive:
            return []
        ours = [each for each in self.measurements if each.scheduler]
        when = f"in {self.budget:,} requests" if self.budget else "early"
        for_rank = max(ours, key=self._rank_merit)
        if self.items:
            best = max(ours, key=lambda each: (self._items(each), *self._rank_merit(each)))
            reason = f"Recommended, for the most items {when}"
            if stock := self._items(self._default):
                gain = f"{self._items(best) / stock:.2f} times as many as"
                reason += f" ({'a tie with' if gain.startswith('1.00') else gain} {DEFAULT})"
            reasons = [(reason, best)]
            if self._rank(for_rank) > _CLEAR_LEAD * self._rank(best):
                reasons.append(("If PageRank matters more than items", for_rank))
        else:
            reasons = [(f"Recommended, for the most PageRank {when}", for_rank)]
        return [(reason, f'SCHEDULER = "{each.scheduler}"') for reason, each in reasons]

    @cached_property
    def _default(self) -> Measurement:
        return next(each for each in self.measurements if each.name == DEFAULT)

    @cached_property
    def _moments(self) -> list[float]:
        """When every order is judged."""
        if self.budget:
            return [max(each.moments[-1] for each in self.measurements)]
        if self.by_time:
            # Two digits, so that the headings name the exact moments.
            return [float(f"{self._default.moments[-1] * share:.2g}") for share in _SHARES]
        return [max(1, round(self.pages * share)) for share in _SHARES]

    def _items(self, measurement: Measurement) -> float:
        return float(measurement.at(measurement.item_curve, self._moments).sum())

    def _rank(self, measurement: Measurement) -> float:
        return float(measurement.at(measurement.rank_curve, self._moments).sum())

    def _rank_merit(self, measurement: Measurement) -> tuple[float, float]:
        return round(self._rank(measurement), 3), -measurement.top_moment

    def _cells_for_budget(self, measurement: Measurement) -> list[tuple[str, str]]:
        cells = []
        if self.items:
            items = measurement.item_curve[-1]
            cells.append(("Items", f"{items:,.0f}"))
            cells.append(("Items per request", f"{items / measurement.requests:.2f}"))
        cells.append(("PageRank", f"{measurement.rank_curve[-1]:.1%}"))
        if self.by_time:
            cells.append(("Time", _seconds(measurement.moments[-1])))
        return cells

    def _cells_at_moments(self, measurement: Measurement) -> list[tuple[str, str]]:
        if self.by_time:
            labels = [*map(_seconds, self._moments)]
            top = _seconds(measurement.top_moment)
        else:
            labels = [f"{share:.0%}" for share in _SHARES]
            top = f"{measurement.top_moment:,.0f}"
        curves = {"Items": measurement.item_curve / self.items} if self.items else {}
        curves["PageRank"] = measurement.rank_curve
        cells = [
            (f"{title} at {label}", f"{share:.1%}")
            for title, curve in curves.items()
            for label, share in zip(labels, measurement.at(curve, self._moments), strict=True)
        ]
        return [*cells, ("Top 1% at", top)]


def _seconds(time: float) -> str:
    return f"{time:,.0f} s" if time >= 100 else f"{time:.3g} s"
