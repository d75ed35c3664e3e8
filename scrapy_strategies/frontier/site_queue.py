"""A level above the slot queue, for strategies that score sites."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush

from scrapy_strategies.frontier.queue import Gate, SlotQueue
from scrapy_strategies.frontier.tickets import FIRST, TICKET_MASK, TIER_SHIFT, Tickets

#: Priority and tier, the rank of the site's score, and the key of the site's best ticket.
Standing = tuple[int, int, int]


class _Ranking:
    """Sites by standing, best first."""

    __slots__ = ("_heap", "standings")

    def __init__(self) -> None:
        self.standings: dict[int, Standing] = {}
        self._heap: list[tuple[Standing, int]] = []

    def put(self, site: int, standing: Standing) -> None:
        if self.standings.get(site) == standing:
            return
        self.standings[site] = standing
        heappush(self._heap, (standing, site))
        if len(self._heap) > 2 * len(self.standings) + 16:
            self._heap = [(standing, site) for site, standing in self.standings.items()]
            heapify(self._heap)

    def best(self) -> int | None:
        heap = self._heap
        while heap:
            standing, site = heap[0]
            if self.standings.get(site) is standing:
                return site
            heappop(heap)
        return None


class SiteQueue:
    """Sites and slots cut across each other, so each site has a slot queue of its own."""

    def __init__(self, tickets: Tickets, sites: array[int], score: Callable[[int], float]) -> None:
        self._tickets = tickets
        #: The site of each page.
        self.sites = sites
        self.score = score
        self._queues: defaultdict[int, SlotQueue] = defaultdict(lambda: SlotQueue(tickets))
        self._ranking = _Ranking()
        self._blocked: defaultdict[int, _Ranking] = defaultdict(_Ranking)
        # Sites whose score or best ticket may have changed.
        self._changed: set[int] = set()

    def push(self, ticket: int) -> None:
        self._queue_of(ticket).push(ticket)

    def push_sorted(self, tickets: list[int]) -> None:
        self._queue_of(tickets[0]).push_sorted(tickets)
        self._rank_changed()  # now, or all sites would be left to one peek

    def peek(self, gate: Gate | None) -> int | None:
        ranking, tickets = self._ranking, self._tickets
        while True:
            self._rank_changed()
            site = ranking.best()
            if site is None:
                return None
            standing = ranking.standings[site]
            key = standing[2]
            slot = tickets.slot[key & TICKET_MASK]
            name = tickets.slots.names[slot]
            if gate is None or gate(name):
                return key
            self._queues[site].peek(name.__ne__)
            self._blocked[slot].put(site, standing)
            self._changed.add(site)

    def remove(self, ticket: int) -> None:
        self._queue_of(ticket).remove(ticket)
        self.release(self._tickets.slot[ticket])

    def release(self, slot: int) -> None:
        # Thousands of sites may share a slot. Only the best returns; the next follows once a
        # ticket of the slot has been taken.
        blocked = self._blocked.get(slot)
        if blocked is not None and (site := blocked.best()) is not None:
            self._unblock(site, slot)

    def tidy(self) -> Iterator[None]:
        for queue in list(self._queues.values()):
            yield from queue.tidy()
            yield

    def _rank_changed(self) -> None:
        while self._changed:
            self._rank(self._changed.pop())

    def _queue_of(self, ticket: int) -> SlotQueue:
        site = self.sites[self._tickets.page[ticket]]
        self._changed.add(site)
        self._unblock(site, self._tickets.slot[ticket])
        return self._queues[site]

    def _unblock(self, site: int, slot: int) -> None:
        blocked = self._blocked.get(slot)
        if blocked is not None and blocked.standings.pop(site, None) is not None:
            self._queues[site].release(slot)
            self._changed.add(site)
            if not blocked.standings:
                del self._blocked[slot]

    def _rank(self, site: int) -> None:
        queue = self._queues[site]
        key = queue.peek(None)
        if key is None:
            self._ranking.standings.pop(site, None)
            if not queue:
                del self._queues[site]
            return
        tier = key >> TIER_SHIFT
        rank = 0 if tier & 3 == FIRST else self._tickets.rank(self.score(site))
        self._ranking.put(site, (tier, rank, key))
