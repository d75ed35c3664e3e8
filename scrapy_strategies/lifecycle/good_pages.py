"""Which hosts have answered, and the page that each has served last, to probe it with."""

from __future__ import annotations

from array import array
from typing import Any

from scrapy import Request
from scrapy.http.request import NO_CALLBACK

from scrapy_strategies.lifecycle.fetch import Fetch

_MOST_HOSTS = 1000
_ROUTE_KEYS = "proxy", "download_slot", "cookiejar", "bindaddress", "allow_offsite"


class GoodPages:
    """Keeps the URL, headers and route of a request, but not what else it carries."""

    def __init__(self) -> None:
        self._pages: dict[str, tuple[str, Any, dict[str, Any]]] = {}
        self._answered: set[str] = set()

    def has_answered(self, fetch: Fetch) -> bool:
        """Whether the host has answered in this run, or in an earlier one."""
        column, row = _saved_mark(fetch)
        return fetch.slot in self._answered or bool(column[row])

    def add(self, fetch: Fetch, request: Request, status: int) -> None:
        slot = fetch.slot
        if slot not in self._answered:
            self._answered.add(slot)
            column, row = _saved_mark(fetch)
            column[row] = 1
        if status != 200 or request.method != "GET":
            return
        meta = request.meta
        self._pages.pop(slot, None)
        self._pages[slot] = (
            request.url,
            request.headers,
            {k: meta[k] for k in _ROUTE_KEYS if k in meta},
        )
        if len(self._pages) > _MOST_HOSTS:
            del self._pages[next(iter(self._pages))]

    def forget(self, slot: str) -> None:
        self._pages.pop(slot, None)

    def request(self, slot: str) -> Request | None:
        if slot not in self._pages:
            return None
        url, headers, route = self._pages[slot]
        once = dict.fromkeys(["dont_retry", "dont_redirect", "dont_cache"], True)
        return Request(url, NO_CALLBACK, headers=headers, meta=route | once, dont_filter=True)


def _saved_mark(fetch: Fetch) -> tuple[array[int], int]:
    """Return the column and the row that say whether a fetch's slot has ever answered."""
    frontier = fetch.shard.frontier
    rows = frontier.state.columns("slots")
    rows.resize(len(frontier.tickets.slots))
    return rows.column("answered", "B"), frontier.tickets.slots[fetch.slot]
