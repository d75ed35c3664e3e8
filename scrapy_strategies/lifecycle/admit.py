"""Admitting a request: what it means for the frontier, as a start page, link, redirect or retry."""

import math
from dataclasses import replace

from scrapy import Request

from scrapy_strategies.compat.downloader import downloads_of
from scrapy_strategies.compat.stats import counter
from scrapy_strategies.frontier.tickets import COUNTED, RESTING, START, TOO_DEEP, UNSAVED
from scrapy_strategies.graph.graph import LOST
from scrapy_strategies.graph.records import Link
from scrapy_strategies.lifecycle.features import Round
from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.links import describe
from scrapy_strategies.lifecycle.logins import Logins
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.repeats import Repeats
from scrapy_strategies.lifecycle.retries import Delays
from scrapy_strategies.lifecycle.shard import Placement, Shard
from scrapy_strategies.requests.fields import holds_browser_page
from scrapy_strategies.urls import site_of

_ENQUEUED = {medium: f"scheduler/enqueued/{medium}" for medium in ("memory", "disk", "redis")}


class Admitter:
    """The first step of the lifecycle. It finds a request's page, records the link or redirect
    that led there, drops a repeat, and queues anything else in the shard of its source.
    """

    def __init__(
        self,
        plan: Plan,
        job: Job,
        repeats: Repeats,
        delays: Delays,
        logins: Logins | None,
        round_: Round | None,
    ) -> None:
        self._logins = logins
        self._job = job
        self._repeats = repeats
        self._key_and_host = repeats.keys.key_and_host
        self._delays = delays
        self._retries = plan.retries
        self._slot_of = downloads_of(plan.crawler).slot_of
        self._count = counter(plan.crawler)
        self._site_kind = plan.options.site
        self._round = round_
        self._crash = plan.ending.crash

    def admit(self, request: Request, source: Fetch | None, is_start: bool) -> bool:
        """A request that has no *source* and is not from start() comes from ``engine.crawl``."""
        shard = source.shard if source else self._job.home
        # The user's fingerprinter or dupefilter may raise here. As in Scrapy, that costs only
        # this request.
        filtered = not (request.meta.pop("skip_dupefilter_once", False) or request.dont_filter)
        key, host = self._key_and_host(request)
        page = shard.index.find(key)
        is_too_deep = source is not None and source.is_too_deep(request)
        repeat = filtered and not is_too_deep and self._repeats.is_repeat(shard, page, request)
        if repeat and page < 0:
            return False
        try:
            if source is not None and is_too_deep:
                self._keep_too_deep(source, page, key, host, request)
                return True
            if page < 0:
                site = site_of(host, self._site_kind)
                page = shard.add_page(key, request.url, site, source.visit if source else None)
            if source is not None:
                if repeat and request.method != "GET":
                    repeat = not self._is_login(request, source, is_start)
                repeat |= self._record_link(source, page, request, filtered)
            elif is_start and repeat:
                shard.frontier.seed(page)
                shard.frontier.shorten(page, 0)
            elif is_start and not filtered and shard.had_start(page, request):
                repeat = not self._is_login(request, None, is_start)
                if repeat:
                    self._count("strategy/starts_skipped")
            if not repeat:
                self._queue(shard, page, host, request, source, is_start, filtered)
        except Exception as error:
            self._crash(error)
            return False
        return not repeat

    def _is_login(self, request: Request, source: Fetch | None, is_start: bool) -> bool:
        return self._logins is not None and self._logins.includes(request, source, is_start)

    def _keep_too_deep(
        self, source: Fetch, page: int, key: bytes, host: str, request: Request
    ) -> None:
        """Keep a request beyond DEPTH_LIMIT, in case a shorter path to it turns up."""
        shard = source.shard
        if page < 0:  # with a copy of the visit, since it does not count as finding the page
            site = site_of(host, self._site_kind)
            page = shard.add_page(key, request.url, site, replace(source.visit, found=[]))
        source.link(page, request)
        frontier, depths = shard.frontier, shard.frontier.depths
        assert depths is not None
        if (
            frontier.had_links(source.visit)
            if request.dont_filter
            else not frontier.wants_too_deep(page)
        ):
            return
        slot, flags = self._slot_of(request, host), RESTING | TOO_DEEP
        how = Placement(slot, *_priority_and_depth(request), flags, False, False, False, False)
        link, filtered_ticket = Link(page, request.url, source.visit), depths.too_deep[page]
        if self._round:
            link.clues = self._round.clues(request, source)
        ticket = shard.queue(link, request, how)
        if request.dont_filter:
            depths.too_deep[page] = filtered_ticket
            depths.keep_unfiltered(ticket, source.visit.page)
            if source.is_filtered:  # it may have come nearer while it was being fetched
                depths.wake_unfiltered(source.visit.page, depths.depth_of(source.visit))

    @staticmethod
    def _record_link(source: Fetch, page: int, request: Request, filtered: bool) -> bool:
        """Record a link or a redirect. Return whether an earlier run has queued this request."""
        shard, visit = source.shard, source.visit
        if source.outcome.replaced:
            source.leaves_to = None
            # A redirect to a login page is a failure, and is not recorded as a redirect.
            if page != visit.page and not source.outcome.error:
                shard.redirect(visit, page)
            return False
        source.link(page, request)
        if page == visit.page:
            visit.repeated |= not filtered
            return False
        # No dupefilter would stop these when their page is fetched again after a crash.
        if not request.dont_filter or shard.flags[page] & LOST:
            return False
        is_new = bool(visit.found) and visit.found[-1][0] == page
        return not is_new and shard.frontier.had_links(visit)

    def _queue(
        self,
        shard: Shard,
        page: int,
        host: str,
        request: Request,
        source: Fetch | None,
        is_start: bool,
        filtered: bool,
    ) -> None:
        frontier, meta = shard.frontier, request.meta
        flags, takes_turns = 0, False
        pause = source.pause if source and source.outcome.replaced else 0.0
        # Neither a polling loop nor a stream of injected requests may starve the rest.
        if is_start:
            flags = START
        elif source is None:
            takes_turns = not frontier.strategy.scores_start_pages
        elif page == source.visit.page and meta.get("retry_times", 0) > source.retries:
            flags = COUNTED
            self._retries.keep_place(request, source)
        elif source.outcome.replaced:
            sites = frontier.graph.site
            flags = COUNTED if sites[page] == sites[source.visit.page] else 0
        else:
            takes_turns = page == source.visit.page and request.dont_filter

        slot = self._slot_of(request, host)
        is_login = self._logins is not None and self._logins.includes(request, source, is_start)
        is_paused = pause > 0 and not (is_login or holds_browser_page(request))
        place = slot, *_priority_and_depth(request)
        how = Placement(*place, flags, takes_turns, is_paused, filtered, source is None)
        link = Link(page, request.url, source.visit if source else None)
        if self._round:
            link.clues = self._round.clues(request, source)
        if frontier.reads_links:
            describe(link, request, source, finds_text=frontier.reads_link_texts)
        if source and source.sitemap_entries:
            source.sitemap_entries.pop(request.url, None)
        ticket = shard.queue(link, request, how, is_login)
        if self._logins and is_login:
            self._logins.add(ticket)
        if ticket and is_paused:
            self._pause(shard, ticket, pause)
        if ticket and source and source.outcome.replaced:
            frontier.replace(source.visit, ticket)
        self._count(_ENQUEUED[shard.requests.medium(ticket)])
        self._count("scheduler/enqueued")

    def _pause(self, shard: Shard, ticket: int, seconds: float) -> None:
        """An infinite pause leaves a saved request for the next run. An unsaved one ends."""
        if seconds < math.inf:
            self._delays.add(shard.frontier, ticket, seconds)
        elif shard.frontier.tickets.flags[ticket] & UNSAVED:
            shard.frontier.unpause(ticket)
        else:
            shard.leave_for_next_run(ticket)


def _priority_and_depth(request: Request) -> tuple[float, int]:
    """Return them as the frontier's columns can hold them."""
    priority, depth = request.priority, request.meta.get("depth", 0)
    is_depth = type(depth) is int and 0 <= depth < 0xFFFFFFFF
    return priority and float(max(-1e300, min(priority, 1e300))), depth if is_depth else 0
