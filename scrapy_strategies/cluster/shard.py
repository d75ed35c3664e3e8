"""A shard of a shared crawl: an ordinary frontier, which mails what belongs to other shards.

A foreign page has a number here like any other. That drops repeats before they are sent, and
lets the page collect score until the next parcel carries it off.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Container
from time import monotonic
from typing import Any
from zlib import crc32

import msgpack
from scrapy import Request

from scrapy_strategies.checkpoint.shard import StoredShard
from scrapy_strategies.checkpoint.start_ledger import start_key
from scrapy_strategies.checkpoint.store import Batch
from scrapy_strategies.cluster.server import Figures, Parcel, RedisStore
from scrapy_strategies.frontier.tickets import START
from scrapy_strategies.graph.graph import FOREIGN, LOST, REQUESTED, SEEN, Visit
from scrapy_strategies.lifecycle.job import Plan
from scrapy_strategies.lifecycle.shard import Placement, holds_browser_page
from scrapy_strategies.requests.plain import PlainCodec

REQUEST, SHARE, CLAIM, VERDICT, SETTLED = range(5)
_PRIVATE = 1 << 31
_CLAIM_AGAIN_SECONDS = 1.0
_UNKNOWN_DEPTH = 0xFFFFFFFF
_FORWARDS_IN_A_ROW = 8


def claimant_number(shard: str) -> int:
    return int(shard) + 1 if shard.isdigit() else _PRIVATE | crc32(shard.encode())


class SharedShard(StoredShard):
    """Without a *store* it is a worker's private shard, to which every page is foreign."""

    saved_medium = "redis"
    unsaved_stat = "strategy/kept_local"

    def __init__(self, plan: Plan, codec: PlainCodec, name: str, store: RedisStore | None) -> None:
        self._payloads = dict(store.requests()) if store else {}
        super().__init__(plan, codec, store, self._payloads.__getitem__)
        self.name = name
        self.serial = store.serial if store else 0
        self.private = store is None
        #: The last inbox entry that has been read, and the last that a parcel has said so of.
        self.read_up_to = self._reported = "0-0"
        #: It hands nothing out before this time, or while it is being given up.
        self.not_before = 0.0
        self.draining = False
        self.parcelled_at = 0.0
        self.notes: dict[str, bytes] = {}
        self._outbox: defaultdict[str, list[list[Any]]] = defaultdict(list)
        self._earners: dict[int, int] = {}
        self._claimant = self.frontier.graph.pages.column("claimant", "I")
        self._forwarded = self.frontier.graph.pages.column(None, "B")
        self._claims: dict[int, bool] = {}
        # Claims on start pages, which are made again for as long as another worker holds them.
        self._start_claims: dict[int, tuple[int, list[object]]] = {}
        self._to_claim_again: deque[tuple[float, int]] = deque()
        self._starts_mailed = 0
        self._starts_reported = self.frontier.waiting_starts
        self._unfinished_reported = -1

    @property
    def has_mail_to_send(self) -> bool:
        return bool(self._outbox or self._earners)

    @property
    def unreported_starts(self) -> int:
        local = 0 if self.private else self.frontier.waiting_starts - self._starts_reported
        return self._starts_mailed + local

    def add_page(self, key: bytes, url: str, site: str, source: Visit | None) -> int:
        foreign = self._owner(key, site) != self.name
        page = self.frontier.add_page(url, site, source, FOREIGN if foreign else 0)
        self.index.add(key, page)
        return page

    def had_start(self, page: int, request: Request) -> bool:
        return False  # the page's owner decides

    def queue_saved(
        self,
        page: int,
        request: Request,
        saved: tuple[str, bytes],
        source: Visit | None,
        how: Placement,
    ) -> int:
        if not self.flags[page] & FOREIGN:
            return self.add_saved(page, saved, source, how)
        how = how._replace(paused=False)
        self._starts_mailed += bool(how.flags & START)
        self._send(REQUEST, page, *self._introduction(page, request, source, how), saved)
        return 0

    def queue_unsaved(
        self, page: int, request: Request, source: Visit | None, how: Placement
    ) -> int:
        """The request stays here, but its page's owner decides whether it is a repeat."""
        asks = self.flags[page] & FOREIGN and (how.filtered or how.flags & START)
        if not asks or holds_browser_page(request):
            return super().queue_unsaved(page, request, source, how)
        ticket = super().queue_unsaved(page, request, source, how._replace(paused=True))
        self._claims[ticket] = False
        claim = [*self._introduction(page, request, source, how), [self.name, ticket]]
        self._send(CLAIM, page, *claim)
        if how.flags & START:
            self._start_claims[ticket] = page, claim
        return ticket

    def add_links(self, visit: Visit) -> None:
        super().add_links(visit)
        flags, depth = self.flags, visit.depth + 1
        for page in visit.links:
            if flags[page] & (FOREIGN | REQUESTED) == FOREIGN:
                self._owe(page, depth)

    def redirect(self, visit: Visit, target: int) -> None:
        super().redirect(visit, target)
        target = self.frontier.graph.resolve(target)
        if self.flags[target] & FOREIGN:
            self._owe(target, visit.depth)

    def send_shares(self, pages: list[int]) -> None:
        """Let the next parcel carry off what these foreign pages have earned."""
        for page in pages:
            self._owe(page, _UNKNOWN_DEPTH)

    def parcel(self) -> Parcel | None:
        """Return what has changed, if anything. Call ``committed`` before asking again."""
        self._mail_shares()
        while self._to_claim_again and self._to_claim_again[0][0] <= monotonic():
            page, claim = self._start_claims[self._to_claim_again.popleft()[1]]
            self._send(CLAIM, page, *claim)
        batch = self.batch()
        if self.private:  # nobody takes it over, so that its state is not worth storing
            batch, self.notes = Batch(notes=self.notes), {}
        starts = self.unreported_starts
        is_news = self.read_up_to != self._reported or self.unfinished != self._unfinished_reported
        if not (batch or self._outbox or starts or is_news):
            return None
        self._payloads.update(batch.added)
        for ticket in batch.removed:
            del self._payloads[ticket]
        self.serial += 1
        messages = {shard: msgpack.packb(each) for shard, each in self._outbox.items()}
        parcel = Parcel(self.name, self.serial, batch, messages, starts=starts)
        if self.read_up_to != self._reported:
            time, _, sequence = self.read_up_to.partition("-")
            parcel.read_up_to = f"{time}-{int(sequence) + 1}"
        unfinished = 0 if self.private else self.unfinished
        parcel.figures = Figures(unfinished, *self._seeded_sums(), self.frontier.is_complete())
        self._outbox.clear()
        self._reported, self._unfinished_reported = self.read_up_to, self.unfinished
        self._starts_mailed, self._starts_reported = 0, self.frontier.waiting_starts
        return parcel

    def deliver(self, entry: str, data: bytes, live_claimants: Container[int]) -> None:
        """An error here stops the worker before the entry counts as read."""
        self.read_up_to = entry
        for kind, *message in msgpack.unpackb(data):
            if kind == SHARE:
                self._receive_share(*message)
            elif kind == VERDICT:
                self._receive_verdict(*message)
            elif kind == SETTLED:
                self._set_claimant(self.index.find(*message), 0)
            else:
                self._receive_request(kind, live_claimants, *message)

    def _owe(self, page: int, depth: int) -> None:
        self._earners[page] = min(depth, self._earners.get(page, depth))

    def _owner(self, key: bytes, site: str) -> str:
        options = self._plan.options
        return str(crc32(key if options.shard_by == "url" else site.encode()) % options.shards)

    def _send(self, kind: int, page: int, *message: object) -> None:
        graph, key = self.frontier.graph, self.index.key(page)
        self._outbox[self._owner(key, graph.sites.names[graph.site[page]])].append(
            [kind, key, *message]
        )

    def _introduction(
        self, page: int, request: Request, source: Visit | None, how: Placement
    ) -> list[object]:
        graph, start = self.frontier.graph, None
        if how.flags & START and not how.filtered:
            key = start_key(self.index.key(page), request)
            start = key, self._starts.offer(key, page)[0]
        origin = source and (source.score, source.depth, source.url)
        return [request.url, graph.sites.names[graph.site[page]], origin, how, start]

    def _mail_shares(self) -> None:
        guard = self.frontier.guard
        for page, depth in self._earners.items():
            if not self.flags[page] & REQUESTED:
                shares = self.frontier.scoring.hand_over(page)
                self._count_in_transit(shares[-1][0])
                self._send(SHARE, page, shares, depth, guard.family[page] if guard else 0)
        self._earners.clear()

    def _count_in_transit(self, seeded_rank: float) -> None:
        """Summed over all shards this is the rank in the mail, which coverage must not miss."""
        if self.frontier.scoring.seeded:
            values = self.frontier.state.values
            values["in_transit"] = values.get("in_transit", 0.0) + seeded_rank

    def _seeded_sums(self) -> tuple[float, float]:
        seeded = self.frontier.scoring.seeded
        if seeded is None:
            return 0.0, 0.0
        sums = seeded.seeded.sums
        return sums["received"] + self.frontier.state.values.get("in_transit", 0), sums["passed_on"]

    def _receive_share(
        self, key: bytes, shares: list[list[float]], depth: int, family: int
    ) -> None:
        frontier, page = self.frontier, self.index.find(key)
        if page < 0:
            return
        page = frontier.graph.resolve(page)
        frontier.receive(page, shares, linked=depth != _UNKNOWN_DEPTH)
        frontier.shorten(page, depth)
        if frontier.guard:
            frontier.guard.join(page, family)
        self._count_in_transit(-shares[-1][0])
        if self.flags[page] & FOREIGN:
            # No shard sees all of a redirect loop across sites, so a share would circle for ever.
            # Now and then one waits here for the next instead.
            self._forwarded[page] = (self._forwarded[page] + 1) % _FORWARDS_IN_A_ROW
            if self._forwarded[page]:
                self._owe(page, depth)

    def _receive_request(
        self,
        kind: int,
        live_claimants: Container[int],
        key: bytes,
        url: str,
        site: str,
        origin: list[Any] | None,
        placement: list[Any],
        start: list[Any] | None,
        body: list[Any],
    ) -> None:
        how = Placement(*placement)
        source = None if origin is None else Visit(-1, *origin)
        if (page := self.index.find(key)) < 0:
            page = self.add_page(key, url, site, source)
        wanted = start is None or self._starts.accept(start[0], page, start[1])
        if wanted and how.filtered:
            wanted = self.flags[page] & (SEEN | LOST) != SEEN
            self.flags[page] &= ~LOST
            self.frontier.graph.mark(page, SEEN)
        if kind == CLAIM:
            shard, ticket = body
            # A claim passes to whoever takes the shard over, or on from a worker that has died.
            earlier, number = self._claimant[page], claimant_number(shard)
            orphaned = earlier & _PRIVATE and earlier not in live_claimants
            if wanted := wanted or (earlier == number and start is None) or bool(orphaned):
                self._set_claimant(page, number)
            self._outbox[shard].append([VERDICT, ticket, wanted, bool(earlier & _PRIVATE)])
            return
        self._starts_mailed -= bool(how.flags & START)
        if wanted:
            self.add_saved(page, (body[0], body[1]), source, how)
        elif how.filtered:
            self._plan.crawler.stats.inc_value("dupefilter/filtered")

    def _set_claimant(self, page: int, number: int) -> None:
        self._claimant[page] = number
        self.frontier.graph.pages.touch(page)

    def _receive_verdict(self, ticket: int, granted: bool, is_held: bool) -> None:
        if self._claims.get(ticket) is not False:
            return
        if is_held and not granted and ticket in self._start_claims:
            self._to_claim_again.append((monotonic() + _CLAIM_AGAIN_SECONDS, ticket))
            return
        self._start_claims.pop(ticket, None)
        if granted:
            self._claims[ticket] = True
            self.frontier.unpause(ticket)
        else:
            del self._claims[ticket]
            self.frontier.discard(ticket)
            self.shelve(ticket)

    def _retire(self, ticket: int) -> None:
        super()._retire(ticket)
        if self._claims.pop(ticket, False):
            self._send(SETTLED, self.frontier.tickets.page[ticket])
