"""Telling repeats from new requests, early where that is invisible to the spider."""

from weakref import WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.http import Response
from scrapy.utils.misc import build_from_crawler

from scrapy_strategies.compat.dupefilters import STOCK_DUPEFILTERS
from scrapy_strategies.compat.signals import listeners, listeners_version
from scrapy_strategies.graph.graph import LOST, OFFSITE, SEEN
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.keys import Keys, default_key, url_key
from scrapy_strategies.lifecycle.shard import Shard

#: A link extractor has only a response to go by, so it looks through every running crawl.
_running: WeakSet[Repeats] = WeakSet()
_CERTAINTY = SEEN | OFFSITE | LOST


class KnownLinks:
    """Records one page's links to pages that are seen, so that they need no requests."""

    def __init__(self, fetch: Fetch, repeats: Repeats) -> None:
        self._fetch = fetch
        self._repeats = repeats
        self._find, self._flags = fetch.shard.index.find, fetch.shard.flags
        #: How many it has recorded since ``report``.
        self.count = 0

    @property
    def takes_urls(self) -> bool:
        """Whether links may be left out before they become requests."""
        repeats = self._repeats
        is_at_limit = 0 < repeats.depth_limit <= self._fetch.visit.depth
        return repeats.foreign_middleware is None and not is_at_limit

    def record_url(self, url: str) -> bool:
        """Record a link that would become a plain GET request, if its page is seen."""
        page = self._find(url_key(url.partition("#")[0])[0])
        if page < 0 or self._flags[page] & _CERTAINTY != SEEN:
            self._fetch.new_link(url)
            return False
        self._fetch.known_link(page, url)
        self.count += 1
        return True

    def record_request(self, request: Request) -> bool:
        """Record a request's link, if the scheduler would certainly drop the request."""
        # The first repeat takes the long way, and so gets the dupefilter's log line.
        if request.dont_filter or not self._repeats.has_logged:
            return False
        if "skip_dupefilter_once" in request.meta:
            return False
        page = self._find(default_key(request)[0])
        if page < 0 or self._flags[page] & _CERTAINTY != SEEN:
            return False
        self.count += self._fetch.link(page, request)
        return True

    def report(self) -> None:
        if self.count:
            self._repeats.stats.inc_value("dupefilter/filtered", self.count)
            self.count = 0


def known_links(response: Response | None) -> KnownLinks | None:
    """Return None if no link may be dropped early, or if another scheduler got the response."""
    for repeats in _running:
        if fetch := repeats.fetches.of_result(response):
            # A login may post again to a page that is seen.
            return None if fetch.is_login or repeats.obstacle() else KnownLinks(fetch, repeats)
    return None


class Repeats:
    """The frontier's index stands in for Scrapy's own dupefilters; any other is asked."""

    def __init__(self, crawler: Crawler, cls: type[BaseDupeFilter], fetches: Fetches) -> None:
        _running.add(self)
        self._crawler, self.fetches = crawler, fetches
        self.keys = keys = Keys(crawler)
        self.stats = crawler.stats
        self.depth_limit = crawler.settings.getint("DEPTH_LIMIT")
        self.has_logged = False
        self._listeners_version: object = None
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
        version = listeners_version(self._crawler)
        if version != self._listeners_version:
            self._listeners_version, self._listener_obstacle = version, self._find_listener()
        return self._listener_obstacle

    def _find_listener(self) -> str | None:
        if listeners(self._crawler, signals.request_dropped):
            return "request_dropped has a listener"
        for listener in listeners(self._crawler, signals.request_scheduled):
            if type(getattr(listener, "__self__", None)) is not OffsiteMiddleware:
                return "request_scheduled has a listener"
        return None

    def is_repeat(self, shard: Shard, page: int, request: Request) -> bool:
        """Ask the dupefilter, and let it log a repeat. *page* is -1 if it is unknown."""
        flags = shard.flags[page] if page >= 0 else 0
        seen = self.dupefilter.request_seen(request) if self.custom else flags & SEEN
        if not seen or flags & LOST:
            return False
        assert self._crawler.spider is not None
        self.has_logged = True
        self.dupefilter.log(request, self._crawler.spider)
        return True
