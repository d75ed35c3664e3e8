"""What ItemsFirst has learned of kinds of page and of words, for the closing log and ``status``."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.tickets import OPEN, RESTING
from scrapy_strategies.graph.kinds import public_name
from scrapy_strategies.graph.state import view
from scrapy_strategies.strategies.features import shown_words
from scrapy_strategies.strategies.item_model import KIND_FETCHED, KIND_ITEMS

#: A word is shown once it changes the odds of an item by a fifth.
_TELLING_WEIGHT = 0.2


class KindFigures(NamedTuple):
    kind: str
    fetched: int
    items: int
    waiting: int


def largest_kinds(frontiers: Iterable[Frontier], count: int) -> list[KindFigures]:
    """Sum up the shards of a job. Only ItemsFirst keeps these figures."""
    totals: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for frontier in frontiers:
        if KIND_FETCHED not in frontier.state.columns("kinds").named:
            continue
        kinds, tickets = frontier.graph.kinds, frontier.tickets
        open_pages = view(tickets.page)[view(tickets.flags) & (OPEN | RESTING) == OPEN]
        waiting = np.bincount(view(kinds.of_page)[open_pages], minlength=len(kinds.names))
        fetched, items = kinds.columns.named[KIND_FETCHED], kinds.columns.named[KIND_ITEMS]
        for name, *figures in zip(kinds.names, fetched, items, waiting.tolist(), strict=False):
            if name and any(figures):
                total = totals[public_name(name)]
                total[:] = map(sum, zip(total, figures, strict=True))
    rows = [KindFigures(name, *figures) for name, figures in totals.items()]
    return sorted(rows, key=lambda row: (-row.fetched - row.waiting, row.kind))[:count]


def telling_words(frontiers: Iterable[Frontier], count: int) -> dict[str, list[str]]:
    """Return the words that most raise a page's chance of an item, and that most lower it."""
    weights: defaultdict[str, float] = defaultdict(float)
    for frontier in frontiers:
        for word, weight in shown_words(frontier.state):
            weights[word] = max(weights[word], weight, key=abs)
    telling = [word for word in weights if abs(weights[word]) >= _TELLING_WEIGHT]
    telling.sort(key=lambda word: -abs(weights[word]))
    return {
        "raise": [word for word in telling if weights[word] > 0][:count],
        "lower": [word for word in telling if weights[word] < 0][:count],
    }
