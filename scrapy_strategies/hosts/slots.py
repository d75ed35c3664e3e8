"""Whether a download slot can start a request now.

The downloader enforces politeness by itself. This only keeps requests in the frontier, where
they can still be overtaken, until it is ready for them.
"""

from collections.abc import Callable

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncio import CallLaterResult, call_later

from scrapy_strategies.compat.downloader import Downloads

# A request is handed out this much early, to pass the downloader middlewares in time.
LEAD_SECONDS = 0.01


class _Slot:
    """The requests that are handed out under one slot name."""

    __slots__ = ("bypassed", "last", "out", "real", "refused", "timer")

    def __init__(self, name: str) -> None:
        #: The slot that its requests end up in, which a plugin may have renamed. None if that
        #: varies or is shared, and only the downloader can tell.
        self.real: str | None = name
        self.out = 0
        self.last: Request | None = None
        #: Its last request never reached a slot, as with a cached response.
        self.bypassed = False
        self.refused = False
        self.timer: CallLaterResult | None = None


class Slots:
    """The frontier's gate. It counts what is handed out for each slot, and calls *release* when
    a slot that it has refused can start a request again.
    """

    def __init__(self, downloads: Downloads, release: Callable[[str], None]) -> None:
        self._downloads = downloads
        self._release = release
        self._hosts: dict[str, _Slot] = {}
        self._renamed: dict[str, str] = {}
        #: How many slots are waiting out a delay.
        self.timers = 0

    def can_start(self, name: str) -> bool:
        downloads, host = self._downloads, self._hosts.get(name)
        if host is None:
            if not downloads.has_delay(name):
                return True
            host = self._hosts[name] = _Slot(name)
        if host.last is not None and host.last.meta.get("download_slot", name) != host.real:
            self._follow_rename(name, host, host.last)
        if host.real is None:
            return True
        concurrency, delay = downloads.limits(host.real)
        is_bypassed = host.bypassed and not downloads.is_in_use(host.real)
        if is_bypassed:
            concurrency = downloads.concurrency or concurrency
        if host.out < concurrency:
            wait = downloads.seconds_to_next(host.real) - LEAD_SECONDS if delay else 0.0
            last = None if is_bypassed or not delay else host.last
            if last is not None and not downloads.is_transferring(host.real, last):
                # The last request has not begun, and nothing will tell when it does.
                wait = max(wait, 0.0) + max(delay / 4, 0.001)
            if wait <= 0:
                return True
            if host.timer is None:
                host.timer = call_later(wait, self._reopen, name, host)
                self.timers += 1
        host.refused = True
        return False

    def is_busy(self, name: str) -> bool:
        return name in self._hosts and self._hosts[name].out > 0

    def handed_out(self, name: str, request: Request) -> None:
        host = self._hosts.get(name)
        if host is None:
            host = self._hosts[name] = _Slot(name)
        host.out += 1
        host.last = request

    def downloaded(self, name: str, request: Request, result: object) -> None:
        host = self._hosts[name]
        host.out -= 1
        if host.last is request:
            host.last = None
        slot = request.meta.get("download_slot")
        host.bypassed = isinstance(result, Response) and (slot is None or "cached" in result.flags)
        if slot is not None and str(slot) != host.real:
            self._follow_rename(name, host, request)
        if not host.out and host.real == name and not host.bypassed:
            del self._hosts[name]
        if host.refused:
            self._reopen(name, host)

    def close(self) -> None:
        for host in self._hosts.values():
            if host.timer:
                host.timer.cancel()

    def _reopen(self, name: str, host: _Slot) -> None:
        if host.timer:
            host.timer.cancel()
            host.timer = None
            self.timers -= 1
        host.refused = False
        self._release(name)

    def _follow_rename(self, name: str, host: _Slot, request: Request) -> None:
        real = self._downloads.slot_of(request)
        if host.real is None or real in (name, host.real):
            return
        exclusive = self._renamed.setdefault(real, name) == name
        host.real = real if exclusive and host.real == name else None
