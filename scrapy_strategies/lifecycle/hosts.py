"""Whether a host can take a request now, and what its downloads say about it."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.misc import load_object

from scrapy_strategies.compat.downloader import Download, Downloads
from scrapy_strategies.lifecycle import symptoms
from scrapy_strategies.lifecycle.budget import Budget
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.outages import Outages
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.slots import Slots
from scrapy_strategies.lifecycle.slow_hosts import SlowHosts


class Hosts:
    """Joins the three gates: a slot is not held, not too slow, and has room.

    It watches each download itself, before any downloader middleware has changed the result.
    """

    def __init__(
        self, plan: Plan, fetches: Fetches, budget: Budget, release: Callable[[str], None]
    ) -> None:
        self._fetches = fetches
        self._budget = budget
        self._downloads = downloads = Downloads(plan.crawler)
        self.slots = Slots(downloads, release)
        self.slow = SlowHosts(downloads.concurrency, release)
        self.outages = Outages(plan, release)
        errors = plan.crawler.settings.getlist("RETRY_EXCEPTIONS")
        self._connection_errors = tuple(map(load_object, errors))
        downloads.around_transfer(self._transfer, plan.ending.crash)

    def can_start(self, slot: str) -> bool:
        return (
            self.outages.can_start(slot)
            and self.slow.can_start(slot)
            and self.slots.can_start(slot)
        )

    def handed_out(self, fetch: Fetch, request: Request) -> None:
        self._budget.spend()
        self.slots.handed_out(fetch.slot, request)
        self.slow.handed_out(fetch)
        self.outages.handed_out(fetch, request)

    def downloaded(self, fetch: Fetch, request: Request, result: object) -> None:
        self._budget.settle(fetch)
        self.slots.downloaded(fetch.slot, request, result)
        self.slow.downloaded(fetch)
        self.outages.left_downloader(fetch.slot, request)

    def close(self) -> None:
        self.slots.close()
        self.outages.close()

    async def _transfer(self, request: Request, download: Download) -> Response:
        """*request* may also be one that was not scheduled, such as an image or robots.txt."""
        fetch, outages = self._fetches.get(request), self.outages
        if fetch and fetch.is_saved:  # its saved response could not be read
            fetch = None
        slot = fetch.slot if fetch else self._downloads.slot_of(request)
        if slot in outages.holds:
            await outages.obey_retry_after(slot)
        if fetch is None or fetch.was_sent:
            self._budget.spend()
        began = monotonic()
        try:
            response = await download(request)
        except self._connection_errors as error:
            outages.failed(slot, request, fetch, symptoms.of_error(error))
            raise
        finally:
            if fetch is not None:
                fetch.was_sent, fetch.download_seconds = True, monotonic() - began
        if response.status in symptoms.OUTAGE_STATUSES:
            outages.failed(slot, request, fetch, symptoms.of_response(response))
        else:
            outages.answered(slot, request, fetch, response.status)
        return response
