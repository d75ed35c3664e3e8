"""A level above the slot queue, for strategies that score sites or other groups of pages."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush

from scrapy_strategies.frontier.queue import Gate, SlotQueue
from scrapy_strategies.frontier.tickets import FIRST, TICKET_MASK, TIER_SHIFT, Tickets

#: Priority and tier, the rank of the group's score, and the key of the group's best ticket.
Standing = tuple[int, int, int]


class _Ranking:
    """Groups by standing, best first."""

    __slots__ = ("_heap", "standings")

    def __init__(self) -> None:
        self.standings: dict[int, Standing] = {}
        self._heap: list[tuple[Standing, int]] = []

    def put(self, group: int, standing: Standing) -> None:
        if self.standings.get(group) == standing:
            return
        self.standings[group] = standing
        heappush(self._heap, (standing, group))
        if len(self._heap) > 2 * len(self.standings) + 16:
            self._heap = [(standing, group) for group, standing in self.standings.items()]
            heapify(self._heap)

    def best(self) -> int | None:
        heap = self._heap
        while heap:
            standing, group = heap[0]
            if self.standings.get(group) is standing:
                return group
            heappop(heap)
        return None


class GroupQueue:
    """Groups and slots cut across each other, so each group has a slot queue of its own."""

    def __init__(self, tickets: Tickets, groups: array[int], score: Callable[[int], float]) -> None:
        self._tickets = tickets
        #: The group of each page.
        self.groups = groups
        # One more than the group in which each ticket is queued, or 0.
        self._queued_in = tickets.columns.column(None, "I")
        self._sizes: dict[int, int] = {}
        self._in_use: list[int] = []  # the keys of _sizes, sorted
        self.score = score
        self._queues: defaultdict[int, SlotQueue] = defaultdict(lambda: SlotQueue(tickets))
        self._ranking = _Ranking()
        self._blocked: defaultdict[int, _Ranking] = defaultdict(_Ranking)
        #: Groups whose score or best ticket may have changed.
        self.changed: set[int] = set()

    def push(self, ticket: int) -> None:
        group = self.groups[self._tickets.page[ticket]]
        self._enter(ticket, group)
        self._queue_of(group, ticket).push(ticket)

    def push_sorted(self, tickets: list[int]) -> None:
        group = self.groups[self._tickets.page[tickets[0]]]
        for ticket in tickets:
            self._enter(ticket, group)
        self._queue_of(group, tickets[0]).push_sorted(tickets)
        self._rank_changed()  # now, or all groups would be left to one peek

    def rescored(self, group: int) -> None:
        """A group's score has changed, so it may no longer be the best that waits for its slots."""
        if group in self._sizes:
            self.changed.add(group)
            for slot in self._queues[group].slots() if self._blocked else ():
                self._unblock(group, slot)
                self.release(slot)

    def is_outranked(self, group: int) -> bool:
        """Whether a group of the same priority has a higher score, and only waits for its slot."""
        tier, rank, _ = self._ranking.standings[group]
        for blocked in self._blocked.values():
            best = blocked.best()
            if best is not None and (tier, 0) <= blocked.standings[best][:2] < (tier, rank):
                return True
        return False

    def groups_after(self, group: int, count: int) -> list[int]:
        """Return the next groups that have tickets, going round by number."""
        groups, start = self._in_use, bisect_right(self._in_use, group)
        return [groups[at % len(groups)] for at in range(start, start + min(count, len(groups)))]

    def peek(self, gate: Gate | None) -> int | None:
        ranking, tickets = self._ranking, self._tickets
        while True:
            self._rank_changed()
            group = ranking.best()
            if group is None:
                return None
            standing = ranking.standings[group]
            key = standing[2]
            slot = tickets.slot[key & TICKET_MASK]
            name = tickets.slots.names[slot]
            if gate is None or gate(name):
                return key
            self._queues[group].peek(name.__ne__)
            self._blocked[slot].put(group, standing)
            self.changed.add(group)

    def remove(self, ticket: int) -> None:
        group = self._queued_in[ticket] - 1
        self._queue_of(group, ticket).remove(ticket)
        self._queued_in[ticket] = 0
        self._sizes[group] -= 1
        if not self._sizes[group]:
            del self._sizes[group], self._in_use[bisect_left(self._in_use, group)]
        self.release(self._tickets.slot[ticket])

    def release(self, slot: int) -> None:
        # Thousands of groups may share a slot. Only the best returns; the next follows once a
        # ticket of the slot has been taken.
        blocked = self._blocked.get(slot)
        if blocked is not None and (group := blocked.best()) is not None:
            self._unblock(group, slot)

    def tidy(self) -> Iterator[None]:
        for queue in list(self._queues.values()):
            yield from queue.tidy()
            yield

    def _enter(self, ticket: int, group: int) -> None:
        if self._queued_in[ticket] == group + 1:
            return
        if self._queued_in[ticket]:
            self.remove(ticket)
        self._queued_in[ticket] = group + 1
        if group not in self._sizes:
            insort(self._in_use, group)
        self._sizes[group] = self._sizes.get(group, 0) + 1

    def _rank_changed(self) -> None:
        while self.changed:
            self._rank(self.changed.pop())

    def _queue_of(self, group: int, ticket: int) -> SlotQueue:
        self.changed.add(group)
        self._unblock(group, self._tickets.slot[ticket])
        return self._queues[group]

    def _unblock(self, group: int, slot: int) -> None:
        blocked = self._blocked.get(slot)
        if blocked is not None and blocked.standings.pop(group, None) is not None:
            self._queues[group].release(slot)
            self.changed.add(group)
            if not blocked.standings:
                del self._blocked[slot]

    def _rank(self, group: int) -> None:
        queue = self._queues[group]
        key = queue.peek(None)
        if key is None:
            self._ranking.standings.pop(group, None)
            if not queue:
                del self._queues[group]
            return
        tier = key >> TIER_SHIFT
        rank = 0 if tier & 3 == FIRST else self._tickets.rank(self.score(group))
        self._ranking.put(group, (tier, rank, key))
