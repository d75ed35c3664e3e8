"""One shard's part in a round: what it remembers, counts and has yet to store."""

from collections import defaultdict
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.kinds import url_shape
from scrapy_strategies.graph.records import Link
from scrapy_strategies.graph.state import State, edit, view
from scrapy_strategies.rounds.clues import IS_RETRY, IS_START, Clues
from scrapy_strategies.rounds.history import (
    GAVE,
    GAVE_ITEMS,
    HINTS,
    IS_REPEATED,
    LEADS_ON,
    History,
    save_labels,
    saved_labels,
)
from scrapy_strategies.rounds.lists import note_lists
from scrapy_strategies.rounds.summary import Rounds
from scrapy_strategies.rounds.tables import RESPONSES, Rows
from scrapy_strategies.rounds.tally import Tally, new_tally

_DICTIONARIES = "dictionaries"


def begin_round(before: State, state: State, rounds: Rounds) -> Rows:
    """Give an empty *state* what lasts of the round *before*. Return the rows to delete."""
    history, number = History(before), len(saved_labels(before))
    has_failed, has_ended = rounds.has_failed(number), rounds.has_ended(number)
    if len(history) and not has_failed:
        note_lists(history, Graph(before))
    history.end_round(has_failed=has_failed, has_ended=has_ended)
    forgotten = history.copy_to(state, rounds.number)
    save_labels(state, rounds.labels)

    earlier, kept = before.columns(_DICTIONARIES), state.columns(_DICTIONARIES)
    ids = view(earlier.column("id", "Q"))[: earlier.size]
    is_needed = np.isin(ids, view(state.columns("history").named["dictionary"]))
    kept.resize(int(is_needed.sum()))
    edit(kept.column("id", "Q"))[: kept.size] = ids[is_needed]
    forgotten += [each.to_bytes(8) for each in ids[~is_needed].tolist()]
    return {RESPONSES: dict.fromkeys(forgotten)}


@dataclass
class ShardRound:
    """A shard that *is_kept* is saved, and so can remember pages. A worker's private one is not."""

    graph: Graph
    number: int
    is_kept: bool

    def __post_init__(self) -> None:
        state = self.graph.state
        self.history = History(state)
        self.tally: Tally = state.values.setdefault("tally", new_tally())
        self.rows: Rows = defaultdict(dict)
        #: The dictionary that each group's responses are saved with; see ``responses.py``.
        self.newest_dictionaries: dict[int, int] | None = None
        #: For each page: its last ticket, and whether its card is from a page that has items.
        self._ticket = self.graph.pages.column("last_ticket", "I")
        self.wants_card = self.graph.pages.column("wants_card", "B")
        tickets = state.columns("tickets")
        self._clues = [tickets.column(f"clue_{name}", "I") for name in Clues._fields[:-1]]
        self.bits = tickets.column("clue_bits", "B")
        #: For each ticket, a bit for each sort of hint that has moved since the last download.
        self.moved = tickets.column("moved_hints", "B")
        #: For each ticket, how its last fetch has gone; see ``results.py``.
        self.result = tickets.column("result", "B")

    def count(self, name: str, change: int = 1) -> None:
        counts = self.tally["counts"]
        counts[name] = counts.get(name, 0) + change

    def clues(self, ticket: int) -> Clues:
        return Clues(*(column[ticket] for column in (*self._clues, self.bits)))

    def row(self, page: int) -> int:
        """Return a page's row in the history, which is added if there is none."""
        history = self.history
        row: int = history.row_of_page[page] - 1
        if row < 0:
            key = self.graph.index.key(page)
            if (row := history.index.find(key)) < 0:
                row = history.add(key, self.number)
            history.row_of_page[page] = row + 1
        return row

    def asked(self, ticket: int, link: Link, *, is_certain: bool) -> int:
        """Note a new ticket, and return its page's row. One that is too deep is not certain."""
        history, clues = self.history, Clues(*link.clues)
        is_first = not history.row_of_page[link.page]
        row = self.row(link.page)
        flags = history.flags[row]
        if is_first:
            site = self.graph.sites.names[self.graph.site[link.page]]
            history.group[row] = group = crc32(site.encode(errors="replace"), clues.callback)
            history.kind[row] = crc32(url_shape(link.url).encode(errors="replace"), group)
        elif history.last_asked[row] == self.number and not clues.bits & IS_RETRY:
            flags |= IS_REPEATED
        if is_certain:
            history.last_asked[row] = self.number
        history.flags[row] = flags | LEADS_ON if clues.bits & IS_START else flags

        for column, value in zip(self._clues, clues, strict=False):
            column[ticket] = value
        # A redirect's target stands for its source, unless it has a record of its own.
        self.bits[ticket] = clues.bits & ~GAVE | (flags & GAVE or clues.bits & GAVE)
        self._ticket[link.page] = ticket
        if link.source and link.source.outcome and link.source.outcome.items:
            self.wants_card[link.page] = True
        self._compare_hints(ticket, row)
        if link.source and self.bits[link.source.ticket] & GAVE_ITEMS:
            self.moved[ticket] |= self.moved[link.source.ticket]  # its variants change with it
        return row

    def replace_card(self, page: int, card: int) -> None:
        self.wants_card[page] = False
        if ticket := self._ticket[page]:
            row, sort = self.row(page), HINTS.index("card")
            self._clues[sort][ticket] = card
            if self.history.last_visit[row] == self.number:
                self.history.hints[sort][row] = card
            self._compare_hints(ticket, row)

    def _compare_hints(self, ticket: int, row: int) -> None:
        moved = 0
        for sort, earlier in enumerate(self.history.hints):
            now = self._clues[sort][ticket]
            if now and earlier[row] not in (0, now):
                moved |= 1 << sort
        self.moved[ticket] = moved

    def add_dictionary(self, number: int, data: bytes) -> None:
        ids = self.graph.state.columns(_DICTIONARIES)
        ids.column("id", "Q")[ids.add_row()] = number
        self.rows[RESPONSES][number.to_bytes(8)] = data

    def take_rows(self) -> Rows:
        rows, self.rows = dict(self.rows), defaultdict(dict)
        return rows
