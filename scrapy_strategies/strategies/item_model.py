"""What ItemsFirst has learned: how many items a request for a page promises."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.kinds import address_of
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.graph.state import view
from scrapy_strategies.strategies.base import PREFIX
from scrapy_strategies.strategies.features import GAVE_EARLIER, GAVE_NONE_EARLIER, Features
from scrapy_strategies.strategies.regression import Regression

#: The bonus of an untried kind, as a share of the way to a sure item. It shrinks with the share of
#: tried kinds that gave items, which starts as if a few had.
CURIOSITY, KINDS_IN_DOUBT = 0.6, 10
#: The most that a kind loses while its requests are in progress.
CAUTION = 0.25
#: After this many pages without any item, importance decides until the first item comes.
PAGES_TO_EXPLORE = 100
#: In a recrawl, an item from a page that the prior lacks is worth this many known ones.
NEW_PAGE_FACTOR = 2.0
#: The first weight of having given items in the earlier crawl.
PRIOR_WEIGHT = 4.0
#: The columns of ``graph.kinds`` that the closing log and ``status`` show.
KIND_FETCHED, KIND_ITEMS = PREFIX + "fetched", PREFIX + "items"


class ItemModel:
    """Two regressions over a link's features: the chance of an item, and the worth as a list.

    A rate of 1 stands for a sure page with the mean number of items.
    """

    def __init__(
        self, graph: Graph, memory: dict[str, Any], days_since: Callable[[float], float]
    ) -> None:
        self._kinds = graph.kinds
        self.features = features = Features(graph, days_since)
        self.chance = Regression(features.rows, "item")
        self._worth = Regression(features.rows, "list", bias=-1.0)
        self._earlier_items = features.links.column("earlier_items", "H")
        self._is_new = features.links.column("is_new", "B")
        kinds = self._kinds.columns
        self._fetched, self._items = kinds.column(KIND_FETCHED, "I"), kinds.column(KIND_ITEMS, "Q")
        self._giving = kinds.column(PREFIX + "giving", "I")
        self._in_progress = kinds.column(None, "I")
        self._kind_in_progress: dict[Visit, int] = {}
        self._of_kind = self._fetched, self._giving, self._items, self._in_progress
        if "totals" not in memory:
            names = "pages", "giving", "items", "kinds", "giving_kinds", "has_prior"
            memory["totals"] = dict.fromkeys(names, 0)
            self.chance.weights[GAVE_EARLIER] = PRIOR_WEIGHT
            self.chance.weights[GAVE_NONE_EARLIER] = -PRIOR_WEIGHT
        self._totals = memory["totals"]

    @property
    def common_chance(self) -> int | None:
        """Return 1 if every page gives items, 0 if none does, and None if pages differ."""
        totals = self._totals
        if totals["has_prior"]:
            return None
        if totals["giving"] == totals["pages"]:
            return 1
        return None if totals["giving"] or totals["pages"] <= PAGES_TO_EXPLORE else 0

    def describe(self, links: list[Link], source_gave: str = "unknown") -> list[int]:
        """Note the features of those links that are the first to their pages. Return the pages."""
        link_of = self.features.link_of
        first = {link.page: link for link in reversed(links) if not link_of[link.page]}
        links = [*reversed(first.values())]
        unknown = {link.page: link.url for link in links if not self._kinds.of_page[link.page]}
        if unknown:
            self._kinds.classify(list(unknown), [*map(address_of, unknown.values())])
        self.features.add(links, source_gave)
        for link in links:
            if link.is_new:
                self._is_new[link_of[link.page]] = True
            elif link.earlier_items:
                self._earlier_items[link_of[link.page]] = min(link.earlier_items, 65_535)
                self._totals["has_prior"] = True
        return [link.page for link in links]

    def dispatched(self, visit: Visit) -> None:
        kind = self._kind_in_progress[visit] = self._kinds.of_page[visit.page]
        self._in_progress[kind] += 1

    def returned(self, visit: Visit) -> None:
        if visit in self._kind_in_progress:
            self._in_progress[self._kind_in_progress.pop(visit)] -= 1

    def learn(self, outcome: Outcome) -> tuple[list[int], float]:
        """Return the pages that now have features, and the squared error of the predictions."""
        visit, items, link_of = outcome.visit, outcome.useful_items, self.features.link_of
        kind = self._kinds.of_page[visit.page]
        self._totals["kinds"] += not self._fetched[kind]
        self._fetched[kind] += 1
        self._items[kind] += items
        if outcome.is_continued:  # a redirect's target is judged by the link that led to it
            for link in visit.queued:
                link_of[link.page] = link_of[link.page] or link_of[visit.page]
            return [link.page for link in visit.queued], 0.0
        self._totals["giving_kinds"] += items > 0 and not self._giving[kind]
        self._giving[kind] += items > 0
        self._totals["pages"] += 1
        self._totals["giving"] += items > 0
        self._totals["items"] += items
        if any(not self._kinds.of_page[page] for page, _ in visit.found):
            self._kinds.classify_links(visit)
        pages = self.describe(visit.queued, "items" if items else "none")
        if not link_of[visit.page]:
            return pages, 0.0
        own = self.features.of(visit.page)
        error = self.chance.learn(own, items > 0) ** 2
        self.features.tell_siblings(visit.page, items > 0)
        if not items and self.common_chance is None:
            error += self._worth.learn(own, self._worth_as_list(visit, pages)) ** 2
        return pages, error

    def rate(self, page: int) -> float:
        chance: float | None = self.common_chance
        link, kind, worth = self.features.link_of[page], self._kinds.of_page[page], None
        if chance is None:
            features = self.features.of(page)
            chance, worth = self.chance.predict(features), self._worth.predict(features)
        of_kind = [column[kind] for column in self._of_kind]
        rate: float = self._rate(
            chance, worth, self._earlier_items[link], self._is_new[link], of_kind
        )
        return rate

    def rates(self, pages: NDArray[Any]) -> NDArray[Any]:
        """Like ``rate``, for many pages."""
        chance: Any = self.common_chance
        links, kinds = view(self.features.link_of)[pages], view(self._kinds.of_page)[pages]
        worth = None
        if chance is None:
            features = self.features.of_many(pages)
            chance, worth = self.chance.predict_many(features), self._worth.predict_many(features)
        of_kind = [view(column)[kinds].astype(float) for column in self._of_kind]
        rates: NDArray[Any] = self._rate(
            chance, worth, view(self._earlier_items)[links], view(self._is_new)[links], of_kind
        )
        return rates

    def _rate(self, chance: Any, worth: Any, earlier: Any, is_new: Any, of_kind: list[Any]) -> Any:
        """Takes numbers or arrays. There is no *worth* while all pages give items, or none."""
        fetched, giving, items, in_progress = of_kind
        totals = self._totals
        mean = totals["items"] / totals["giving"] if totals["giving"] else 1
        items_if_any = earlier + (earlier == 0) * (items + mean) / (giving + 1)
        rate = chance * items_if_any / mean
        if worth is not None:
            tries = 1 + fetched + in_progress
            luck = (totals["giving_kinds"] + KINDS_IN_DOUBT) / (totals["kinds"] + KINDS_IN_DOUBT)
            rate += (1 - chance) * (worth + CURIOSITY * luck / tries**2)
            rate *= 1 - CAUTION * in_progress / tries
        return rate * NEW_PAGE_FACTOR**is_new

    def _worth_as_list(self, visit: Visit, pages: list[int]) -> float:
        """Return the items per request of a page together with the best of its new links.

        So a list of twenty sure products is worth 20 items for 21 requests.
        """
        chances = [self.chance.predict(self.features.of(page)) for page in pages]
        for page, _ in visit.found:
            if not self.features.link_of[page]:  # another shard's, so only its kind is known
                kind = self._kinds.of_page[page]
                chances.append(self._giving[kind] / (self._fetched[kind] + 1))
        items, requests = 0.0, 1
        for chance in sorted(chances, reverse=True):
            if chance <= items / requests:
                break
            items, requests = items + chance, requests + 1
        return items / requests
