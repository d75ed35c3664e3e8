"""What an arriving request means for the frontier: a link, a start page, a redirect or a retry."""

from __future__ import annotations

from typing import Literal

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.crawler import Crawler

from scrapy_strategies import _engine
from scrapy_strategies.frontier.tickets import EXPANDED, PAID, START
from scrapy_strategies.graph.graph import LOST, OFFSITE, SEEN
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.keys import Keys
from scrapy_strategies.lifecycle.lease import Lease
from scrapy_strategies.lifecycle.pauses import Pauses
from scrapy_strategies.lifecycle.repeats import Repeats
from scrapy_strategies.lifecycle.shard import Placement, holds_browser_page
from scrapy_strategies.settings import is_set
from scrapy_strategies.urls import site_of

#: Where a request comes from. A link is yielded by a callback or an errback, a replacement is
#: returned by a downloader middleware, and an injected request is passed to ``engine.crawl``.
Origin = Literal["start", "link", "replacement", "injected"]

_ENQUEUED = {medium: f"scheduler/enqueued/{medium}" for medium in ("memory", "disk", "redis")}


class Intake:
    def __init__(
        self, crawler: Crawler, job: Job, keys: Keys, repeats: Repeats, pauses: Pauses
    ) -> None:
        self._job = job
        self._key_and_host = keys.key_and_host
        self._repeats = repeats
        self._pauses = pauses
        self._count = _engine.counter(crawler)
        self._site_kind = job.plan.options.site
        self._downloader = downloader = crawler.engine.downloader
        self._slots_are_hosts = type(downloader) is Downloader and not downloader.ip_concurrency
        settings = crawler.settings
        self._most_retries = settings.getint("RETRY_TIMES")
        self._default_retry_adjust = (
            None
            if is_set(settings, "RETRY_PRIORITY_ADJUST")
            else settings.getint("RETRY_PRIORITY_ADJUST")
        )

    def admit(self, request: Request, origin: Origin, lease: Lease | None) -> bool:
        meta = request.meta
        unfiltered_once = meta.pop("skip_dupefilter_once", False)
        filtered = not (request.dont_filter or unfiltered_once)
        shard, visit = (lease.shard, lease.visit) if lease else (self._job.home, None)
        frontier = shard.frontier
        key, host = self._key_and_host(request)
        page = shard.index.find(key)
        known = page >= 0

        repeat = (
            filtered
            and (known or self._repeats.custom)
            and self._repeats.is_repeat(shard, page, request)
        )
        if repeat:
            self._repeats.report(request)
            if not known:
                return False
        if not known:
            page = shard.add_page(key, request.url, site_of(host, self._site_kind), visit)
        if origin == "start" and not filtered and shard.had_start(page, request):
            self._count("strategy/starts_skipped")
            return False

        flags = START if origin == "start" else 0
        again = pause = False
        if lease and visit:
            again = page == visit.page
            if origin == "link":
                lease.link(page, request)
                visit.repeated |= again and not filtered
                # Fetched again after a crash, the page has sent these requests on already.
                if known and request.dont_filter and not again and not shard.flags[page] & LOST:
                    repeat = bool(frontier.tickets.flags[visit.ticket] & EXPANDED)
            elif not again:
                shard.redirect(visit, page)
            if again and meta.get("retry_times", 0) > lease.retries:
                flags, pause = PAID, self._keep_place_of_retry(request, lease)
            elif origin == "replacement":
                sites = frontier.graph.site
                flags = PAID if sites[page] == sites[visit.page] else 0
        if repeat:
            if origin == "start":
                frontier.seed(page)
            return False

        if filtered:
            seen = SEEN | OFFSITE if meta.get("allow_offsite") else SEEN
            shard.flags[page] = shard.flags[page] & ~LOST | seen
            if known:
                frontier.graph.pages.touch(page)
        if self._slots_are_hosts and "download_slot" not in meta:
            slot = host
        else:
            slot = self._downloader.get_slot_key(request)
        depth, priority = meta.get("depth", 0), request.priority
        how = Placement(
            slot if type(slot) is str else str(slot),
            priority and float(max(-1e300, min(priority, 1e300))),
            depth if type(depth) is int and 0 <= depth <= 0xFFFFFFFF else 0,
            flags,
            # Neither a polling loop nor a stream of injected requests may starve the rest.
            (again and request.dont_filter and not flags)
            or (origin == "injected" and not frontier.strategy.scores_start_pages),
            pause,
            filtered,
            lease is None,
        )
        ticket = shard.queue(page, request, visit, how)
        if ticket and pause:
            self._pauses.pause_retry(frontier, ticket, how.slot, meta["retry_times"])
        elif ticket and visit and origin == "replacement":
            frontier.lanes.pass_hold(visit.ticket, ticket)
        self._count(_ENQUEUED[shard.medium(ticket)])
        self._count("scheduler/enqueued")
        return True

    def _keep_place_of_retry(self, request: Request, lease: Lease) -> bool:
        """Undo Scrapy's default demotion, but for the last attempt. Return whether to pause."""
        meta = request.meta
        if (
            request.priority - lease.priority != self._default_retry_adjust
            or "priority_adjust" in meta
            or holds_browser_page(request)
        ):
            return False
        most = meta.get("max_retry_times")
        if meta["retry_times"] < (self._most_retries if most is None else most):
            request.priority = lease.priority
        return True
