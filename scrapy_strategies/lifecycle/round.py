"""What the lifecycle asks of a round. ``rounds/`` has the answers."""

from collections.abc import Callable, Sequence
from typing import Protocol

from scrapy import Request

from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import StartReader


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
