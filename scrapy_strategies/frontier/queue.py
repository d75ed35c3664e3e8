"""The two-level queue: a heap for each download slot, and a heap of the slots that are ready."""

from array import array
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import Protocol

from scrapy_strategies.frontier.tickets import TICKET_MASK, Tickets

#: Says whether a download slot can start a request now. A slot that it refuses is not asked
#: about again until it is released.
Gate = Callable[[str], bool]

# A key in a heap takes 56 bytes and a ticket in a sorted run takes 4. So most of a heap that
# outgrows its limit is frozen into a run, which thaws as its turn comes.
HEAP_LIMIT = 2048
SMALL_HEAP_LIMIT = 40  # among hundreds of slots
THAW = 16


class Queue(Protocol):
    def push(self, ticket: int) -> None:
        """Queue a ticket, or move it to where its score now puts it."""

    def push_sorted(self, tickets: list[int]) -> None:
        """Push tickets that share a slot and a site and are in the order of their keys."""

    def peek(self, gate: Gate | None) -> int | None:
        """Return the best key whose slot can start a request."""

    def remove(self, ticket: int) -> None: ...

    def release(self, slot: int) -> None: ...

    def tidy(self) -> Iterator[None]:
        """Free what pushing every ticket anew has left behind, in slices."""


class _Marker(int):
    """Stands in a heap for a frozen run, and is no larger than any key in it."""

    run: array[int]


class _Slot:
    """A download slot's heap, and the key that it has offered to the heap of ready slots."""

    __slots__ = ("blocked", "heap", "limit", "offered")

    def __init__(self, limit: int) -> None:
        self.heap: list[int] = []
        self.limit = limit
        self.offered: int | None = None
        self.blocked = False


class SlotQueue:
    """Gives the best ticket among the download slots that can start a request.

    Moving a ticket leaves its old key in the heap. ``Tickets.place`` tells which key is current.
    """

    __slots__ = ("_ready", "_slots", "_tickets")

    def __init__(self, tickets: Tickets) -> None:
        self._tickets = tickets
        self._slots: dict[int, _Slot] = {}
        self._ready: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._slots)

    def push(self, ticket: int) -> None:
        tickets = self._tickets
        key = tickets.key(ticket)
        if key != tickets.place[ticket]:
            tickets.place[ticket] = key
            self._insert(tickets.slot[ticket], key)

    def push_sorted(self, tickets: list[int]) -> None:
        if len(tickets) < 8:
            for ticket in tickets:
                self.push(ticket)
        else:
            marker = self._freeze(self._tickets.key(tickets[0]), tickets)
            self._insert(self._tickets.slot[tickets[0]], marker)

    def peek(self, gate: Gate | None) -> int | None:
        ready, tickets = self._ready, self._tickets
        while ready:
            key = ready[0]
            ticket = key & TICKET_MASK
            number = tickets.slot[ticket]
            slot = self._slots.get(number)
            if slot is None or slot.offered is not key:
                heappop(ready)
            elif tickets.place[ticket] is not key:
                slot.offered = self._best(slot)
                if slot.offered is None:
                    del self._slots[number]
                    heappop(ready)
                else:
                    heapreplace(ready, slot.offered)
            elif gate is None or gate(tickets.slots.names[number]):
                return key
            else:
                heappop(ready)
                slot.offered, slot.blocked = None, True
        return None

    def blocked(self) -> Iterator[int]:
        """Yield the best key of each slot that the gate has refused."""
        for slot in self._slots.values():
            if slot.blocked and (key := self._best(slot)) is not None:
                yield key

    def remove(self, ticket: int) -> None:
        self._tickets.place[ticket] = None

    def release(self, slot: int) -> None:
        busy = self._slots.get(slot)
        if busy is not None and busy.blocked:
            busy.blocked = False
            if busy.heap:
                self._offer(busy, busy.heap[0])
            else:
                del self._slots[slot]

    def tidy(self) -> Iterator[None]:
        for count, slot in enumerate(list(self._slots.values()), 1):
            if len(slot.heap) > 8:
                for run in [key.run for key in slot.heap if isinstance(key, _Marker)]:
                    is_long = len(run) > 256
                    self._trim(run)
                    if is_long:
                        yield
                slot.heap = self._current(slot.heap)
                heapify(slot.heap)
            if not count % 256:
                yield

    def _limit(self) -> int:
        return HEAP_LIMIT if len(self._slots) < 500 else SMALL_HEAP_LIMIT

    def _insert(self, number: int, key: int) -> None:
        slot = self._slots.get(number)
        if slot is None:
            slot = self._slots[number] = _Slot(self._limit())
        heappush(slot.heap, key)
        if len(slot.heap) > slot.limit:
            self._shrink(slot)
        if not slot.blocked and (slot.offered is None or key < slot.offered):
            self._offer(slot, key)

    def _offer(self, slot: _Slot, key: int) -> None:
        ready = self._ready
        if ready and ready[0] is slot.offered:
            ready[0] = key
        else:
            heappush(ready, key)
        slot.offered = key
        if len(ready) > 2 * len(self._slots) + 16:
            ready[:] = [each.offered for each in self._slots.values() if each.offered is not None]
            heapify(ready)

    def _best(self, slot: _Slot) -> int | None:
        heap, place = slot.heap, self._tickets.place
        while heap:
            key = heap[0]
            if place[key & TICKET_MASK] is key:
                return key
            heappop(heap)
            if isinstance(key, _Marker):
                self._thaw(key.run, heap)
        return None

    def _current(self, heap: list[int]) -> list[int]:
        place = self._tickets.place
        return [
            key
            for key in heap
            if place[key & TICKET_MASK] is key or (isinstance(key, _Marker) and self._trim(key.run))
        ]

    def _shrink(self, slot: _Slot) -> None:
        current = sorted(self._current(slot.heap))
        keys = [key for key in current if not isinstance(key, _Marker)]
        markers: list[int] = [key for key in current if isinstance(key, _Marker)]
        limit = self._limit()
        hot = max(1, limit // 4)
        if len(keys) > 2 * hot:
            markers.append(self._freeze(keys[hot], [key & TICKET_MASK for key in keys[hot:]]))
            del keys[hot:]
        slot.heap = keys + markers
        slot.limit = limit + 2 * len(markers)
        heapify(slot.heap)

    def _freeze(self, first_key: int, tickets: list[int]) -> _Marker:
        marker = _Marker(first_key)
        run = marker.run = array("I", tickets[::-1])
        place = self._tickets.place
        for ticket in tickets:
            place[ticket] = run
        return marker

    def _trim(self, run: array[int]) -> bool:
        """Drop tickets that have left from the front of a run, and say whether any remain."""
        place = self._tickets.place
        while run and place[run[-1]] is not run:
            run.pop()
        return bool(run)

    def _thaw(self, run: array[int], heap: list[int]) -> None:
        tickets = self._tickets
        for _ in range(THAW):
            if not self._trim(run):
                return
            ticket = run.pop()
            key = tickets.place[ticket] = tickets.key(ticket)
            heappush(heap, key)
        if self._trim(run):
            marker = _Marker(tickets.key(run[-1]))
            marker.run = run
            heappush(heap, marker)
