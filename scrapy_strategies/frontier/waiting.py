"""Which waiting ticket is next, given tiers, turns and the barrier."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.frontier.barrier import Barrier
from scrapy_strategies.frontier.queue import Gate, Queue, SlotQueue
from scrapy_strategies.frontier.site_queue import SiteQueue
from scrapy_strategies.frontier.tickets import (
    FIRST,
    POSTPONED,
    PRIORITY_SHIFT,
    SCORED,
    TICKET_MASK,
    TIER_SHIFT,
    TURN,
    Tickets,
)
from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.state import edit, view
from scrapy_strategies.strategies.base import Strategy

SLICE_TICKETS = 8192
#: On the barrier: priority and tier, then level.
_Place = tuple[tuple[float, int], float]


class WaitingTickets:
    """Two queues: one in order of score, and one in order of arrival that takes turns with it."""

    def __init__(self, graph: Graph, tickets: Tickets, strategy: Strategy, guarded: bool) -> None:
        self._tickets = tickets
        self._strategy = strategy
        self._by_site = None
        if strategy.scores_sites:
            self._by_site = SiteQueue(tickets, graph.site, strategy.site_score)
        self._scored: Queue = self._by_site or SlotQueue(tickets)
        self._turns = SlotQueue(tickets)
        self._values = graph.state.values
        self.queued = tickets.columns.column(None, "B")

        self._barrier = Barrier() if strategy.barrier else None
        if self._barrier:
            self._level = tickets.columns.column(None, "d")
        # The places on the barrier that each ticket in progress holds. A redirect has two.
        self._holds: dict[int, list[_Place]] = {}
        # With the trap guard: how many tickets of each priority are not postponed.
        self._ordinary: defaultdict[float, int] | None = defaultdict(int) if guarded else None
        #: Start requests may still arrive, so level 0 is not through.
        self.expects_starts = False
        #: A host is held, so that others must not wait for its tickets.
        self.may_overtake = False
        #: The last peek found a ticket that the barrier holds back.
        self.is_barred = False

    def add(self, ticket: int) -> None:
        self.queued[ticket] = 1
        tier = self._tickets.tier[ticket]
        if self._barrier:
            self._enter_level(self._barrier, ticket)
        if self._ordinary is not None and tier != POSTPONED:
            self._ordinary[self._tickets.priority[ticket]] += 1
        (self._turns if tier == TURN else self._scored).push(ticket)

    def move(self, ticket: int) -> None:
        """Put a queued ticket where its page's score now places it."""
        if self._tickets.tier[ticket] in (SCORED, POSTPONED):
            if self._barrier:
                self._barrier.leave(*self._place(ticket))
                self._enter_level(self._barrier, ticket)
            self._scored.push(ticket)

    def remove(self, ticket: int) -> None:
        if self._barrier:
            self._barrier.leave(*self._place(ticket))
        self._dequeue(ticket)

    def take(self, ticket: int) -> None:
        """Remove a ticket that goes on holding the barrier until ``release_hold``."""
        if self._barrier:
            self._holds.setdefault(ticket, []).append(self._place(ticket))
        self._values["turn"] = self._tickets.tier[ticket] == SCORED
        self._dequeue(ticket)

    def release_hold(self, ticket: int) -> None:
        if self._barrier:
            for place in self._holds.pop(ticket, ()):
                self._barrier.leave(*place)

    def pass_hold(self, ticket: int, successor: int) -> None:
        """Let a redirect hold its source's level, although it runs at a higher priority."""
        priority = self._tickets.priority
        if ticket in self._holds and priority[successor] > priority[ticket]:
            self._holds[successor] = self._holds.pop(ticket)

    def _site_score(self, ticket: int) -> float:
        queue = self._by_site
        return queue.score(queue.sites[self._tickets.page[ticket]]) if queue else 0.0

    def standing(self, ticket: int) -> tuple[int, float, int]:
        key = self._tickets.key(ticket)
        if self._tickets.tier[ticket] == TURN:  # peek returned it, so its turn has come
            key -= (TURN - FIRST) << TIER_SHIFT
        return key >> TIER_SHIFT, -self._site_score(ticket), key

    def blocked_before(self, ticket: int) -> Iterator[int]:
        """Yield the best ticket of each busy slot, if only its score puts it before *ticket*."""
        own = self._tickets.key(ticket)
        for key in self._scored.blocked() if isinstance(self._scored, SlotQueue) else ():
            if key < own and key >> TIER_SHIFT == own >> TIER_SHIFT:
                yield key & TICKET_MASK

    def release_slot(self, slot: str) -> None:
        number = self._tickets.slots.get(slot)
        if number is not None:
            self._scored.release(number)
            self._turns.release(number)

    def peek(self, gate: Gate | None) -> int:
        """Return the ticket to hand out now, or 0."""
        while (ticket := self._peek(gate)) < 0:
            self.move(-ticket)
        return ticket

    def _peek(self, gate: Gate | None) -> int:
        """Like ``peek``, but return ``-ticket`` if the best ticket's level is out of date."""
        self.is_barred = False
        key = self._scored.peek(gate)
        turn = self._turns.peek(gate)
        if turn is not None and (key is None or self._wins(turn, key)):
            return turn & TICKET_MASK
        if key is None:
            return 0
        tickets, ticket = self._tickets, key & TICKET_MASK
        if self.may_overtake:
            return ticket
        if (
            self._ordinary is not None
            and tickets.tier[ticket] == POSTPONED
            and tickets.priority[ticket] in self._ordinary
        ):
            return 0
        if self._barrier:
            group, level = self._place(ticket)
            if level != -self._strategy.scores[tickets.page[ticket]]:
                return -ticket
            self.is_barred = self._barrier.blocks(group, level) or (
                self.expects_starts and level > 0
            )
            if self.is_barred:
                return 0
        return ticket

    def load(self, tickets: NDArray[np.intp]) -> None:
        """Queue the tickets of a resumed job."""
        edit(self.queued)[tickets] = 1
        priorities, tiers = (
            view(each)[tickets] for each in (self._tickets.priority, self._tickets.tier)
        )
        if self._barrier:
            levels = -view(self._strategy.scores)[view(self._tickets.page)[tickets]]
            edit(self._level)[tickets] = levels
            places = Counter(zip(priorities.data, tiers.data, levels.data, strict=True))
            for (priority, tier, level), count in places.items():
                self._barrier.enter((priority, tier), level, count)
        if self._ordinary is not None:
            self._ordinary.update(Counter(priorities[tiers != POSTPONED].data))
        for queue in (self._scored, self._turns):
            for _ in self._push_all(queue):
                pass

    def sort_again(self) -> Iterator[None]:
        """Follow a change of many scores, in slices."""
        if self._barrier:
            for count, ticket in enumerate(np.flatnonzero(view(self.queued)).tolist(), 1):
                if self.queued[ticket]:
                    self.move(ticket)
                if not count % SLICE_TICKETS:
                    yield
        else:
            yield from self._push_all(self._scored)
        yield from self._scored.tidy()

    def _push_all(self, queue: Queue) -> Iterator[None]:
        for start in range(0, self._tickets.columns.size, SLICE_TICKETS):
            self._push_slice(start, queue)
            yield

    def _push_slice(self, start: int, queue: Queue) -> None:
        tickets, rows = self._tickets, slice(start, start + SLICE_TICKETS)
        tiers = view(tickets.tier)[rows]
        in_queue = tiers < TURN if queue is self._scored else tiers == TURN
        chosen = start + np.flatnonzero(view(self.queued)[rows] & in_queue)
        if not len(chosen):
            return
        groups = view(tickets.slot)[chosen].astype(np.uint64)
        if self._by_site and queue is self._scored:
            pages = view(tickets.page)[chosen]
            groups |= view(self._by_site.sites)[pages].astype(np.uint64) << 32
        order = tickets.sort(chosen, groups)
        cuts = (np.flatnonzero(np.diff(groups[order])) + 1).tolist()
        ordered = chosen[order].tolist()
        for begin, end in pairwise([0, *cuts, len(ordered)]):
            queue.push_sorted(ordered[begin:end])

    def _dequeue(self, ticket: int) -> None:
        self.queued[ticket] = 0
        tier = self._tickets.tier[ticket]
        if self._ordinary is not None and tier != POSTPONED:
            priority = self._tickets.priority[ticket]
            self._ordinary[priority] -= 1
            if not self._ordinary[priority]:
                del self._ordinary[priority]
        (self._turns if tier == TURN else self._scored).remove(ticket)

    def _wins(self, turn: int, key: int) -> bool:
        if turn >> PRIORITY_SHIFT != key >> PRIORITY_SHIFT:
            return turn < key
        tier: int = self._tickets.tier[key & TICKET_MASK]
        return tier == POSTPONED or (tier == SCORED and self._values.get("turn", False))

    def _place(self, ticket: int) -> _Place:
        tickets = self._tickets
        return (tickets.priority[ticket], tickets.tier[ticket]), self._level[ticket]

    def _enter_level(self, barrier: Barrier, ticket: int) -> None:
        self._level[ticket] = -self._strategy.scores[self._tickets.page[ticket]]
        barrier.enter(*self._place(ticket))
