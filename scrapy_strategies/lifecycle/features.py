"""What the lifecycle asks of ``hosts/`` and of ``rounds/``, without importing them."""

from collections.abc import Callable, Sequence
from typing import Protocol

from scrapy import Request

from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import StartReader


class Hosts(Protocol):
    @property
    def is_holding(self) -> bool:
        """Whether some host is held, so that the others must not wait for it."""

    @property
    def is_delaying(self) -> bool:
        """Whether some slot is waiting out its download delay."""

    def best_ticket(self, starts: StartReader) -> tuple[Shard, int]:
        """Return the best ticket whose host can be asked now, or 0."""

    def is_serving(self, slot: str) -> bool:
        """Whether the slot's host may be asked now."""

    def handed_out(self, fetch: Fetch, request: Request) -> None: ...

    def downloaded(
        self, fetch: Fetch, request: Request, result: object, hand_on: Callable[[object], None]
    ) -> None:
        """Call *hand_on* with what Scrapy is to get: now, or for a failure once it is judged."""

    def close(self) -> None: ...


class Round(Protocol):
    def clues(self, request: Request, source: Fetch | None) -> Sequence[int]:
        """Return what the ``Sorter`` of the page's shard needs to know of a request."""

    def choose(
        self, best_download: Callable[[], tuple[Shard, int]] | None, starts: StartReader
    ) -> tuple[Shard, int]:
        """Return the next ticket, or 0. There is no *best_download* if the budget allows none."""

    def has_answers_left(self, starts: StartReader) -> bool:
        """Whether saved responses can take the crawl further, now that the budget is spent."""

    def handed_out(self, fetch: Fetch, request: Request) -> None: ...

    def finished(self, fetch: Fetch, *, is_done: bool) -> None: ...
