"""Which start requests a job has had, of those that no dupefilter stops."""

from __future__ import annotations

from hashlib import blake2b
from time import monotonic

import numpy as np
from scrapy import Request

from scrapy_strategies.frontier.index import KEY_BYTES, PageIndex
from scrapy_strategies.graph.state import State, view

# A request that start() yields again after this long is a poll, and no repeat of an earlier run.
POLL_SECONDS = 0.5


def start_key(page_key: bytes, request: Request) -> bytes:
    """Requests for one page that carry different data are different pieces of work."""
    work = repr((getattr(request.callback, "__name__", ""), request.cb_kwargs, request.meta))
    return blake2b(page_key + work.encode(errors="replace"), digest_size=KEY_BYTES).digest()


class StartLedger:
    """Every run reads start() from the top. The n-th equal request is accepted only once."""

    def __init__(self, state: State) -> None:
        self._table = table = state.table("starts")
        self._index = PageIndex(table)
        self._page = table.column("page", "I", fixed=True)
        self._accepted = table.column("accepted", "I")
        self._offered = table.column(None, "I")
        self._offered_at = table.column(None, "d")

    def offer(self, key: bytes, page: int) -> tuple[int, bool]:
        """Return which occurrence this is in this run, and whether it looks like a poll."""
        row, now = self._row(key, page), monotonic()
        is_poll = self._offered[row] > 0 and now - self._offered_at[row] >= POLL_SECONDS
        self._offered[row] += 1
        self._offered_at[row] = now
        return self._offered[row], is_poll

    def accept(self, key: bytes, page: int, occurrence: int) -> bool:
        row = self._row(key, page)
        if occurrence <= self._accepted[row]:
            return False
        self._accepted[row] = occurrence
        self._table.touch(row)
        return True

    def forget(self, pages: list[int]) -> None:
        rows = np.flatnonzero(np.isin(view(self._page)[: self._table.size], pages))
        view(self._accepted)[rows] = 0
        self._table.touch_all(rows.tolist())

    def _row(self, key: bytes, page: int) -> int:
        if (row := self._index.find(key)) < 0:
            row = self._table.add_row()
            self._index.add(key, row)
            self._page[row] = page
        return row
