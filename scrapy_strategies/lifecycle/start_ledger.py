"""Which start requests a job has had, of those that no dupefilter stops."""

from collections.abc import Container
from hashlib import blake2b
from time import monotonic
from typing import NamedTuple

import numpy as np
from scrapy import Request

from scrapy_strategies.graph.index import KEY_BYTES, PageIndex
from scrapy_strategies.graph.state import State, edit, view

# A request that start() yields again after this long is a poll, and no repeat of an earlier run.
POLL_SECONDS = 0.5


class StartOffer(NamedTuple):
    """An unfiltered start request, as the ledger sees it."""

    key: bytes
    #: How many equal requests this run of start() has yielded, this one included.
    occurrence: int
    is_poll: bool = False
    #: Only workers set these: who offers it, and how often the job had finished by then.
    worker: int = 0
    restarts: int = 0


class StartLedger:
    """Every run reads start() from the top. The n-th equal request is accepted only once."""

    def __init__(self, state: State, lost_pages: list[int]) -> None:
        """The start requests for *lost_pages* were never saved, and are accepted again."""
        self._values = state.values
        self._rows = rows = state.columns("starts")
        self._index = PageIndex(rows)
        self._page = rows.column("page", "I")
        self._accepted = rows.column("accepted", "I")
        self._offered = rows.column(None, "I")
        self._offered_at = rows.column(None, "d")
        self._poller = rows.column(None, "I")
        for row in np.flatnonzero(np.isin(view(self._page)[: rows.size], lost_pages)).tolist():
            self._accepted[row] = 0

    def offer(self, page_key: bytes, page: int, request: Request) -> StartOffer:
        # Requests for one page that carry different data are different pieces of work.
        work = repr((getattr(request.callback, "__name__", ""), request.cb_kwargs, request.meta))
        key = blake2b(page_key + work.encode(errors="replace"), digest_size=KEY_BYTES).digest()
        row, now = self._row(key, page), monotonic()
        is_poll = self._offered[row] > 0 and now - self._offered_at[row] >= POLL_SECONDS
        self._offered[row] += 1
        self._offered_at[row] = now
        return StartOffer(key, self._offered[row], is_poll)

    def accept(self, page: int, offer: StartOffer, live_workers: Container[int] = ()) -> bool:
        """Of several live workers that poll for a page, only one has its polls accepted."""
        if offer.restarts > self._values.get("restarts", 0):
            self._values["restarts"] = offer.restarts
            self.restart()
        row = self._row(offer.key, page)
        may_poll = self._poller[row] == offer.worker or self._poller[row] not in live_workers
        if offer.occurrence > self._accepted[row]:
            self._accepted[row] = offer.occurrence
        elif not (offer.is_poll and may_poll):
            return False
        self._poller[row] = offer.worker
        return True

    def restart(self) -> None:
        """A finished job is run again, and so fetches its start requests again."""
        edit(self._accepted)[:] = 0

    def _row(self, key: bytes, page: int) -> int:
        row = self._index.find(key)
        if row < 0:
            row = self._rows.add_row()
            self._index.add(key, row)
            self._page[row] = page
        return row
