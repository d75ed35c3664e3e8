"""What the rounds of a job have shown of each page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.errors import StrategyError
from scrapy_strategies.frontier.revisit_scores import Visits, record_visit, revisit_scores
from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.state import Blob, State, view

# Bits of History.marks. The first four say how the page's last round went.
NEW, CHANGED, UNCHANGED, GONE = 1, 2, 4, 8
CARRIES_DATA = 16  # its request has cb_kwargs or meta of the spider's, which can go out of date
NEEDS_LINK = 32  # its request is no GET, and is sent again only if a page asks for that
HAS_LASTMOD = 64  # a sitemap has given it a lastmod
IS_SITEMAP = 128  # it gives other pages their lastmod
IS_START = 256  # its lasting request is an unfiltered one from start()
RELINKED = 512  # its request has been replaced in this round
CONFIRMED = 1024  # a sitemap of this round says that it has not changed
AGAIN = 2048  # its request changed while it was being fetched
FRESH = 4096  # its next fetch is the first attempt of a revisit
PASSES_DATA = 8192  # its requests carry data, so it is a source of items too
HAS_RUN = 16384  # its lasting request, and not just an unfiltered one, was fetched in this round
WAS_RELINKED = 32768  # its request was replaced in the round before this one

RESULTS = {"new": NEW, "changed": CHANGED, "unchanged": UNCHANGED, "gone": GONE}
MOST_ROUNDS = 65_535
_LABELS = "round_labels"


def saved_labels(state: State) -> list[str]:
    """Return the labels of a job's rounds, the present one last."""
    lines = Blob(state, _LABELS).read().splitlines() if _LABELS in state.groups else []
    return list(map(json.loads, lines))


def with_label(labels: list[str], label: str | None) -> list[str]:
    """Any label but the present one begins a round."""
    if label is None or labels[-1:] == [label]:
        return labels
    if len(labels) == MOST_ROUNDS:
        raise StrategyError(f"A job can have {MOST_ROUNDS:,} rounds. Begin a new job.")
    return [*labels, label]


class History:
    """Columns with each page's visits. Rounds are numbered from 1."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.labels = saved_labels(graph.state)
        self.number = len(self.labels)
        self.marks = graph.pages.column("round_marks", "H")
        columns: list[Any] = [
            graph.pages.column(name, "B" if name in ("last_gap", "gave_items") else "H")
            for name in Visits._fields
        ]
        self._visits = Visits(*columns)
        self.last_visit, self.last_change, self.last_gap = columns[:3]

    def add_labels(self, labels: Sequence[str]) -> None:
        """Catch up with *labels*, which begin with those that are saved."""
        lines = (json.dumps(label).encode() + b"\n" for label in labels[self.number :])
        Blob(self._graph.state, _LABELS).write(b"".join(lines))
        self.labels, self.number = list(labels), len(labels)

    def age(self, page: int) -> int:
        """Return the rounds since a page's last visit."""
        age: int = self.number - self.last_visit[page]
        return age

    def record(
        self, page: int, *, changed: bool, items: int, new_links: int, is_gone: bool
    ) -> None:
        marks = self.marks[page]
        if is_gone:
            result = GONE
            if not marks & GONE:
                self.last_change[page] = self.number
            self.last_visit[page] = self.number
        else:
            changed = changed or bool(marks & GONE)
            if not self.last_visit[page] or (marks & NEW and not self.age(page)):
                result = NEW
            else:
                result = (
                    CHANGED if changed or (marks & CHANGED and not self.age(page)) else UNCHANGED
                )
            record_visit(
                self._visits,
                page,
                self.number,
                changed=changed,
                gave_items=items > 0 or bool(marks & PASSES_DATA),
                new_links=new_links,
            )
        self.marks[page] = marks & ~(NEW | CHANGED | UNCHANGED | GONE) | result

    def figures(self, number: int) -> dict[str, int]:
        """Count the pages by what the round *number* has shown of them."""
        marks, last_visit = view(self.marks), view(self.last_visit)
        visited = marks[last_visit == number]
        figures = {name: int(np.count_nonzero(visited & mark)) for name, mark in RESULTS.items()}
        is_left = (last_visit > 0) & (last_visit < number) & (marks & GONE == 0)
        return figures | {"not_visited": int(np.count_nonzero(is_left))}

    def revisit_scores(self, depths: NDArray[Any]) -> NDArray[np.float64]:
        """Return a score for each page, which is 1 if it has not been visited."""
        pages = np.flatnonzero((view(self.last_visit) > 0) & (view(self.marks) & GONE == 0))
        scores = np.ones(len(self.marks))
        if len(pages):
            columns: list[Any] = list(self._visits)
            visits = Visits(*(view(column)[pages] for column in columns))
            kinds = view(self._graph.kinds.of_page)[pages]
            scores[pages] = revisit_scores(visits, kinds, depths[pages], self.number)
        return scores
