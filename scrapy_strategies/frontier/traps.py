"""The trap guard.

``?day=8``, ``?day=9`` and so on are a trap unless they lead to other kinds of page, such as
products, or hold items as the pages of an API do.
"""

import logging

from scrapy_strategies.frontier.relations import Page, Relations
from scrapy_strategies.graph.families import MEMBER, NEW, STEP, VIEW
from scrapy_strategies.graph.graph import FOREIGN, Graph
from scrapy_strategies.graph.kinds import address_of, public_name
from scrapy_strategies.graph.records import Outcome, Visit
from scrapy_strategies.graph.state import view

logger = logging.getLogger(__name__)

#: Finding one more page of a family is no progress if this many wait and none has been tried.
MANY_UNTRIED = 100
#: A suspected family gets another try when the crawl has doubled, and this many fetches more.
RETRY_AFTER = 50
WARN_AFTER = 50
# A guard that only warns must cost next to nothing. It follows every family that it knows, but
# looks for new ones only during the first fetches of each period.
WATCHED_FETCHES, WATCH_PERIOD = 150, 3000
_NAMED_IN_LOG = 20
_TRIED = -1
_DESCRIPTIONS = {
    MEMBER: "more and more pages that give nothing",
    STEP: "a number that counts on and on",
    VIEW: "the same pages or values in ever new URLs",
}


