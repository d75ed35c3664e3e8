"""In a job with rounds, letting only new and changed items through."""

from __future__ import annotations

import logging
from collections import Counter
from functools import cached_property
from hashlib import blake2b
from typing import Any
from zlib import crc32

from scrapy import Request

from scrapy_strategies.frontier.history import CONFIRMED, FRESH, HAS_RUN, IS_SITEMAP
from scrapy_strategies.graph.graph import FAILED
from scrapy_strategies.graph.records import Outcome, Visit
from scrapy_strategies.lifecycle.item_values import safe_field_texts
from scrapy_strategies.lifecycle.relinking import callback_hash
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.requests.durable import DurableRequests

logger = logging.getLogger(__name__)

GONE_STATUSES = 404, 410
# Fields are compared for the first pages, and for a share of the others.
_FIRST_SAMPLED, _SAMPLED_EVERY = 2000, 50


class Comparison:
    """Compares the items of one fetch with those that the page has delivered."""

    def __init__(
        self, shard: Shard, visit: Visit, request: Request, ignored: tuple[str, ...]
    ) -> None:
        rounds, requests = shard.frontier.rounds, shard.requests
        assert rounds is not None and isinstance(requests, DurableRequests)
        self._rounds, self._history = rounds, rounds.history
        self._requests = requests
        self._page = page = visit.page
        self._ignored = ignored
        self.callback_hash = callback_hash(request)
        is_lasting, has_failed = rounds.kept[page] == visit.ticket, shard.flags[page] & FAILED
        #: The page has run with older values in this round, and may have passed them on.
        self.corrects = bool(is_lasting and self._history.marks[page] & HAS_RUN and not has_failed)
        if self._history.marks[page] & FRESH and is_lasting:
            self._history.marks[page] &= ~FRESH
            request.meta.pop("retry_times", None)  # those were another round's
        # Unfiltered requests for one page may each give other items.
        self._key = ""
        if request.dont_filter:
            work = {"": [getattr(request.callback, "__name__", ""), request.cb_kwargs]}
            self._key = _hash(safe_field_texts(work, ignored)[""])
        self._hashes: dict[str, None] = {}
        self._fields: Counter[str] = Counter()
        self._has_forgotten = False
        #: The page that it redirects to, or the URL if that is not followed.
        self.leads_to: int | str | None = None

    @cached_property
    def _before(self) -> set[str]:
        return set(self._delivered().get(self._key, [0])[1:])

    def is_new(self, item: Any) -> bool:
        texts = sorted(safe_field_texts(item, self._ignored).items())
        digest = _hash(f"{type(item).__name__}{texts!a}")
        self._hashes[digest] = None
        if self._page < _FIRST_SAMPLED or not self._page % _SAMPLED_EVERY:
            for name, text in texts:
                self._fields[name] += crc32(text.encode(errors="replace"))
        return digest not in self._before

    def forget(self) -> bool:
        """Call before a changed item goes out. If True, wait for a commit first.

        After a crash, the feed may hold an item that the job does not know of. If the page then
        changed back, its old item would seem to be delivered, and the feed would stay wrong.
        """
        if self._has_forgotten or not (self._before or self._key):
            return False
        self._has_forgotten = True
        record, now = self._requests.record(self._page), self._history.number
        # An unfiltered request with new values may supersede what earlier ones have delivered.
        earlier = [key for key, each in record.delivered.items() if key and each[0] < now]
        outdated = [self._key] if self._before else earlier
        for key in outdated:
            record.delivered.pop(key, None)
        if outdated:
            self._requests.put_record(self._page, record)
        return bool(outdated)

    def finish(self, outcome: Outcome, is_sitemap: bool) -> dict[str, bool]:
        """Record a fetch that has not failed. Return, where known, which fields have changed."""
        page, history, visit = self._page, self._history, outcome.visit
        record = self._requests.record(page)
        changed = self._hashes.keys() != self._before
        is_gone = outcome.status in GONE_STATUSES
        if changed and history.marks[page] & CONFIRMED:
            self._rounds.lastmod_lied(page)
        links = [*visit.asked_for]
        links_hash = crc32(repr(links).encode())
        if visit.is_revisit and links_hash != record.links_hash:
            record.links = links
        fields = {name: total & 0xFFFF for name, total in self._fields.items()}
        differs = {
            name: fields[name] != record.fields[name] for name in fields.keys() & record.fields
        }
        record.delivered = self._delivered() | {self._key: [history.number, *self._hashes]}
        record.status, record.items, record.fields = outcome.status, outcome.items, fields
        record.links_hash, record.leads_to = links_hash, self.leads_to
        record.visited_lastmod = record.lastmod if 0 < outcome.status < 400 else None
        self._requests.put_record(page, record)
        if outcome.status < 400:
            history.marks[page] = history.marks[page] & ~IS_SITEMAP | IS_SITEMAP * is_sitemap
        history.record(
            page, changed=changed, items=outcome.items, new_links=len(visit.found), is_gone=is_gone
        )
        return differs

    def failed(self, status: int) -> None:
        if status:
            record = self._requests.record(self._page)
            record.status = status
            self._requests.put_record(self._page, record)

    def _delivered(self) -> dict[str, list[Any]]:
        """Leave out a request that the spider has not made for a while, since another may have
        delivered newer items in its place.
        """
        if self._rounds.was_dropped(self._page):
            return {}
        history = self._history
        last, gap = history.last_visit[self._page], history.last_gap[self._page]
        since = last if last < history.number else last - gap
        delivered = self._requests.record(self._page).delivered
        return {key: each for key, each in delivered.items() if not key or each[0] >= since}


class RestlessFields:
    """Warns once if some field differs on nearly every revisited page."""

    LEAST_PAGES, SHARE = 10, 0.95

    def __init__(self) -> None:
        self._compared: Counter[str] = Counter()
        self._differed: Counter[str] = Counter()

    def add(self, differs: dict[str, bool]) -> None:
        self._compared.update(differs.keys())
        self._differed.update(name for name in differs if differs[name])

    def report(self) -> None:
        most = max(self._compared.values(), default=0)
        names = [name for name, count in self._differed.items() if count >= self.SHARE * most]
        if names and most >= self.LEAST_PAGES:
            logger.warning(
                "Nearly every page seems changed, since %s always differs. If that is no real "
                "change, set STRATEGY_IGNORE_FIELDS = %r.",
                " and ".join(map(repr, sorted(names))),
                sorted(names),
            )


def _hash(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()
