"""Which pages have failed, and why."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.graph.graph import FAILED, FETCHED, Graph
from scrapy_strategies.graph.state import Names, view

_MOST_REASONS = 1000


class Failures:
    """The reason that each page's last fetch has failed for."""

    def __init__(self, graph: Graph) -> None:
        self._flags = graph.flags
        self._reasons = Names(graph.state, "failure_reasons", is_exported=True)
        # Few pages fail, so they are rows of their own. A reason of 0 is a page that has recovered.
        self._rows = graph.state.columns("failures")
        self._page = self._rows.column("page", "I")
        self._reason = self._rows.column("reason", "H")
        self._row_of = {self._page[row]: row for row in range(self._rows.size)}
        self.count = int(np.count_nonzero(view(self._reason)))

    def record(self, page: int, error: str) -> None:
        """An empty *error* says that the page has not failed."""
        if not (error or self._flags[page] & FAILED):
            return
        if page not in self._row_of:
            self._row_of[page] = self._rows.add_row()
            self._page[self._row_of[page]] = page
        row = self._row_of[page]
        if error not in self._reasons and len(self._reasons) >= _MOST_REASONS:
            error = error and "other errors"
        self.count += bool(error) - bool(self._reason[row])
        self._reason[row] = self._reasons[error] + 1 if error else 0
        self._flags[page] = self._flags[page] | FAILED if error else self._flags[page] & ~FAILED

    def by_page(self) -> dict[int, str]:
        reasons = ((page, self._reason[row]) for page, row in self._row_of.items())
        return {page: self._reasons.names[reason - 1] for page, reason in reasons if reason}

    def by_reason(self) -> Counter[str]:
        return Counter(self.by_page().values())

    def with_links(self) -> NDArray[np.uint32]:
        """Return the failed pages whose links have been counted all the same."""
        pages = view(self._page)[np.flatnonzero(view(self._reason))]
        counted: NDArray[np.uint32] = pages[view(self._flags)[pages] & FETCHED > 0]
        return counted
