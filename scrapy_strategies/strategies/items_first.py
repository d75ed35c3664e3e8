"""ItemsFirst: the pages that promise the most items for each request go first.

    score = rate * importance ** TIE_POWER

``ItemModel`` gives the rate. It is rounded to steps of 4%, and the power is so small that
importance decides only between pages on one step.
"""

from collections.abc import Iterator
from math import exp, log

import numpy as np

from scrapy_strategies.graph.graph import FETCHED, Graph
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.graph.state import edit, view
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import PREFIX, LearningStrategy
from scrapy_strategies.strategies.flow import SLICE_PAGES
from scrapy_strategies.strategies.importance import Importance
from scrapy_strategies.strategies.item_model import ItemModel

RATE_STEP, TIE_POWER = 0.04, 4e-5
#: Rates far below this all tie.
RATE_FLOOR = 0.01
#: What remains of the rate of a suspected trap. A list that holds the items thus keeps going.
TRAP_FACTOR = 0.9
#: All rates are computed anew once the squared errors of the predictions add up to this.
SURPRISE_TO_REFRESH = 0.5
#: The same follows if this many of the best pages fall back before one is handed out.
MOST_RECHECKS = 32
# To bound that work, each request earns the rating of some pages, and a little can be saved up.
RATINGS_PER_REQUEST, RATINGS_SAVED = 300, 300_000
_LEAST_IMPORTANCE = 1e-300


class ItemsFirst(LearningStrategy, Importance):
    """A page waits at the lowest rate until the page that links to it has an outcome."""

    version = 1

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self.model = ItemModel(graph, self.memory, self.days_since)
        self._link_of, self._families = self.model.features.link_of, graph.families
        self._step = graph.pages.column(PREFIX + "step", "h")
        self._tie = graph.pages.column(PREFIX + "tie", "d")
        self._trap_factor = 1.0 if options.trap_guard is False else TRAP_FACTOR
        self._rechecks = 0
        self.memory.setdefault("surprise", 0.0)
        self.memory.setdefault("ratings", RATINGS_SAVED)

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        super().discovered(page, url, source)
        self._tie[page] = tie = _LEAST_IMPORTANCE**TIE_POWER
        self.scores[page] = RATE_FLOOR * tie

    def arrived(self, links: list[Link]) -> None:
        for page in self.model.describe(links):
            self._move(page, self._step_of(page))

    def dispatched(self, visit: Visit) -> None:
        self._rechecks = 0
        self.model.dispatched(visit)

    def returned(self, visit: Visit) -> None:
        self.model.returned(visit)

    def finished(self, outcome: Outcome) -> None:
        memory, before = self.memory, self.model.common_chance
        pages, error = self.model.learn(outcome)
        if self.model.common_chance != before:
            memory["surprise"] += SURPRISE_TO_REFRESH
        elif before is None:
            memory["surprise"] += error
        most = RATINGS_SAVED + 2 * self._refresh_cost()
        memory["ratings"] = min(memory["ratings"] + RATINGS_PER_REQUEST, most)
        for page in pages:
            self._move(page, self._step_of(page))

    def recheck(self, page: int) -> bool:
        if not self._link_of[page] or self._rechecks == MOST_RECHECKS:
            return False
        step = self._step_of(page)
        if step >= self._step[page] - 1:
            return False
        self._move(page, step)
        self._rechecks += 1
        if self._rechecks == MOST_RECHECKS:
            self.memory["surprise"] += SURPRISE_TO_REFRESH
        return True

    def refresh_due(self) -> bool:
        return self._is_surprised() or super().refresh_due()

    def refresh(self) -> Iterator[None]:
        if self._is_surprised():
            self.memory["ratings"] -= self._refresh_cost()
        self.memory["surprise"] = 0.0
        if super().refresh_due():
            yield from super().refresh()
        for start in range(0, len(self.graph), SLICE_PAGES):
            self._rate_slice(start)
            yield

    def _refresh_cost(self) -> int:
        """In pages rated. Sorting the queue anew costs far more for a site than for a page."""
        graph = self.graph
        return len(graph) - graph.counts["fetched"] + 1000 + 30 * len(graph.sites)

    def _is_surprised(self) -> bool:
        """The fewer ratings are left, the greater the surprise has to be."""
        spare = (self.memory["ratings"] - self._refresh_cost()) / RATINGS_SAVED
        return bool(self.memory["surprise"] * min(spare, 1) >= SURPRISE_TO_REFRESH)

    def _step_of(self, page: int) -> int:
        rate = 1 + self.model.rate(page) / RATE_FLOOR
        if self._families.is_suspected(self._families.of_page[page]):
            rate *= self._trap_factor
        return round(log(rate) / RATE_STEP)

    def _move(self, page: int, step: int) -> None:
        self._step[page] = step
        self.scores[page] = RATE_FLOOR * exp(step * RATE_STEP) * self._tie[page]

    def _rate_slice(self, start: int) -> None:
        rows = slice(start, start + SLICE_PAGES)
        is_unfetched = view(self.graph.flags)[rows] & FETCHED == 0
        pages = start + np.flatnonzero((view(self._link_of)[rows] > 0) & is_unfetched)
        rates = 1 + self.model.rates(pages) / RATE_FLOOR
        rates[self._families.are_suspected(pages)] *= self._trap_factor
        edit(self._step)[pages] = np.round(np.log(rates) / RATE_STEP)
        self._combine_slice(rows)

    def _score(self, pages: list[int]) -> None:
        super()._score(pages)
        scores, step, tie = self.scores, self._step, self._tie
        for page in pages:
            tie[page] = (scores[page] + _LEAST_IMPORTANCE) ** TIE_POWER
            scores[page] = RATE_FLOOR * exp(step[page] * RATE_STEP) * tie[page]

    def _score_slice(self, pages: slice) -> None:
        super()._score_slice(pages)
        edit(self._tie)[pages] = (view(self.scores)[pages] + _LEAST_IMPORTANCE) ** TIE_POWER
        self._combine_slice(pages)

    def _combine_slice(self, pages: slice) -> None:
        rates = RATE_FLOOR * np.exp(view(self._step)[pages] * RATE_STEP)
        edit(self.scores)[pages] = rates * view(self._tie)[pages]
