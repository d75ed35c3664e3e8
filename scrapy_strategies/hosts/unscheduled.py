"""Waiting out an outage for downloads that are not scheduled: files, and awaited requests.

They cannot go back into the frontier, so they wait here, outside the downloader, and take turns
as probes. A ``Host`` cannot judge them, since a host of files has no waiting page to probe with.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from scrapy import Request
from scrapy.http import Response
from twisted.python.failure import Failure

from scrapy_strategies.compat.downloader import Download
from scrapy_strategies.compat.loop import sleep
from scrapy_strategies.hosts.failure import is_hosts_status, may_pass, retry_after
from scrapy_strategies.hosts.host import EVIDENCE_SECONDS, IN_A_ROW, patience_for, pause_after
from scrapy_strategies.lifecycle.plan import Plan


@dataclass
class _Outage:
    """It begins with a failure, and ends when the host serves a request that was sent later."""

    began: float
    next_probe: float
    failed_probes: int = 0
    is_over: bool = False
    #: The requests that wait for it to end. The first is the next probe.
    waiting: deque[Request] = field(default_factory=deque)


class UnscheduledDownloads:
    def __init__(self, plan: Plan, slot_of: Callable[[Request], str]) -> None:
        self._plan, self._slot_of = plan, slot_of
        self.outages: dict[str, _Outage] = {}
        self._have_answered: set[str] = set()
        self._given_up: set[str] = set()
        #: How many downloads have failed again though their host was serving.
        self._false_alarms = Counter[str]()

    def served(self, slot: str, sent_at: float) -> None:
        if slot in self.outages and sent_at > self.outages[slot].began:
            self.outages.pop(slot).is_over = True

    async def transfer(self, request: Request, download: Download) -> Response:
        """Watch one attempt, before any middleware sees its result."""
        slot, sent_at = self._slot_of(request), monotonic()
        try:
            response = await download(request)
        except Exception:
            self._failed(slot, sent_at, 0, 0.0)
            raise
        if is_hosts_status(response.status):
            self._failed(slot, sent_at, response.status, retry_after(response))
        else:
            self._have_answered.add(slot)
            self.served(slot, sent_at)
        return response

    async def download(self, request: Request, download: Download) -> Response:
        """Download *request* as Scrapy would, and then again while its host seems to be away."""
        result = await _attempt(request, download)
        while outage := self._outage_behind(request, result):
            if not await self._wait_for_turn(outage, request, result):
                break
            is_host_back = outage.is_over
            again = request.replace(meta=request.meta | {"dont_retry": True})
            result = await _attempt(again, download)
            if is_host_back and _status(result) != 429:
                self._false_alarms[self._slot_of(request)] += is_hosts_status(_status(result))
                break
        if isinstance(result, Failure):
            result.raiseException()
        return result

    def _failed(self, slot: str, sent_at: float, status: int, wait: float) -> None:
        # A mistyped name, or a host that bars us from the start, is not waited for.
        if (status and may_pass(status)) or slot in self._have_answered:
            now = monotonic()
            outage = self.outages.setdefault(slot, _Outage(sent_at, now + pause_after(0)))
            outage.next_probe = max(outage.next_probe, now + wait)

    def _outage_behind(self, request: Request, result: Response | Failure) -> _Outage | None:
        retries, slot = self._plan.retries, self._slot_of(request)
        if isinstance(result, Failure):
            has_failed = retries.has_failed(request, result)
        else:
            has_failed = is_hosts_status(result.status)
        # Requests wait for robots.txt inside the downloader, where they would block other hosts.
        is_left_alone = slot in self._given_up or request.url.endswith("/robots.txt")
        if is_left_alone or not (has_failed and retries.may_repeat(request, result)):
            return None
        return self.outages.get(slot)

    async def _wait_for_turn(
        self, outage: _Outage, request: Request, result: Response | Failure
    ) -> bool:
        """Return whether to send the request again: the host is back, or this is the probe."""
        slot, plan = self._slot_of(request), self._plan
        outage.waiting.append(request)
        try:
            while not (plan.ending.is_closing or slot in self._given_up):
                now, patience = monotonic(), plan.options.host_patience
                is_next = outage.waiting[0] is request
                if outage.is_over:
                    return outage.failed_probes > 0 or self._false_alarms[slot] < IN_A_ROW
                if len(outage.waiting) == 1 and not may_pass(_status(result)):
                    patience = min(patience, EVIDENCE_SECONDS)
                deadline = outage.began + patience_for(len(outage.waiting), patience)
                if outage.next_probe > deadline + pause_after(outage.failed_probes):
                    self._given_up.add(slot)
                elif is_next and now >= outage.next_probe:
                    outage.failed_probes += 1
                    outage.next_probe = now + pause_after(outage.failed_probes)
                    return True
                await sleep(0.1)
            return False
        finally:
            outage.waiting.remove(request)


async def _attempt(request: Request, download: Download) -> Response | Failure:
    try:
        return await download(request)
    except Exception:
        return Failure()  # type: ignore[no-untyped-call]


def _status(result: Response | Failure) -> int:
    return result.status if isinstance(result, Response) else 0