class TrapGuard:
    """Sorts new pages into families, and judges a family by each of its pages that is fetched."""

    def __init__(self, graph: Graph, *, only_warns: bool) -> None:
        self._graph = graph
        self._only_warns = only_warns
        self._kinds, self._families = graph.kinds, graph.families
        self._relations = Relations(graph.state)
        columns = self._families.columns
        self._untried = columns.column("untried", "i")
        self._retry_at = columns.column("retry_at", "I")
        self._totals: dict[str, int] = graph.state.values.setdefault(
            "guard", {"fetched": 0, "giving": 0, "repeating": 0}
        )
        self._fetched_suspects = 0
        #: The kinds that this run has named as traps.
        self.named: set[str] = set()
        #: Pages of other shards that have joined a family, for the router to take.
        self.foreign: list[int] = []

    def holds_back(self, page: int) -> bool:
        family = self._families.of_page[page]
        is_due = self._totals["fetched"] >= self._retry_at[family]
        return self._families.is_suspected(family) and not is_due

    def dispatched(self, page: int) -> None:
        family = self._families.of_page[page]
        if self._families.is_suspected(family):
            self._retry_later(family)

    def join(self, page: int, relation: int, family: int) -> None:
        """Pass a family on to a redirect's target, or to a page that another shard has found."""
        if not self._families.of_page[page]:
            self._families.relation[page], self._families.of_page[page] = relation, family
            if family and self._graph.flags[page] & FOREIGN:
                self.foreign.append(page)

    def inspect(self, visit: Visit) -> None:
        """Sort a page's new links at once. They may be fetched before it has an outcome."""
        totals, outcome = self._totals, visit.outcome
        items = self._items(outcome) if outcome else 0
        totals["fetched"] += 1
        totals["giving"] += items > 0
        totals["repeating"] += bool(outcome and outcome.items and not items)
        own = self._families.of_page[visit.page]
        if visit.found and (not self._only_warns or self._watches(own)):
            visit.leads_on = self._sort_links(visit, own, items)

    def judge(self, outcome: Outcome) -> int:
        """Judge the family of a fetched page. Return that family if it has passed."""
        visit, families, items = outcome.visit, self._families, self._items(outcome)
        own: int = families.of_page[visit.page]
        if not own or outcome.is_continued or outcome.error or visit.repeated:
            return 0
        passed = visit.leads_on or self._passes_by_items(families.relation[visit.page], items)
        self._untried[own] = _TRIED
        was_suspected = families.is_suspected(own)
        families.judge(own, passed)
        if families.is_suspected(own) and not was_suspected:
            self._name(own)
            self._retry_later(own)
        return own if passed else 0

    def _passes_by_items(self, relation: int, items: int) -> bool:
        if relation == MEMBER:
            return items > 0 or not self._items_tell()
        # Several items on a page suggest an API. One item proves nothing, so such a page passes
        # only if there is hardly anything else to fetch.
        if relation == STEP and items == 1:
            return bool(view(self._graph.waiting).sum() <= 1)
        return relation == STEP and items > 1

    def _items(self, outcome: Outcome) -> int:
        return outcome.items if self._only_warns else outcome.useful_items

    def _sort_links(self, visit: Visit, own: int, items: int) -> bool:
        """Put the new links into families. Return whether any of them is progress."""
        families = self._families
        related = self._relate(visit, items)
        leads_on = any(self._is_progress(*each, own) for each in related)
        is_member = families.relation[visit.page] == MEMBER
        for (page, _), (relation, kind) in zip(visit.found, related, strict=True):
            if relation == NEW or (relation == STEP and leads_on):  # as the next page of a list
                family = 0
            elif own and not (leads_on or is_member or relation == MEMBER):
                family = own  # a trap does not escape by changing its shape
            else:
                family = families.number(relation, kind)
            self.join(page, relation, family)
            if family and self._untried[family] != _TRIED:
                self._untried[family] += 1
        return leads_on

    def _relate(self, visit: Visit, items: int) -> list[tuple[int, str]]:
        kinds, families = self._kinds, self._families
        addresses = kinds.classify_links(visit)
        source = Page(address_of(visit.url), kinds.shape(visit.page))
        shapes = [kinds.shape(page) for page, _ in visit.found]
        links = [*map(Page, addresses, shapes, strict=True)]
        all_new = len(links) == len(visit.links)
        relation = families.relation[visit.page]
        related = self._relations.relate(source, relation, items > 0, links, all_new)
        if not self._items_tell():
            return related
        # Random tokens always look new. Where the crawl has items, they must give some.
        breeds = not items and set(shapes) == {source.shape}
        return [
            (MEMBER if how == NEW and (breeds or families.find(MEMBER, kind)) else how, kind)
            for how, kind in related
        ]

    def _items_tell(self) -> bool:
        """Whether items can tell real pages from traps: there are some, and they differ."""
        return self._totals["giving"] > min(self._totals["repeating"], 1)

    def _is_progress(self, relation: int, kind: str, own: int) -> bool:
        if relation != MEMBER:
            return relation == NEW
        family = self._families.find(MEMBER, kind)
        is_doubtful = self._families.is_suspected(family) or self._untried[family] >= MANY_UNTRIED
        return not family or (family != own and not is_doubtful)

    def _retry_later(self, family: int) -> None:
        self._retry_at[family] = 2 * self._totals["fetched"] + RETRY_AFTER

    def _describe(self, family: int) -> tuple[str, str]:
        relation, kind = self._families.describe(family)
        return _DESCRIPTIONS[relation], public_name(kind)

    def _name(self, family: int) -> None:
        description, kind = self._describe(family)
        was_named = self._retry_at[family] or kind in self.named
        if not (was_named or self._only_warns):
            self.named.add(kind)
            level = logging.INFO if len(self.named) <= _NAMED_IN_LOG else logging.DEBUG
            logger.log(level, "Suspected trap (%s): postponing pages like %s", description, kind)

    def _watches(self, family: int) -> bool:
        """Warn once, and say whether a page of *family* that has new links is worth a look."""
        if self._families.is_suspected(family):
            self._fetched_suspects += 1
            if self._fetched_suspects == WARN_AFTER:
                logger.warning(
                    "The crawl seems to be in a trap (%s) at %s. "
                    "STRATEGY_TRAP_GUARD = True postpones such pages.",
                    *self._describe(family),
                )
        is_watching = bool(family) or self._totals["fetched"] % WATCH_PERIOD <= WATCHED_FETCHES
        return is_watching and self._fetched_suspects < WARN_AFTER
