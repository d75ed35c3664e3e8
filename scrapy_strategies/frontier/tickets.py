"""Requests as numbered tickets, and the keys that put them in order."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.graph.state import Names, State, view

# Tiers order the tickets of one priority. TURN tickets alternate with the others.
FIRST, SCORED, POSTPONED, TURN = range(4)

# Bits of Tickets.flags.
OPEN = 1  # its request is stored
START = 2  # came from start()
COUNTED = 4  # already counted in its site's budget, as a retry or a redirect is
UNSAVED = 8  # its request exists in memory only
EXPANDED = 16  # everything that its callback yielded has been queued
RESTING = 32  # neither waiting nor in progress, for one of the following reasons
TOO_DEEP = 64  # beyond DEPTH_LIMIT, until a shorter path is found
FOR_NEXT_RUN = 128  # it has failed, or has made a request in memory that has

# A key is one integer, and the smallest goes first. From the top: priority, tier, rank of the
# score, page, ticket.
TICKET_MASK = (1 << 32) - 1
TIER_SHIFT = 117
PRIORITY_SHIFT = TIER_SHIFT + 2

# Scores are compared to 12 digits, so that sums that differ only by rounding are ties.
_DROPPED_BITS = 12
_HALF_STEP = 1 << (_DROPPED_BITS - 1)
_MAGNITUDE = (1 << 63) - 1
_ZERO_RANK = 1 << 52


class Tickets:
    """What the frontier knows of each request. A ticket is a request's number.

    Tickets count from 1 in order of arrival; 0 stands for none.
    """

    def __init__(self, state: State, scores: array[float]) -> None:
        self.columns = columns = state.columns("tickets")
        self.page = columns.column("page", "I")
        self.slot = columns.column("slot", "I")
        self.priority = columns.column("priority", "d")
        self.depth = columns.column("depth", "I")
        self.tier = columns.column("tier", "B")
        self.flags = columns.column("flags", "B")
        self.slots = Names(state, "slot_names")
        self._slot_rows = state.columns("slots")
        self._answered = self._slot_rows.column("answered", "B")
        #: For an unfiltered request beyond DEPTH_LIMIT, the page that has made it, plus 1.
        self.deep_source: array[int] | None = columns.named.get("deep_source")
        if not columns.size:
            columns.add_row()
        #: Where each ticket is queued: its current key, the run that holds it, or None.
        self.place: list[object] = [None] * columns.size
        self._scores = scores
        scratch = memoryview(bytearray(8))
        self._as_float, self._as_bits = scratch.cast("d"), scratch.cast("q")

    def add(self, page: int, slot: str, priority: float, depth: int, tier: int, flags: int) -> int:
        ticket = self.columns.add_row()
        self.page[ticket] = page
        self.slot[ticket] = self.slots[slot]
        self.priority[ticket] = priority
        self.depth[ticket] = depth
        self.tier[ticket] = tier
        self.flags[ticket] = flags | OPEN
        self.place.append(None)
        return ticket

    def note_answer(self, slot: str) -> None:
        if not self.has_answered(slot):
            self._slot_rows.resize(len(self.slots))
            self._answered[self.slots[slot]] = 1

    def has_answered(self, slot: str) -> bool:
        """Whether a slot's host has ever served a page."""
        number = self.slots.get(slot, len(self._answered))
        return number < len(self._answered) and bool(self._answered[number])

    def is_filtered(self, ticket: int) -> bool:
        """Whether a ticket that is too deep makes its page seen once it wakes."""
        return not (self.deep_source and self.deep_source[ticket])

    def having(self, flag: int) -> NDArray[np.intp]:
        return np.flatnonzero(view(self.flags) & flag)

    def rank(self, score: float) -> int:
        """Map a score to a whole number that is smaller for a better score."""
        self._as_float[0] = score
        bits = self._as_bits[0]
        if bits >= 0:
            return _ZERO_RANK - ((bits + _HALF_STEP) >> _DROPPED_BITS)
        return _ZERO_RANK + (((bits & _MAGNITUDE) + _HALF_STEP) >> _DROPPED_BITS)

    def key(self, ticket: int) -> int:
        tier: int = self.tier[ticket]
        group = tier
        if priority := self.priority[ticket]:
            self._as_float[0] = abs(priority)  # the bits of a positive float sort as it does
            group += self._as_bits[0] * (-4 if priority > 0 else 4)
        if not SCORED <= tier <= POSTPONED:
            return (group << TIER_SHIFT) | ticket
        page: int = self.page[ticket]
        return (((group << 53) | self.rank(self._scores[page])) << 64) | (page << 32 | ticket)

    def sort(self, tickets: NDArray[Any], groups: NDArray[Any]) -> NDArray[np.intp]:
        """Return the order of ascending *tickets* by group, then as ``key`` would have it."""
        tiers = view(self.tier)[tickets]
        scored = (tiers == SCORED) | (tiers == POSTPONED)
        pages = view(self.page)[tickets]
        bits = view(self._scores)[pages].view(np.int64)
        steps = ((bits & _MAGNITUDE) + _HALF_STEP) >> _DROPPED_BITS
        ranks = np.where(bits < 0, steps, -steps)
        priorities = view(self.priority)[tickets]
        return np.lexsort((pages * scored, ranks * scored, tiers, -priorities, groups))
