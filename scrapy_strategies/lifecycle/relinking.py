"""In a job with rounds, what the first request for a page in a round does to its lasting one."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from zlib import crc32

from scrapy import Request

from scrapy_strategies.frontier.frontier import FIRST_STARTS, Frontier
from scrapy_strategies.frontier.history import (
    AGAIN,
    CARRIES_DATA,
    CONFIRMED,
    GONE,
    HAS_LASTMOD,
    HAS_RUN,
    IS_START,
    NEEDS_LINK,
    PASSES_DATA,
    RELINKED,
    WAS_RELINKED,
)
from scrapy_strategies.frontier.rounds import Rounds
from scrapy_strategies.frontier.tickets import COUNTED, FIRST, SCORED, START
from scrapy_strategies.graph.graph import FAILED, SEED
from scrapy_strategies.graph.records import Link
from scrapy_strategies.lifecycle.item_values import safe_field_texts
from scrapy_strategies.lifecycle.placement import Placement
from scrapy_strategies.requests.durable import DurableRequests
from scrapy_strategies.requests.page_record import PageRecord
from scrapy_strategies.requests.store import Encoded

# What Scrapy itself puts in meta tells how a page was reached, and not what it gives.
_SCRAPYS_META = {
    *("depth", "download_latency", "download_slot", "download_timeout", "is_start_request"),
    *("redirect_reasons", "redirect_times", "redirect_ttl", "redirect_urls", "retry_times"),
    *("link_text", "link_weight", "proxy", "referrer_policy", "rule"),
}
_is_token_name = re.compile(r"(?i)auth(?!ority)|token|[cx]srf|sess|jwt|sid\b").search


def _callback_of(request: Request) -> tuple[str, object]:
    return getattr(request.callback, "__name__", ""), request.meta.get("rule")


def callback_hash(request: Request) -> int:
    name, rule = _callback_of(request)
    return crc32(repr((name or "parse", rule)).encode())


def _has_token(request: Request) -> bool:
    """Whether a header or a cookie of the spider's own looks as if it will expire."""
    cookies = request.cookies
    names = [*cookies] if isinstance(cookies, dict) else [each.get("name") for each in cookies]
    names += [
        name
        for name, values in request.headers.items()
        if values and not values[0].startswith(b"Basic ")
    ]
    return any(_is_token_name(repr(name)) for name in names)


def with_work(how: Placement, request: Request, ignored: tuple[str, ...]) -> Placement:
    """Add a summary of what a request gives its callback."""
    data = {
        key: value
        for key, value in request.meta.items()
        if key not in _SCRAPYS_META and not str(key).startswith("_")
    }
    texts = safe_field_texts({"": [_callback_of(request), request.cb_kwargs, data]}, ignored)
    return how._replace(
        work=crc32(texts[""].encode(errors="surrogatepass")),
        carries=len(request.cb_kwargs) + len(data),
        is_get=request.method == "GET",
        callback=callback_hash(request),
        has_token=_has_token(request),
    )


