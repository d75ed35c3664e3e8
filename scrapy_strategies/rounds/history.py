"""What a shard remembers of each page from round to round."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.graph.index import PageIndex
from scrapy_strategies.graph.state import Blob, State, edit, view
from scrapy_strategies.rounds.scores import Visits

# Bits of History.flags that last.
HAS_RESPONSE = 1
GAVE_ITEMS, GAVE_REQUESTS = 2, 4
IS_LIST = 8  # the spider has reached other pages through it
IS_REDIRECT = 16
WAS_REPEATED = 32  # the spider asked for it more than once in a round
GAVE = GAVE_ITEMS | GAVE_REQUESTS

# Bits that are about the present round. The next round settles and clears them.
IS_REPEATED = 64
IS_SPARED = 128  # a list that the budget has no room for
HAS_ANSWERED = 256
LEADS_ON = 512  # it is a start page, or has made an unfiltered request
GIVES_NO_MORE = 1024
IS_OUTDATED = 2048  # a download has shown that its saved response is wrong, and gave no better one
IS_BLANK = 4096  # a response without items was saved, which may have been a captcha
OF_THIS_ROUND = 0xFFFF & ~(IS_REPEATED - 1)

#: The sorts of hint: a sitemap's lastmod, cb_kwargs and meta, and the text of the link's card.
HINTS = "lastmod", "values", "card"
#: A page that nobody has asked for in so many rounds is forgotten.
KEPT_ROUNDS = 10

HISTORY, _LABELS = "history", "round_labels"


def saved_labels(state: State) -> list[str]:
    """Return the labels of a job's rounds, the present one last."""
    lines = Blob(state, _LABELS).read().splitlines() if _LABELS in state.groups else []
    return list(map(json.loads, lines))


def save_labels(state: State, labels: Sequence[str]) -> None:
    Blob(state, _LABELS).write(b"".join(json.dumps(each).encode() + b"\n" for each in labels))


class History:
    """Columns with a row for each page, found by the page's key. Rounds are numbered from 1."""

    def __init__(self, state: State) -> None:
        self.rows = rows = state.columns(HISTORY)
        self.index = PageIndex(rows)
        self.flags = rows.column("flags", "H")
        self.first_asked = rows.column("first_asked", "H")
        self.last_asked = rows.column("last_asked", "H")
        #: Hashes of the page's site and callback; and of those with the shape of its URL.
        self.group, self.kind = rows.column("group", "I"), rows.column("kind", "I")
        self.depth = rows.column("depth", "B")
        #: From its last download: a hash of its items, and how many links it had.
        self.digest, self.links = rows.column("digest", "I"), rows.column("links", "B")
        #: How many downloads in a row have been a 404 or 410.
        self.times_gone = rows.column("times_gone", "B")
        #: The dictionary that its saved response needs, or 0.
        self.dictionary = rows.column("dictionary", "Q")
        #: For each sort of hint: its hash at the last download; and decayed counts of its moves,
        #: and of those that came with a change.
        self.hints = [rows.column(sort, "I") for sort in HINTS]
        self.moves = [rows.column(f"{sort}_moves", "B") for sort in HINTS]
        self.hits = [rows.column(f"{sort}_hits", "B") for sort in HINTS]
        columns: list[Any] = [
            rows.column(name, "B" if name in ("last_gap", "gave_items") else "H")
            for name in Visits._fields
        ]
        self.visits = Visits(*columns)
        self.last_visit, self.last_change = columns[:2]
        #: For each page of the present round's graph: its row plus 1, or 0.
        self.row_of_page = state.columns("pages").column("history_row", "I")

    def __len__(self) -> int:
        return self.rows.size

    def values(self, column: Any) -> NDArray[Any]:
        return view(column)[: len(self)]

    def having(self, flags: int) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self.values(self.flags) & flags > 0
        return found

    def set_flag(self, flag: int, rows: NDArray[Any], values: NDArray[np.bool_] | bool) -> None:
        flags = edit(self.flags)[: len(self)]
        flags[rows] = np.where(values, flags[rows] | flag, flags[rows] & (0xFFFF ^ flag))

    def add(self, key: bytes, number: int) -> int:
        row = self.rows.add_row()
        self.index.add(key, row)
        self.first_asked[row] = number
        return row

    def end_round(self, *, has_failed: bool, has_ended: bool) -> None:
        """Act on what the round's downloads have shown, now that it is known how it went."""
        if has_failed:
            self.set_flag(HAS_RESPONSE, self.having(IS_BLANK), False)
            edit(self.last_asked)[: len(self)] += 1  # it brings no page nearer to being forgotten
        else:
            self.set_flag(HAS_RESPONSE, self.having(IS_OUTDATED), False)
            answered = self.having(HAS_ANSWERED)
            self.set_flag(WAS_REPEATED, answered, self.having(IS_REPEATED)[answered])
        # Only a round that ran to its end may clear GAVE, or the next would not notice a ban.
        if has_ended:
            self.set_flag(GAVE, self.having(GIVES_NO_MORE), False)
        edit(self.flags)[:] &= 0xFFFF ^ OF_THIS_ROUND

    def copy_to(self, state: State, number: int) -> list[bytes]:
        """Give the empty *state* of round *number* its history. Return the keys left out."""
        is_kept = self.values(self.last_asked).astype(int) >= number - KEPT_ROUNDS
        rows = state.columns(HISTORY)
        rows.resize(int(is_kept.sum()))
        for name, column in self.rows.named.items():
            edit(rows.column(name, column.typecode))[: rows.size] = self.values(column)[is_kept]
        return [self.index.key(row) for row in np.flatnonzero(~is_kept).tolist()]


def last_visits(state: State) -> dict[int, tuple[str, str]]:
    """Return, by page, the labels of the rounds of its last download and its last change."""
    history, labels = History(state), ["", *saved_labels(state)]
    return {
        page: (labels[history.last_visit[row - 1]], labels[history.last_change[row - 1]])
        for page, row in enumerate(history.row_of_page)
        if row
    }
