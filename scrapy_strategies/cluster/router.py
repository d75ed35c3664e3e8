"""What a shard sends to other shards.

A foreign page has a number here like any other. That drops repeats before they are sent, and
lets the page collect score until the next commit carries it off.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from time import monotonic
from zlib import crc32

import msgpack
from scrapy import Request

from scrapy_strategies.checkpoint.shard import SavedShard
from scrapy_strategies.cluster.server import CALL_BYTES
from scrapy_strategies.frontier.tickets import START
from scrapy_strategies.graph.graph import FOREIGN, REQUESTED
from scrapy_strategies.graph.records import Link
from scrapy_strategies.lifecycle.shard import Placement
from scrapy_strategies.options import Options
from scrapy_strategies.requests.store import Encoded

# The kinds of message. A request that cannot travel stays where it is, and sends a CLAIM on its
# page. The page's owner sends an ANSWER, and gets CLAIM_DONE once the page has been fetched.
# FAMILY tells the owner what the trap guard makes of a page, and DEPTH that it has come nearer.
REQUEST, SCORES, CLAIM, ANSWER, CLAIM_DONE, FAMILY, DEPTH = range(7)
#: The depth of scores that come without a link.
NO_LINK = 0xFFFFFFFF
PRIVATE = 1 << 31
_CLAIM_AGAIN_SECONDS = 1.0


def sender_number(shard: str) -> int:
    """A worker's private shard has the worker's name, and a number with the PRIVATE bit."""
    return int(shard) + 1 if shard.isdigit() else PRIVATE | crc32(shard.encode())


class Outbox:
    """The ``Router`` of a shared shard. Its messages leave in the shard's next commit."""

    def __init__(self, name: str, saved: SavedShard, options: Options, restarts: int) -> None:
        self._name = name
        self._frontier, self._graph = saved.frontier, saved.frontier.graph
        self._starts = saved.starts
        self._options = options
        self._restarts = restarts
        self._messages: defaultdict[str, list[bytes]] = defaultdict(list)
        self._pack = msgpack.Packer().pack
        #: The foreign pages that have scores to send, each with its smallest depth.
        self._scored: dict[int, int] = {}
        #: The tickets that have a claim, and whether it has been granted.
        self._claims: dict[int, bool] = {}
        # A claim on a start page is made again for as long as another worker holds that page.
        self._start_claims: dict[int, tuple[int, list[object]]] = {}
        self._to_claim_again: deque[tuple[float, int]] = deque()
        #: How many start requests it has sent since the last commit.
        self.starts_sent = 0

    @property
    def has_messages(self) -> bool:
        depths = self._frontier.depths
        return bool(self._messages or self._scored or (depths and depths.foreign))

    def is_foreign(self, key: bytes, site: str) -> bool:
        return self._owner(key, site) != self._name

    def send(self, link: Link, request: Request, encoded: Encoded, how: Placement) -> None:
        self.starts_sent += bool(how.flags & START)
        message = self._describe(link, request, how._replace(paused=False))
        self._send_about(link.page, REQUEST, *message, tuple(encoded), *self._words(link))

    def claim(self, link: Link, request: Request, ticket: int, how: Placement) -> None:
        self._claims[ticket] = False
        claim = [*self._describe(link, request, how), [self._name, ticket]]
        self._send_about(link.page, CLAIM, *claim)
        if how.flags & START:
            self._start_claims[ticket] = link.page, claim

    def send_scores(self, pages: Iterable[int], depth: int) -> None:
        flags, scored = self._graph.flags, self._scored
        for page in pages:
            if flags[page] & (FOREIGN | REQUESTED) == FOREIGN:
                scored[page] = min(depth, scored.get(page, depth))

    def closed(self, ticket: int) -> None:
        if self._claims.pop(ticket, False):
            self._send_about(self._frontier.tickets.page[ticket], CLAIM_DONE)

    def answer(self, shard: str, ticket: int, granted: bool, is_held: bool) -> None:
        self._messages[shard].append(self._pack([ANSWER, ticket, granted, is_held]))

    def settle_claim(self, ticket: int, granted: bool, is_held: bool) -> bool:
        """Take an answer to a claim. Return whether it decides about a ticket that is waiting."""
        if self._claims.get(ticket) is not False:
            return False
        if is_held and not granted and ticket in self._start_claims:
            self._to_claim_again.append((monotonic() + _CLAIM_AGAIN_SECONDS, ticket))
            return False
        self._start_claims.pop(ticket, None)
        if granted:
            self._claims[ticket] = True
        else:
            del self._claims[ticket]
            if is_held:  # if that worker dies, this one may have to ask again
                self._frontier.expect_again(self._frontier.tickets.page[ticket])
        return True

    def count_in_transit(self, seeded_rank: float) -> None:
        """Summed over all shards this is the rank in the inboxes, which coverage must not miss."""
        if self._frontier.seeded:
            values = self._frontier.state.values
            values["in_transit"] = values.get("in_transit", 0.0) + seeded_rank

    def take_entries(self) -> list[tuple[str, bytes]]:
        """Return what there is to send, as entries for the inboxes of shards."""
        for page, depth in self._scored.items():
            if not self._graph.flags[page] & REQUESTED:
                shares = self._frontier.hand_over(page)
                self.count_in_transit(shares[-1][0])
                self._send_about(page, SCORES, shares, depth)
        self._scored.clear()
        self._send_families()
        depths = self._frontier.depths
        while depths and depths.foreign:
            page, depth = depths.foreign.popitem()
            self._send_about(page, DEPTH, depth)
        while self._to_claim_again and self._to_claim_again[0][0] <= monotonic():
            page, claim = self._start_claims[self._to_claim_again.popleft()[1]]
            self._send_about(page, CLAIM, *claim)
        messages, self._messages = self._messages, defaultdict(list)
        return [(shard, entry) for shard, each in messages.items() for entry in _entries(each)]

    def _send_families(self) -> None:
        guard = self._frontier.guard
        while guard and guard.foreign:
            page, families = guard.foreign.pop(), self._graph.families
            family = families.describe(families.of_page[page])
            self._send_about(page, FAMILY, families.relation[page], family)

    def _owner(self, key: bytes, site: str) -> str:
        options = self._options
        return str(crc32(key if options.shard_by == "url" else site.encode()) % options.shards)

    def _site(self, page: int) -> str:
        site: int = self._graph.site[page]
        return self._graph.sites.names[site]

    def _send_about(self, page: int, kind: int, *message: object) -> None:
        key = self._graph.index.key(page)
        self._messages[self._owner(key, self._site(page))].append(self._pack([kind, key, *message]))

    def _describe(self, link: Link, request: Request, how: Placement) -> list[object]:
        page, source, offer = link.page, link.source, None
        if how.flags & START and not how.filtered:
            offer = self._starts.offer(self._graph.index.key(page), page, request)
            offer = offer._replace(worker=sender_number(self._name), restarts=self._restarts)
        origin = source and (source.score, source.depth, source.url)
        return [request.url, self._site(page), origin, how, offer]

    def _words(self, link: Link) -> tuple[object, ...]:
        words = link.text, link.callback, link.sitemap_priority, link.lastmod
        if link.clues:
            return (*words, None, False, link.clues)
        return words if self._frontier.reads_links else ()


def _entries(messages: list[bytes]) -> Iterator[bytes]:
    """Join messages into MessagePack lists that are small enough for one read."""
    first = size = 0
    for end, message in enumerate(messages, 1):
        size += len(message)
        if size >= CALL_BYTES or end == len(messages):
            yield b"".join([msgpack.Packer().pack_array_header(end - first), *messages[first:end]])
            first, size = end, 0
