"""A request that has been handed out, and what has come of it so far."""

import logging
import math
from time import monotonic
from typing import Any

from scrapy import Request
from scrapy.http import Response

from scrapy_strategies.graph.records import Outcome, Visit
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.urls import without_credentials

logger = logging.getLogger(__name__)


class Fetch:
    """Lives from dispatch until the items have left the pipelines, and collects the links."""

    def __init__(self, shard: Shard, visit: Visit, request: Request) -> None:
        self.shard = shard
        self.visit = visit
        self.outcome = Outcome(visit)
        self.slot = shard.frontier.slot_of(visit.ticket)
        self.priority = request.priority
        self.retries: int = request.meta.get("retry_times", 0)
        self.began = monotonic()
        #: A round answers it with a saved response, so it needs no slot and no budget.
        self.uses_saved_response = False
        #: It is a step of the login that a resumed job runs first.
        self.is_login = False
        #: What went to its host and came back, before any downloader middleware has changed it.
        self.was_sent = False
        self.sent_at = self.download_seconds = self.retry_after = 0.0
        self.status_received, self.error_name = 0, ""
        #: If it has failed: the seconds before its retry.
        self.pause = 0.0
        #: Its result is kept from Scrapy until it is known whether its host is at fault.
        self.is_being_judged = False
        #: The budget has refused a download that its callback or its items may need.
        self.is_cut_short = False
        self.is_filtered = not request.dont_filter
        #: What the downloader gave: a Response, a Failure, or a Request that replaces this one.
        self.result: object = None
        #: The URL of a redirect, until the scheduler has seen its request.
        self.leaves_to: str | None = None
        #: Whether the frontier has been given its links.
        self.has_links = False
        #: Its callback was cut short, so that a resumed job has to fetch it again.
        self.interrupted = False
        #: The items that count as useful, unless a pipeline drops them.
        self.useful: list[object] = []
        #: The page's links by the end of their href, and a sitemap's hints by URL; see links.py.
        self.anchors: dict[str, list[Any]] | None = None
        self.sitemap_entries: dict[str, tuple[object, object]] = {}
        #: The URL of each page that it links to, if a round has asked for them.
        self.link_urls: dict[int, str] | None = None
        self._has_depth_limit = shard.frontier.depths is not None
        self._known: list[int] = []
        self._known_before: dict[str, int] = {}
        self._recorded = 0

    def is_too_deep(self, request: Request) -> bool:
        """Whether Scrapy's depth middleware would have dropped a request of this page's."""
        depths = self.shard.frontier.depths
        if depths is None or not isinstance(self.result, Response):
            return False
        depth = request.meta.get("depth")
        return type(depth) is int and depth > depths.limit

    def link(self, page: int, request: Request) -> bool:
        """Record a link, and return whether it is within the depth limit."""
        if self._has_depth_limit and self.is_too_deep(request):
            self.visit.too_deep.append(page)
            return False
        if self.link_urls is not None:
            self.link_urls.setdefault(page, request.url)
        if self._known:
            self.record_known(self._known_before.get(request.url, 0))
        weight = request.meta.get("link_weight")
        if weight is None:
            self.visit.links.setdefault(page, 1.0)
        else:
            self.visit.links.setdefault(page, _weight(weight, request))
            self.visit.weighted = True
        return True

    def known_link(self, page: int, url: str) -> None:
        """Note a link to a known page, for which no request will be built."""
        self._known.append(page)
        if self.link_urls is not None:
            self.link_urls.setdefault(page, url)

    def new_link(self, url: str) -> None:
        """Note where a new link stands among the known ones, so that the page's order is kept."""
        self._known_before.setdefault(url, len(self._known))

    def record_known(self, end: int | None = None) -> None:
        """Add the known links up to *end* to the visit."""
        pages = self._known[self._recorded : end]
        self._recorded += len(pages)
        add = self.visit.links.setdefault
        for page in pages:
            add(page, 1.0)


class Fetches(dict[Request, Fetch]):
    """The fetches in progress, by their request."""

    def __init__(self) -> None:
        super().__init__()
        self._by_result: dict[int, Fetch] = {}
        #: Those that can still change the order.
        self.undecided: set[Fetch] = set()

    def begin(self, request: Request, fetch: Fetch) -> None:
        self[request] = fetch
        self.undecided.add(fetch)

    def set_result(self, fetch: Fetch, result: object) -> None:
        fetch.result = result
        self._by_result[id(result)] = fetch

    def of_result(self, result: object) -> Fetch | None:
        """Find a fetch by its Response or Failure, which is all that signals give."""
        return self._by_result.get(id(result))

    def end(self, request: Request) -> Fetch:
        fetch = self.pop(request)
        self._by_result.pop(id(fetch.result), None)
        return fetch


def _weight(value: object, request: Request) -> float:
    try:
        weight = float(value)  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        weight = math.nan
    if 0 <= weight <= 1e30:
        return weight
    logger.error(
        'meta["link_weight"] of %s must be a number from 0 to 1e30, not %r. Using 1.',
        without_credentials(request.url),
        value,
    )
    return 1.0
