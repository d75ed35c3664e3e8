"""Which pages are lists: those through which the spider reaches others."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.graph.graph import FOREIGN, REQUESTED, SEED, Graph
from scrapy_strategies.graph.state import edit, view
from scrapy_strategies.rounds.history import GAVE_ITEMS, HAS_ANSWERED, IS_LIST, LEADS_ON, History


def note_lists(history: History, graph: Graph) -> None:
    """Work out the lists and the depths from the links of a round that is over.

    Which page was first to link to another depends on the order of the crawl. So the links are
    followed again here, through pages without items wherever that is possible. A product does not
    become a list by linking to a related one.
    """
    row_of = view(history.row_of_page)[: len(graph)].astype(np.intp) - 1
    pages = np.flatnonzero(row_of >= 0)
    if not len(pages):
        return
    rows = row_of[pages]
    has_items = np.zeros(len(graph), bool)
    has_items[pages] = history.having(GAVE_ITEMS)[rows]

    links = _Links(graph)
    depths = links.follow(np.zeros(len(graph), bool)).depths
    edit(history.depth)[rows] = np.minimum(depths[pages], 255)

    has_answered = history.having(HAS_ANSWERED)[rows]
    is_known_empty = np.zeros(len(graph), bool)
    is_known_empty[pages] = has_answered & ~has_items[pages]
    is_list = _leads_to_items(links.follow(has_items), has_items, is_known_empty)
    is_list[pages] |= history.having(LEADS_ON)[rows]
    # The last page of an API and an empty category lead nowhere yet, unlike most of their kind.
    groups, kinds = (
        _lists_and_others(history.values(column)[rows], is_list[pages], has_answered)
        for column in (history.group, history.kind)
    )
    is_list[pages] |= (groups[0] >= groups[1]) | (kinds[0] >= np.maximum(kinds[1], 1))
    for page in graph.redirects:
        target = graph.resolve(page)
        is_list[page] |= is_list[target] or bool(graph.flags[target] & FOREIGN)
    # A page that has failed stays what it was. If it has never worked, it is like its kind.
    is_judged = has_answered | (history.values(history.last_visit)[rows] == 0)
    history.set_flag(IS_LIST, rows[is_judged], is_list[pages[is_judged]])


class _Tree(NamedTuple):
    """For each page, the one that first reached it or -1, and its depth; the pages in order."""

    parents: NDArray[np.intp]
    depths: NDArray[np.intp]
    order: list[int]


def _leads_to_items(
    tree: _Tree, has_items: NDArray[np.bool_], is_known_empty: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return the lists. A page with items is one only if a page behind it may give items too."""
    is_list, may_give = np.zeros(len(has_items), bool), (~is_known_empty).tolist()
    parents = tree.parents.tolist()
    for page in reversed(tree.order):
        if (parent := parents[page]) >= 0:
            may_give[parent] |= may_give[page]
            is_list[parent] |= may_give[page] or not has_items[parent]
    return is_list


def _lists_and_others(
    groups: NDArray[np.uint32], is_list: NDArray[np.bool_], counts: NDArray[np.bool_]
) -> list[NDArray[Any]]:
    """Return for each page how many of its group are lists, and how many are not."""
    _, numbers = np.unique(groups, return_inverse=True)
    return [np.bincount(numbers, each & counts)[numbers] for each in (is_list, ~is_list)]


class _Links:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._targets = view(graph.targets)
        self._begin, self._end = np.zeros((2, len(graph)), np.intp)
        self._end[view(graph.sources)] = ends = np.cumsum(view(graph.degrees))
        self._begin[view(graph.sources)] = ends - view(graph.degrees)
        # In a worker's shard, pages are also reached from other shards, at their tickets' depth.
        tickets = graph.state.columns("tickets")
        self._depths = np.zeros(len(graph), np.intp)
        pages, depths = (view(tickets.named[name])[1 : tickets.size] for name in ("page", "depth"))
        self._depths[pages] = depths

    def follow(self, goes_last: NDArray[np.bool_]) -> _Tree:
        """Go breadth-first from the start pages."""
        graph, depths = self._graph, self._depths.copy()
        flags = view(graph.flags)[: len(graph)]
        is_reached, parents, order = flags & SEED > 0, np.full(len(graph), -1), list[int]()
        first, last = deque(np.flatnonzero(is_reached).tolist()), deque[int]()
        others = iter(np.flatnonzero(flags & REQUESTED).tolist())
        while True:
            if first or last:
                page = (first or last).popleft()
            elif (page := next((each for each in others if not is_reached[each]), -1)) < 0:
                return _Tree(parents, depths, order)
            is_reached[page] = True
            order.append(page)
            target = graph.redirects.get(page)
            if target is not None and not is_reached[target]:
                is_reached[target], depths[target] = True, depths[page]
                parents[target] = parents[page]  # a redirect is a list only if its target is one
                first.appendleft(target)
            targets = self._targets[self._begin[page] : self._end[page]]
            if len(targets) and len(found := targets[~is_reached[targets]]):
                parents[found], is_reached[found], depths[found] = page, True, depths[page] + 1
                first.extend(found[~goes_last[found]].tolist())
                last.extend(found[goes_last[found]].tolist())
