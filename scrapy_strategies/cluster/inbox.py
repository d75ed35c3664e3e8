"""What a shard does with the messages of other shards."""

from collections.abc import Container
from typing import Any

import msgpack
from scrapy.statscollectors import StatsCollector

from scrapy_strategies.cluster.router import (
    ANSWER,
    CLAIM,
    CLAIM_DONE,
    DEPTH,
    FAMILY,
    NO_LINK,
    PRIVATE,
    SCORES,
    Outbox,
    sender_number,
)
from scrapy_strategies.frontier.tickets import START, TOO_DEEP
from scrapy_strategies.graph.graph import FOREIGN, LOST, SEEN
from scrapy_strategies.graph.records import Link, Visit
from scrapy_strategies.lifecycle.shard import Placement, Shard
from scrapy_strategies.lifecycle.start_ledger import StartOffer
from scrapy_strategies.requests.store import Encoded

_FORWARDS_IN_A_ROW = 8


class Inbox:
    """Admits requests and scores for a shard's own pages, and decides claims on them."""

    def __init__(self, shard: Shard, outbox: Outbox, stats: StatsCollector) -> None:
        self._shard = shard
        self._frontier = shard.frontier
        self._outbox = outbox
        self._stats = stats
        #: Who has been allowed to fetch each page elsewhere, and has not yet; see sender_number.
        self._claimant = shard.frontier.graph.pages.column("claimant", "I")
        self._forwarded = shard.frontier.graph.pages.column(None, "B")
        #: The id of the last entry that has been read.
        self.read_up_to = "0-0"
        #: How many start requests have arrived since the last commit.
        self.starts_received = 0

    def deliver(self, entry: str, data: bytes, live_workers: Container[int]) -> None:
        """An error here stops the worker before the entry counts as read."""
        self.read_up_to = entry
        for kind, *message in msgpack.unpackb(data):
            if kind == SCORES:
                self._receive_scores(*message[:3])  # format 1 has a fourth, unused number
            elif kind == FAMILY:
                self._receive_family(*message)
            elif kind == DEPTH:
                self._receive_depth(*message)
            elif kind == ANSWER:
                self._receive_answer(*message)
            elif kind == CLAIM_DONE:
                self._end_claim(*message)
            else:
                self._receive_request(kind, live_workers, *message)
        self._frontier.end_arrivals()

    def _receive_family(self, key: bytes, relation: int, family: list[Any]) -> None:
        frontier, page = self._frontier, self._shard.index.find(key)
        if frontier.guard and page >= 0 and not self._shard.flags[page] & FOREIGN:
            frontier.guard.join(page, relation, frontier.graph.families.number(*family))

    def _receive_depth(self, key: bytes, depth: int) -> None:
        page = self._shard.index.find(key)
        if page >= 0:
            self._frontier.shorten(page, depth)

    def _receive_scores(self, key: bytes, shares: list[list[float]], depth: int) -> None:
        frontier, page = self._frontier, self._shard.index.find(key)
        if page < 0:
            return
        page = frontier.graph.resolve(page)
        frontier.receive(page, shares, linked=depth != NO_LINK)
        if depth != NO_LINK:
            frontier.shorten(page, depth)
        self._outbox.count_in_transit(-shares[-1][0])
        if self._shard.flags[page] & FOREIGN:
            # The page redirects to another shard. If that is a loop, which no one shard can see,
            # its scores would circle for ever. So every so often they wait here for the next ones.
            self._forwarded[page] = (self._forwarded[page] + 1) % _FORWARDS_IN_A_ROW
            if self._forwarded[page]:
                self._outbox.send_scores([page], depth)

    def _receive_request(
        self,
        kind: int,
        live_workers: Container[int],
        key: bytes,
        url: str,
        site: str,
        origin: list[Any] | None,
        placement: list[Any],
        offer: list[Any] | None,
        body: list[Any],
        *words: Any,
    ) -> None:
        """*body* is a shard and a ticket for a claim, and otherwise the encoded request."""
        # Messages of format 2 have further fields, which are ignored.
        shard, how = self._shard, Placement(*placement[: len(Placement._fields)])
        source = None if origin is None else Visit(-1, *origin)
        page = shard.index.find(key)
        if page < 0:
            page = shard.add_page(key, url, site, source)
        assert shard.starts is not None
        wanted = offer is None or shard.starts.accept(page, StartOffer(*offer), live_workers)
        if kind == CLAIM:
            self._decide_claim(page, how, wanted, offer is None, live_workers, *body)
            return
        self.starts_received += bool(how.flags & START)
        if how.flags & TOO_DEEP:
            wanted = self._frontier.wants_too_deep(page)
        elif wanted and how.filtered and shard.flags[page] & (SEEN | LOST) == SEEN:
            wanted = False
            self._stats.inc_value("dupefilter/filtered")
        if wanted:
            shard.accept(Link(page, url, source, *words), Encoded(*body), how)
        else:
            self._frontier.shorten(page, how.depth)

    def _decide_claim(
        self,
        page: int,
        how: Placement,
        wanted: bool,
        is_link: bool,
        live_workers: Container[int],
        sender: str,
        ticket: int,
    ) -> None:
        """Grant the first claim on a page, and one that its sender repeats after a crash.

        The claim of a dead worker's private shard passes to another private shard. Otherwise the
        page would stay seen, and nobody would fetch it or the pages behind it.
        """
        if wanted and how.filtered:
            wanted = not self._shard.flags[page] & SEEN
            if wanted:
                self._frontier.mark_seen(page)
        claimant, number = self._claimant[page], sender_number(sender)
        is_repeated = claimant == number and is_link
        is_orphan = claimant & number & PRIVATE and claimant not in live_workers
        wanted = bool(wanted or is_repeated or is_orphan)
        if wanted:
            self._claimant[page] = number
        self._outbox.answer(sender, ticket, wanted, bool(claimant & PRIVATE))

    def _receive_answer(self, ticket: int, granted: bool, is_held: bool) -> None:
        if not self._outbox.settle_claim(ticket, granted, is_held):
            return
        if granted:
            self._frontier.unpause(ticket)
        else:
            self._frontier.discard(ticket)
            self._shard.skip(ticket)

    def _end_claim(self, key: bytes) -> None:
        page = self._shard.index.find(key)
        if page >= 0:
            self._claimant[page] = 0
