"""ItemsFirst: the pages that promise the most items for each request go first.

It learns items per request in a tree, in which each level is the first guess for the next:

    callback > shape of the URL > kind of page > sort of link > group

The shape is above the kind, which adds the host, so that one site teaches the next. A sort of
link is told by its text, by what the linking page gave, and by a sitemap. Long lists are cut into
groups, since one part of a list may give items and another none.

Groups with about the same rate tie, and Importance's scores decide between them.
"""

from __future__ import annotations

from collections import Counter
from math import log, log2

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.kinds import address_of
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import PREFIX
from scrapy_strategies.strategies.grouped import GroupedStrategy
from scrapy_strategies.strategies.importance import Importance
from scrapy_strategies.strategies.yields import ROOT, YieldTree

GROUP_SIZE = 30
#: The bonus of an untried kind, as a share of the way to a sure item.
CURIOSITY = 0.3
#: The most that a kind loses while its requests are in progress.
CAUTION = 0.25
#: What remains of the rate of a suspected trap. A list that holds the items thus keeps going.
TRAP_FACTOR = 0.9
#: In a recrawl, an item from a page that the prior lacks is worth this many known ones.
NEW_PAGE_FACTOR = 2.0
#: An earlier crawl's item count is believed as if it came from this many requests.
PRIOR_REQUESTS = 10
# Scores are steps of 4% in the rate, and rates far below the floor all tie.
SCORE_STEP, RATE_FLOOR = 0.04, 0.05
#: The columns of ``graph.kinds`` that the closing log and ``status`` show.
KIND_FETCHED, KIND_ITEMS = PREFIX + "fetched", PREFIX + "items"


def _score(rate: float) -> int:
    """A rate of exactly 1 falls in the middle of a step, so that rates near it tie."""
    return round(log((rate + RATE_FLOOR) / (1 + RATE_FLOOR)) / SCORE_STEP + 0.499)


def _text_class(text: str) -> str:
    words = text.split(maxsplit=2)
    if len(words) == 1 and words[0].isdigit():
        return "number"
    return "long" if len(words) > 2 else "short" if words else "none"