class Relinker:
    """Keeps each page's request up to date, and sees from it whether the page has changed."""

    def __init__(self, frontier: Frontier, rounds: Rounds, requests: DurableRequests) -> None:
        self._frontier = frontier
        self._rounds = rounds
        self._requests = requests
        self._marks = rounds.history.marks

    def accept(
        self,
        link: Link,
        request: Encoded,
        how: Placement,
        add: Callable[[Link, Encoded, Placement], int],
    ) -> int | None:
        """Return the request's new ticket, or 0 if it has replaced the page's lasting request.

        Return None if it has been turned down, and a later link may still replace that.
        """
        page, rounds, source = link.page, self._rounds, link.source
        is_early_start = bool(how.flags & START) and rounds.count_start() <= FIRST_STARTS
        if source and how.carries:
            self._marks[source.page] |= PASSES_DATA
        is_lasting = self._is_lasting(page, how, is_early_start)
        if is_lasting and rounds.kept[page]:
            return 0 if self._replace(link, request, how, is_early_start) else None
        ticket = add(link, request, how)
        if is_lasting:
            rounds.keep(page, ticket)
            self._note(link, how, self._requests.record(page))
            return ticket
        is_retry = source and how.flags & COUNTED and 0 < source.ticket == rounds.kept[page]
        if is_retry and not self._marks[page] & AGAIN:
            rounds.keep(page, ticket)  # it takes over, so that a page never has two
        return ticket

    def correct(self, link: Link, request: Encoded, how: Placement) -> None:
        """Take a repeat that has newer values. It cannot go back up, so corrections never loop."""
        ticket = self._rounds.kept[link.page]
        is_below = ticket and how.depth <= self._frontier.tickets.depth[ticket]
        if is_below and how.carries and self._is_lasting(link.page, how, is_early_start=False):
            self._replace(link, request, how, is_early_start=False)

    def _is_lasting(self, page: int, how: Placement, is_early_start: bool) -> bool:
        """Whether a request is the one that the page is revisited with.

        Any other is unfiltered, and comes again when the page that makes it is revisited. Only in
        a long start() list do unfiltered requests last, or a budget would never reach its end.
        """
        marks, has_kept = self._marks[page], self._rounds.kept[page]
        if how.filtered:
            return not (has_kept and marks & IS_START)
        is_late_start = how.flags & START and not is_early_start
        return bool(is_late_start and not marks & RELINKED and (marks & IS_START or not has_kept))

    def _replace(self, link: Link, request: Encoded, how: Placement, is_early_start: bool) -> bool:
        page, rounds = link.page, self._rounds
        record = self._requests.record(page)
        has_other_work = record.work not in (0, how.work)  # 0 if it was queued before any round
        if has_other_work and self._is_outranked(page, how, record):
            return False
        has_lastmods = link.lastmod is not None and record.visited_lastmod is not None
        has_moved = has_lastmods and link.lastmod != record.visited_lastmod
        self._requests.replace(rounds.kept[page], request)
        self._frontier.shorten(page, how.depth)
        self._note(link, how, record)
        is_unvisited = not self._marks[page] & HAS_RUN
        if has_moved:
            rounds.lastmod_moved(page)
        if is_early_start and (is_unvisited or has_other_work):
            rounds.promote(page, FIRST, how.priority, again=has_other_work)
        elif has_other_work or ((has_moved or how.is_due) and is_unvisited):
            rounds.promote(page, SCORED, how.priority, again=has_other_work)
        else:
            if has_lastmods and is_unvisited:
                self._marks[page] |= CONFIRMED
            if link.lastmod is not None or self._marks[page] & (HAS_LASTMOD | GONE) != HAS_LASTMOD:
                rounds.linked(page)
        return True

    def _is_outranked(self, page: int, how: Placement, record: PageRecord) -> bool:
        """Whether a fresh crawl would most likely have met the page's saved request first.

        Revisits come in any order, so the first link of a round need not be that one.
        """
        frontier, marks = self._frontier, self._marks[page]
        has_other_callback = how.callback != record.callback
        # As from a withdrawn product to its category, or to its successor.
        if how.is_redirect and not record.is_redirect:
            return has_other_callback or bool(marks & WAS_RELINKED)
        is_deeper = how.depth > frontier.tickets.depth[self._rounds.kept[page]]
        if has_other_callback and is_deeper and marks & WAS_RELINKED:
            return True
        # As a link from a related product, beside the one from its list.
        is_poorer = how.carries < record.carries and how.maker != record.maker
        return is_poorer and not (record.is_redirect or frontier.graph.flags[page] & FAILED)

    def _note(self, link: Link, how: Placement, record: PageRecord) -> None:
        marks = self._marks[link.page] & ~(CARRIES_DATA | NEEDS_LINK) | RELINKED
        marks |= CARRIES_DATA * bool(how.carries) | NEEDS_LINK * (not how.is_get)
        marks |= IS_START * (not how.filtered) | HAS_LASTMOD * (link.lastmod is not None)
        self._marks[link.page] = marks
        # Only its redirect sends a start page to a product's callback, say.
        is_sent_home = how.is_redirect and self._frontier.graph.flags[link.page] & SEED > 0
        self._rounds.expires[link.page] = how.has_token or is_sent_home
        noted = replace(
            record,
            work=how.work,
            carries=how.carries,
            maker=how.maker if how.carries else 0,
            callback=how.callback,
            is_redirect=how.is_redirect,
            lastmod=record.lastmod if link.lastmod is None else link.lastmod,
        )
        if noted != record:
            self._requests.put_record(link.page, noted)
