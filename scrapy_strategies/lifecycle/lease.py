"""A request that has been handed out, and the links that its page gives."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response

from scrapy_strategies.graph.graph import Visit
from scrapy_strategies.lifecycle.shard import Shard

if TYPE_CHECKING:
    from scrapy_strategies.lifecycle.repeats import Repeats

logger = logging.getLogger(__name__)

#: The responses whose repeated links may be dropped early.
EARLY_DROPS: WeakKeyDictionary[Response, tuple[Lease, Repeats]] = WeakKeyDictionary()


class Lease:
    __slots__ = (
        "_recorded",
        "_skipped",
        "_skipped_before",
        "interrupted",
        "items",
        "priority",
        "retries",
        "shard",
        "slot",
        "status",
        "visit",
    )

    def __init__(self, shard: Shard, visit: Visit, request: Request) -> None:
        self.shard = shard
        self.visit = visit
        tickets = shard.frontier.tickets
        self.slot: str = tickets.slots.names[tickets.slot[visit.ticket]]
        self.priority = request.priority
        self.retries: int = request.meta.get("retry_times", 0)
        self.status = 0
        self.items = 0
        #: Its callback was cut short, so that a resumed job has to fetch it again.
        self.interrupted = False
        self._skipped: list[int] = []
        self._skipped_before: dict[str, int] = {}
        self._recorded = 0

    def link(self, page: int, request: Request) -> None:
        if self._skipped:
            self.record_skipped(self._skipped_before.get(request.url, 0))
        if (weight := request.meta.get("link_weight")) is None:
            self.visit.links.setdefault(page, 1.0)
        else:
            self.visit.links.setdefault(page, _weight(weight, request))
            self.visit.weighted = True

    def skip(self, page: int) -> None:
        """Note a link for which no request will be built."""
        self._skipped.append(page)

    def expect(self, url: str) -> None:
        """Note where a link stands among the skipped ones, so that the page's order is kept."""
        self._skipped_before.setdefault(url, len(self._skipped))

    def record_skipped(self, end: int | None = None) -> None:
        pages = self._skipped[self._recorded : end]
        self._recorded += len(pages)
        add = self.visit.links.setdefault
        for page in pages:
            add(page, 1.0)


def _weight(value: object, request: Request) -> float:
    try:
        weight = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        weight = math.nan
    if 0 <= weight <= 1e30:
        return weight
    logger.error(
        'meta["link_weight"] of %s must be a number from 0 to 1e30, not %r. Using 1.',
        request,
        value,
    )
    return 1.0