class ItemsFirst(GroupedStrategy, Importance):
    """A group's score is its expected items per request, with what its pages lead to."""

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self._kinds, self._families = graph.kinds, graph.families
        self._tree = tree = YieldTree(graph.state)
        self._family = tree.nodes.column("family", "I")
        self._is_new = tree.nodes.column("is_new", "B")
        self._kind_fetched = self._kinds.columns.column(KIND_FETCHED, "I")
        self._kind_items = self._kinds.columns.column(KIND_ITEMS, "Q")
        self._latest_node = self._kinds.columns.column(PREFIX + "node", "I")
        self._totals = self.memory.setdefault("totals", {"pages": 0, "giving": 0, "items": 0})
        self._in_progress: dict[Visit, tuple[int, int]] = {}

    def group_score(self, group: int) -> float:
        if not group:
            return _score(0)
        tree, totals = self._tree, self._totals
        # 1 is the rate of the mean page that gives items.
        rate = tree.rate(group) * (totals["giving"] / totals["items"] if totals["items"] else 1)
        if doubt := self._doubt():
            link, kind = self._link_and_kind(group)
            tries = 1 + tree.tries[kind] + tree.in_progress[kind]
            link_tries = 1 + tree.tries[link] + tree.in_progress[link]
            rate += doubt * CURIOSITY * (tries**-0.5 + 0.5 * link_tries**-0.5) * max(0, 1 - rate)
            rate *= 1 - doubt * CAUTION * tree.in_progress[kind] / tries
        if self._is_new[group]:
            rate *= NEW_PAGE_FACTOR
        is_guarded = self.options.trap_guard is not False
        if is_guarded and self._families.is_suspected(self._family[group]):
            return _score(rate * TRAP_FACTOR) - 1
        return _score(rate)

    def refresh_due(self) -> bool:
        """Ranks only break ties here, and sorting anew costs much for each site's groups."""
        since: int = self.graph.counts["fetched"] - self.memory.get("seeded_at", 0)
        return since >= len(self.graph.sites) // 2 and super().refresh_due()

    def dispatched(self, visit: Visit) -> None:
        nodes = self._in_progress[visit] = self._link_and_kind(self.groups[visit.page])
        for node in nodes:
            self._tree.in_progress[node] += 1

    def returned(self, visit: Visit) -> None:
        for node in self._in_progress.pop(visit, ()):
            self._tree.in_progress[node] -= 1

    def arrived(self, links: list[Link]) -> None:
        links = self._ungrouped(links)
        self._group(links, [*map(self._kind_node, links)], "unknown")

    def finished(self, outcome: Outcome) -> None:
        visit, items = outcome.visit, outcome.useful_items
        kind = self._kinds.of_page[visit.page]
        self._kind_fetched[kind] += 1
        self._kind_items[kind] += items
        if outcome.is_continued:
            self.arrived(visit.queued)
            return
        if any(not self._kinds.of_page[page] for page, _ in visit.found):
            self._kinds.classify_links(visit)
        links = self._ungrouped(visit.queued)
        nodes = [*map(self._kind_node, links)]
        # Links to other shards have no request here. They count as the last of their kind did.
        elsewhere = {page for page, _ in visit.found}.difference(each.page for each in visit.queued)
        others = [self._latest_node[self._kinds.of_page[page]] for page in sorted(elsewhere)]
        worth, requests = self._worth(items, Counter([*nodes, *filter(None, others)]))
        if group := self.groups[visit.page]:
            self._tree.learn(group, self._link_and_kind(group)[1], worth, requests)
        self._totals["pages"] += 1
        self._totals["giving"] += items > 0
        self._totals["items"] += items
        self._group(links, nodes, "items" if items else str(min(int(log2(1.25 + worth)), 4)))

    def _doubt(self) -> float:
        """Return about 1 while items tell pages apart, and 0 if all pages give one, or none."""
        pages, giving = self._totals["pages"], self._totals["giving"]
        share: float = (giving + 0.5) / (pages + 1)
        return 0.0 if giving == pages else min(1.0, 40 * share * (1 - share)) ** 2

    def _worth(self, items: float, new_links: Counter[int]) -> tuple[float, float]:
        """Return the items and requests of a page together with those links that raise its rate.

        So a list of twenty sure products is worth 20 items for 21 requests.
        """
        requests = 1.0
        rates = [(self._tree.rate(node), count) for node, count in new_links.items()]
        for rate, count in sorted(rates, reverse=True):
            if rate > items / requests:
                items, requests = items + rate * count, requests + count
        return items, requests

    def _link_and_kind(self, group: int) -> tuple[int, int]:
        link = self._tree.parent[group]
        return link, self._tree.parent[link]

    def _ungrouped(self, links: list[Link]) -> list[Link]:
        """Return the links whose pages have no group yet, and see that those have a kind."""
        links = list({link.page: link for link in links if not self.groups[link.page]}.values())
        unknown = {link.page: link.url for link in links if not self._kinds.of_page[link.page]}
        if unknown:
            self._kinds.classify(list(unknown), [*map(address_of, unknown.values())])
        return links

    def _kind_node(self, link: Link) -> int:
        tree, kind, earlier = self._tree, self._kinds.of_page[link.page], link.earlier_items
        # A replay knows no callbacks, and only start pages commonly have one of their own.
        callback = link.callback if link.source else "<start>"
        top = tree.child(ROOT, f"{callback} {earlier and earlier.bit_length()}")
        if earlier and not tree.requests[top]:
            tree.items[top], tree.requests[top] = PRIOR_REQUESTS * earlier, PRIOR_REQUESTS
        node = tree.child(tree.child(top, self._kinds.shape(link.page)), str(kind))
        self._latest_node[kind] = node
        return node

    def _group(self, links: list[Link], kind_nodes: list[int], source_gave: str) -> None:
        """Put the new links of one page into groups."""
        tree, sizes, placed = self._tree, Counter(kind_nodes), Counter[int]()
        for link, kind in zip(links, kind_nodes, strict=True):
            family = self._families.of_page[link.page]
            sort = f"{_text_class(link.text)} {source_gave} {family} {link.is_new}"
            if link.sitemap_priority is not None:
                sort += f" priority {link.sitemap_priority:.1f}"
            if link.lastmod is not None:
                sort += f" age {int(log2(1 + self.days_since(link.lastmod)))}"
            part = ""
            if sizes[kind] >= GROUP_SIZE:
                part = f"{links[0].page} {placed[kind] // GROUP_SIZE}"
                placed[kind] += 1
            group = self.groups[link.page] = tree.child(tree.child(kind, sort), part)
            self._family[group], self._is_new[group] = family, link.is_new
