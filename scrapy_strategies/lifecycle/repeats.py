"""Telling repeats from new requests, early where that is invisible to the spider."""

from __future__ import annotations

from typing import Any

from pydispatch.dispatcher import getAllReceivers, liveReceivers
from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.dupefilters import BaseDupeFilter, DiskDupeFilter, RFPDupeFilter
from scrapy.utils.misc import build_from_crawler

from scrapy_strategies import _engine
from scrapy_strategies.graph.graph import LOST, OFFSITE, SEEN
from scrapy_strategies.lifecycle.keys import Keys, default_key, url_key
from scrapy_strategies.lifecycle.lease import Lease
from scrapy_strategies.lifecycle.shard import Shard

STOCK_DUPEFILTERS = (RFPDupeFilter, DiskDupeFilter)
_CERTAINTY = SEEN | OFFSITE | LOST


class Sieve:
    """Records a page's links to pages that are seen, so that they need no requests."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._find, self._flags = lease.shard.index.find, lease.shard.flags
        self.caught = 0

    def catches(self, url: str) -> bool:
        page = self._find(url_key(url.partition("#")[0])[0])
        if page < 0 or self._flags[page] & _CERTAINTY != SEEN:
            self._lease.expect(url)
            return False
        self._lease.skip(page)
        self.caught += 1
        return True


class Repeats:
    """The frontier's index stands in for Scrapy's own dupefilters; any other is asked."""

    def __init__(self, crawler: Crawler, keys: Keys, cls: type[BaseDupeFilter]) -> None:
        self._crawler = crawler
        self._keys = keys
        self._depth_limit = crawler.settings.getint("DEPTH_LIMIT")
        self._logged = False
        self._census: object = None
        self._listener_obstacle: str | None = None
        self.custom = cls not in STOCK_DUPEFILTERS
        self.dupefilter: BaseDupeFilter = (
            build_from_crawler(cls, crawler)
            if self.custom
            else RFPDupeFilter(debug=crawler.settings.getbool("DUPEFILTER_DEBUG"))
        )
        #: Set by the scheduler, from the chain of spider middlewares.
        self.later_middleware: object | None = None
        self.foreign_middleware: object | None = None
        self._fixed_obstacle = (
            (self.custom and "DUPEFILTER_CLASS is a custom one")
            or (keys.custom and "REQUEST_FINGERPRINTER_CLASS is a custom one")
            or (crawler.settings.getbool("DUPEFILTER_DEBUG") and "DUPEFILTER_DEBUG is on")
            or None
        )

    def obstacle(self) -> str | None:
        """Return what has to see every request, so that none can be dropped early."""
        if self._fixed_obstacle:
            return self._fixed_obstacle
        if self.later_middleware is not None:
            return f"{type(self.later_middleware).__name__} comes after LinkGraphMiddleware"
        # Asked for every response, so the listeners are looked at only when they have changed.
        if (census := _engine.listener_census(self._crawler)) != self._census:
            self._census, self._listener_obstacle = census, self._find_listener()
        return self._listener_obstacle

    def _find_listener(self) -> str | None:
        if self._listeners(signals.request_dropped):
            return "request_dropped has a listener"
        for listener in self._listeners(signals.request_scheduled):
            if type(getattr(listener, "__self__", None)) is not OffsiteMiddleware:
                return "request_scheduled has a listener"
        return None

    def is_repeat(self, shard: Shard, page: int, request: Request) -> bool:
        """*page* is -1 if it is unknown."""
        flags = shard.flags[page] if page >= 0 else 0
        seen = self.dupefilter.request_seen(request) if self.custom else flags & SEEN
        return bool(seen) and not flags & LOST

    def report(self, request: Request) -> None:
        assert self._crawler.spider is not None
        self._logged = True
        self.dupefilter.log(request, self._crawler.spider)

    def count(self, dropped: int) -> None:
        if dropped:
            self._crawler.stats.inc_value("dupefilter/filtered", dropped)

    def drops(self, lease: Lease, request: Request) -> bool:
        """If the scheduler would certainly drop *request*, record its link instead."""
        # The first repeat takes the long way, and so gets the dupefilter's log line.
        if not self._logged or request.dont_filter or "skip_dupefilter_once" in request.meta:
            return False
        shard = lease.shard
        page = shard.index.find(default_key(request)[0])
        if page < 0 or shard.flags[page] & _CERTAINTY != SEEN:
            return False
        lease.link(page, request)
        return True

    def sieve(self, lease: Lease) -> Sieve | None:
        """Return None if a page's known links have to become requests all the same."""
        if self.foreign_middleware is not None or 0 < self._depth_limit <= lease.visit.depth:
            return None
        return Sieve(lease)

    def _listeners(self, signal: object) -> list[Any]:
        return list(liveReceivers(getAllReceivers(self._crawler, signal)))
