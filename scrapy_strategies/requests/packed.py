"""Waiting requests in memory, and when they are packed."""

from heapq import heappop, heappush
from itertools import compress
from sys import getrefcount
from typing import Any

from scrapy import Request, Spider

from scrapy_strategies.compat.packing import packing_obstacle
from scrapy_strategies.requests.block import BLOCK, Block, Packer
from scrapy_strategies.requests.ownership import ONE_OWNER, layout_of

#: Packing starts when more requests wait than this. Fewer are not worth the time.
FEW = 3500
# Time is counted in requests put. Taking one counts for more, because it means a download, and
# so that requests are looked at again soon in a crawl that adds none.
_TAKE_TICKS = 32
_FIRST_DELAY = 4 * BLOCK
# One step packs about this many requests at most. Looking at a block counts as 16.
_STEP_BUDGET = 4 * BLOCK
_LOOK_COST = 16


class PackedRequests:
    """Requests by ticket. They are packed a block at a time, once they have waited a little.

    A request that other code still refers to stays live, and a value that it refers to stays the
    same object. Their block is looked at again after a delay that grows by half each time.
    """

    def __init__(self, spider: Spider) -> None:
        self._packer = Packer(spider)
        self._live: dict[int, Request] = {}
        self._blocks: dict[int, Block] = {}
        self._can_pack, self._packing = not packing_obstacle(), False
        #: The numbers of the two newest blocks, which are left alone.
        self._young: list[int] = []
        self._now = 0
        #: A heap of (time, block number, next delay).
        self._due: list[tuple[int, int, int]] = []

    def put(self, ticket: int, request: Any, parent: int = 0) -> None:
        self._live[ticket] = request
        young = self._young
        if self._can_pack and (not young or ticket // BLOCK > young[-1]):
            young.append(ticket // BLOCK)
            if len(young) > 2:
                self._add_old_block(young.pop(0))

    def take(self, ticket: int) -> Request:
        request = self._live.pop(ticket, None)
        if request is None:
            number, index = divmod(ticket, BLOCK)
            block = self._blocks[number]
            request = block.take(index)
            if not block.left:
                del self._blocks[number]
            elif block.left == block.compact_at:
                block.compact()
        if self._due:
            self._advance(_TAKE_TICKS)
        return request

    def _add_old_block(self, number: int) -> None:
        was_packing, self._packing = self._packing, bool(self._blocks) or len(self._live) > FEW
        if not self._packing:
            self._due.clear()
            return
        if was_packing:
            heappush(self._due, (self._now, number, _FIRST_DELAY))
        else:
            numbers = {ticket // BLOCK for ticket in self._live}.difference(self._young)
            self._due = [(self._now, each, _FIRST_DELAY) for each in sorted(numbers)]
        self._advance(BLOCK)

    def _advance(self, ticks: int) -> None:
        self._now += ticks
        due, budget = self._due, _STEP_BUDGET
        while due and due[0][0] <= self._now and budget > 0:
            _, number, delay = heappop(due)
            budget -= _LOOK_COST + self._pack(number)
            block = self._blocks.get(number)
            if (block and block.values.any_shared()) or self._live_tickets(number):
                heappush(due, (self._now + delay, number, delay * 3 // 2))

    def _pack(self, number: int) -> int:
        """Pack a block, afresh if some of it is packed. Return how many requests that took."""
        live, first = self._live, number * BLOCK
        tickets = self._live_tickets(number)
        counts = map(getrefcount, map(live.__getitem__, tickets))
        tickets = [*compress(tickets, map(ONE_OWNER.__eq__, counts))]
        tickets = [*compress(tickets, _can_rebuild([*map(live.__getitem__, tickets)]))]
        indexes, requests = [ticket - first for ticket in tickets], [*map(live.pop, tickets)]
        old = self._blocks.get(number)
        if old and (requests or old.values.no_longer_shared() * 8 > old.left):
            packed = [*compress(range(BLOCK), old.commons)]
            indexes += packed
            requests += map(old.take, packed)
        if requests:
            self._blocks[number] = self._packer.pack(indexes, requests)
        return len(requests)

    def _live_tickets(self, number: int) -> list[int]:
        return [*filter(self._live.__contains__, range(number * BLOCK, (number + 1) * BLOCK))]


def _can_rebuild(requests: list[Request]) -> list[bool]:
    classes: set[type] = {*map(type, requests)}
    if len(classes) == 1 and layout_of(classes.pop()).can_rebuild(requests):
        return [True] * len(requests)  # as is usual, and faster to find out for all at once
    return [layout_of(type(request)).can_rebuild([request]) for request in requests]
