"""The first requests of a recrawl, which saved requests may depend on as on a login."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from time import monotonic

from scrapy_strategies.frontier.page_tickets import PageTickets
from scrapy_strategies.graph.records import Visit

#: A page with more links than this is taken for the site itself, and not for a step towards it.
MOST_LINKS = 2
#: The opening follows so many links at most, and holds other requests back for so long.
MOST_STEPS, MOST_SECONDS = 8, 30.0


class Opening:
    """A fresh crawl gets from its start pages to the site step by step: a form, its answer, a
    redirect. A recrawl takes those steps too, before any other request goes out.
    """

    def __init__(self, by_page: PageTickets, hasten: Callable[[int], None]) -> None:
        """*hasten* makes a known page wait for its revisit, if it has not had one."""
        self._by_page = by_page
        self._hasten = hasten
        self._pages: dict[int, None] = {}
        self._in_progress: Counter[int] = Counter()
        self._redirects: dict[int, int] = {}
        self._steps_left = MOST_STEPS
        self._deadline: float | None = None

    def __contains__(self, page: int) -> bool:
        return page in self._pages

    def add(self, page: int) -> None:
        self._deadline = self._deadline or monotonic() + MOST_SECONDS
        self._pages[page] = None

    def pages(self) -> list[int]:
        """Return the pages that other requests are waiting for."""
        if self._deadline and monotonic() > self._deadline:
            self._pages.clear()
        return [page for page in self._pages if self._is_due(page)]

    def dispatched(self, page: int) -> None:
        self._in_progress[page] += 1

    def redirected(self, page: int, target: int) -> None:
        if page in self._pages:
            self._redirects[page] = target

    def ended(self, visit: Visit) -> None:
        page = visit.page
        self._in_progress[page] -= 1
        if not self._in_progress[page]:
            del self._in_progress[page]
        if page not in self._pages:
            return
        if not self._is_due(page):  # as it is after a retry
            del self._pages[page]
        steps = [self._redirects.pop(page)] if page in self._redirects else visit.asked_for
        if len(steps) <= min(MOST_LINKS, self._steps_left):
            self._steps_left -= len(steps)
            for step in steps:
                self._hasten(step)
                if self._is_due(step):
                    self.add(step)

    def _is_due(self, page: int) -> bool:
        return bool(self._by_page.first[page]) or page in self._in_progress
