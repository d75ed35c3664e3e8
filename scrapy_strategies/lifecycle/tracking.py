"""Following each request that is handed out until its items have left the pipelines."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider
from scrapy.http import Response
from twisted.python.failure import Failure

from scrapy_strategies import _engine
from scrapy_strategies.lifecycle.intake import Origin
from scrapy_strategies.lifecycle.lease import EARLY_DROPS, Lease
from scrapy_strategies.lifecycle.pacing import Pacer
from scrapy_strategies.lifecycle.pauses import Pauses
from scrapy_strategies.lifecycle.repeats import Repeats

logger = logging.getLogger(__name__)


class Tracker:
    def __init__(
        self,
        crawler: Crawler,
        repeats: Repeats,
        pacer: Pacer,
        pauses: Pauses,
        on_links: Callable[[Lease], None],
    ) -> None:
        self._crawler = crawler
        self._repeats = repeats
        self._pacer = pacer
        self._pauses = pauses
        self._on_links = on_links
        self.leases: dict[Request, Lease] = {}
        #: The leases whose links are still to come.
        self.unexpanded: set[Lease] = set()
        #: The request that is on its way to the scheduler, and where it comes from.
        self.arriving: tuple[Request, Origin, Lease] | None = None

    def begin(self, request: Request, lease: Lease) -> None:
        self.leases[request] = lease
        self.unexpanded.add(lease)
        self._pacer.handed_out(lease.slot, request)

    def downloaded(self, request: Request, result: object) -> Callable[[], None]:
        lease = self.leases[request]
        self._pacer.downloaded(lease.slot, request, result)
        if isinstance(result, Response):
            lease.status = result.status
            if result.status < 500 and result.status != 429:
                self._pauses.answered(lease.slot)
            if self._repeats.obstacle() is None:
                EARLY_DROPS[result] = lease, self._repeats
        elif isinstance(result, Request):
            self.arriving = result, "replacement", lease
            self.unexpanded.remove(lease)
            lease.status = _redirect_status(request, result)
        elif isinstance(result, Failure) and isinstance(result.value, CloseSpider):
            lease.interrupted = True
        return partial(self._finish, request, lease)

    async def output(self, request: Request, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Schedule requests here and now, so that their source and their order are known."""
        lease = self.leases[request]
        crawl = self._crawler.engine.crawl
        async for each in output:
            if isinstance(each, Request):
                self.arriving = each, "link", lease
                try:
                    crawl(each)
                except Exception:
                    logger.exception("Error scheduling %s", each)
                self.arriving = None
            elif each is not None:
                lease.items += 1
                yield each
        self._expand(lease)

    def interrupted(self, request: Request) -> None:
        self.leases[request].interrupted = True

    def _expand(self, lease: Lease) -> None:
        self.unexpanded.remove(lease)
        # A callback that awaited a cancelled download has not given all that it has.
        lease.interrupted |= _engine.is_aborting(self._crawler)
        if not lease.interrupted:
            lease.record_skipped()
            lease.shard.add_links(lease.visit)
            self._on_links(lease)

    def _finish(self, request: Request, lease: Lease) -> None:
        self.arriving = None
        if lease in self.unexpanded:
            self._expand(lease)
        del self.leases[request]
        shard, visit = lease.shard, lease.visit
        shard.frontier.end_lease(visit)
        if not (lease.interrupted or _engine.is_aborting(self._crawler)):
            shard.frontier.graph.add_fetch(visit.page, lease.status, lease.items)
            shard.close(visit.ticket)


def _redirect_status(request: Request, replacement: Request) -> int:
    reasons = replacement.meta.get("redirect_reasons", [])
    if len(reasons) <= len(request.meta.get("redirect_reasons", [])):
        return 0
    return reasons[-1] if isinstance(reasons[-1], int) else 200  # a meta refresh
