"""``STRATEGY_SITE_BUDGET``: the most pages to fetch from each site."""

from collections import Counter, defaultdict, deque

import numpy as np

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.state import view


class SiteBudget:
    """Counts each site's pages as they are handed out, and takes off those that only redirect.

    So a site's last requests decide whether it has room for more. Until they end, its further
    tickets are paused rather than left out.
    """

    def __init__(self, graph: Graph, limit: int | None) -> None:
        self.limit = limit
        self._site = graph.site
        self._spent = graph.site_columns.column("spent", "I")
        self._in_progress: Counter[int] = Counter()
        self._paused: defaultdict[int, deque[int]] = defaultdict(deque)
        #: The tickets that are over budget, for the shard to discard; and how many there have been.
        self.over: list[int] = []
        self.over_count = 0

    def sites_fetched(self) -> int:
        return int(np.count_nonzero(view(self._spent)))

    def has_room(self, page: int) -> bool:
        return not self.limit or self._spent[self._site[page]] < self.limit

    def dispatched(self, page: int, is_counted: bool) -> None:
        site = self._site[page]
        if not is_counted:
            self._spent[site] += 1
        if self.limit:
            self._in_progress[site] += 1

    def set_aside(self, ticket: int, page: int) -> None:
        """Take a ticket whose site has no room."""
        site = self._site[page]
        if site in self._in_progress:
            self._paused[site].append(ticket)
        else:
            self._leave_out([ticket])

    def ended(self, page: int, *, is_refunded: bool, is_continued: bool) -> int:
        """Return a paused ticket that has room again, or 0."""
        site = self._site[page]
        if is_refunded and self._spent[site]:
            self._spent[site] -= 1
        if not self.limit:
            return 0
        self._in_progress[site] -= 1
        if not self._in_progress[site]:
            del self._in_progress[site]
        if not self._paused.get(site):
            return 0
        if self.has_room(page):
            return self._paused[site].popleft()
        if site not in self._in_progress and not is_continued:
            self._leave_out([*self._paused.pop(site)])
        return 0

    def _leave_out(self, tickets: list[int]) -> None:
        self.over += tickets
        self.over_count += len(tickets)
