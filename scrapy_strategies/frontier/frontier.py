"""The frontier: every request is waiting, then leased, then done."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from scrapy_strategies.frontier.lanes import Lanes
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.frontier.scoring import Scoring, logs_needed
from scrapy_strategies.frontier.tickets import (
    FIRST,
    OPEN,
    PAID,
    POSTPONED,
    SCORED,
    START,
    TIER_SHIFT,
    TURN,
    UNSAVED,
    Tickets,
)
from scrapy_strategies.frontier.traps import TrapGuard
from scrapy_strategies.graph.graph import FETCHED, LOST, REQUESTED, SEED, Graph, Visit
from scrapy_strategies.graph.state import State, view
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy

FIRST_STARTS = 100
# A link moves only this many further requests for its page, so that thousands stay cheap.
_TWINS_MOVED = 8
_SET_ASIDE_AT_ONCE = 2000


class Frontier:
    def __init__(
        self,
        strategy: type[Strategy],
        options: Options,
        state: State | None = None,
        prior: Mapping[str, float] | None = None,
    ) -> None:
        if state is None:
            state = State()
            state.kept = logs_needed(state, strategy, options)
        self.state = state
        self.graph = graph = Graph(state)
        self.scoring = Scoring(graph, strategy, options, prior or {})
        self.strategy = self.scoring.strategy
        self.tickets = Tickets(state, self.strategy.scores)
        guarded = strategy.guards_traps if options.trap_guard is None else options.trap_guard
        self.guard = None if options.trap_guard is False else TrapGuard(graph, postpones=guarded)
        self._guarded = guarded
        self.lanes = Lanes(graph, self.tickets, self.strategy, guarded)
        self._budget = options.site_budget
        self._spent = graph.site_table.column("spent", "I")
        self._first_ticket = graph.pages.column(None, "I")
        self._twins: dict[int, dict[int, None]] = {}
        # Tickets are queued late, once the page that links to them has given them a score.
        self._staged: list[int] = []
        self._work: Iterator[None] | None = None

        self.waiting = 0
        self.waiting_starts = 0
        self.leased = 0
        #: Tickets that their site has no budget for. A larger budget brings them back.
        self.over_budget: list[int] = []
        self.shelved = 0
        #: The last peek gave up before it had an answer.
        self.interrupted = False
        #: How many times all scores have been recomputed.
        self.refreshes = 0
        #: Tickets of an earlier run whose requests were never saved.
        self.lost: list[int] = []
        self._resume()

    def add_page(self, url: str, site: str, source: Visit | None, flags: int = 0) -> int:
        page = self.graph.add_page(url, site)
        self.graph.flags[page] = flags
        self.scoring.discovered(page, url, source)
        if source is not None:
            source.found.append((page, url))
        return page

    def seed(self, page: int) -> None:
        """Make a page a start page."""
        if not self.graph.flags[page] & SEED:
            self.graph.mark(page, SEED)
            self.scoring.started(page)
            self._move(page)

    def add_ticket(
        self,
        page: int,
        slot: str,
        source: Visit | None,
        priority: float = 0,
        depth: int = 0,
        flags: int = 0,
        *,
        takes_turns: bool = False,
        paused: bool = False,
    ) -> int:
        """Add a waiting request. A *paused* one is not handed out until ``unpause``."""
        graph, strategy = self.graph, self.strategy
        if not graph.flags[page] & REQUESTED:
            graph.mark(page, REQUESTED)
        elif not flags & PAID and not self._first_ticket[page]:
            strategy.requeued(page, source)
            graph.pages.touch(page)
        tier = TURN if takes_turns and not strategy.barrier else SCORED
        if flags & START and not strategy.scores_start_pages:
            graph.counts["starts"] = starts = graph.counts.get("starts", 0) + 1
            tier = FIRST if starts <= FIRST_STARTS else TURN
        ticket = self.tickets.add(page, slot, priority, depth, tier, flags)
        self._enter(ticket, page)
        if not paused:
            self._staged.append(ticket)
        return ticket

    def unpause(self, ticket: int) -> None:
        self._staged.append(ticket)

    def discard(self, ticket: int) -> None:
        """A paused ticket is not wanted after all."""
        self._leave(ticket, self.tickets.page[ticket])

    def peek(self, gate: Gate | None = None) -> int:
        """Return the best ticket whose slot can start it now, or 0."""
        if self._staged:
            self._queue_staged()
        self.interrupted = False
        for _ in range(_SET_ASIDE_AT_ONCE):
            ticket = self.lanes.peek(gate)
            if not ticket or not ((self._budget or self._guarded) and self._set_aside(ticket)):
                return ticket
        self.interrupted = True
        return 0

    def standing(self, ticket: int) -> tuple[int, float, int]:
        """Return a value that compares the tickets of different frontiers: smaller goes first."""
        tickets = self.tickets
        site_score = self.strategy.site_score(self.graph.site[tickets.page[ticket]])
        key = tickets.key(ticket)
        if tickets.tier[ticket] == TURN:  # its own frontier has found that it is its turn
            key -= (TURN - FIRST) << TIER_SHIFT
        return key >> TIER_SHIFT, -site_score, key

    def lease(self, ticket: int) -> Visit:
        """Hand out a ticket that ``peek`` returned, or a paused one."""
        tickets = self.tickets
        page = tickets.page[ticket]
        if self.lanes.queued[ticket]:
            self.lanes.take(ticket)
        self._leave(ticket, page)
        self.leased += 1
        if not tickets.flags[ticket] & PAID:
            tickets.mark(ticket, PAID)
            site = self.graph.site[page]
            self._spent[site] += 1
            self.graph.site_table.touch(site)
        return Visit(page, self.strategy.scores[page], tickets.depth[ticket], ticket=ticket)

    def put_back(self, visit: Visit) -> None:
        """Turn a lease back into a paused ticket."""
        self.end_lease(visit)
        self._enter(visit.ticket, visit.page)

    def add_links(self, visit: Visit) -> None:
        """Count the links of a fetched page, unless an earlier fetch has."""
        graph, page, links = self.graph, visit.page, visit.links
        if graph.redirects and not graph.redirects.keys().isdisjoint(links):
            links = visit.links = {graph.resolve(old): weight for old, weight in links.items()}
        links.pop(page, None)
        first_ticket, scores = self._first_ticket, self.strategy.scores
        before = [(each, scores[each]) for each in (page, *links) if first_ticket[each]]
        # A page that only asks for itself again is not ready, and has its links still to give.
        if not graph.flags[page] & FETCHED and (links or not visit.repeated):
            graph.add_links(visit)
            self.scoring.visited(visit)
            graph.pages.touch_all(links)
            if self.guard:
                self.guard.inspect(visit)
            if self._work is None and (due := self.scoring.due()):
                self._work = self._refresh(due)
        queued, depths, depth = self.lanes.queued, self.tickets.depth, visit.depth + 1
        for each, score in before:
            ticket = first_ticket[each]
            if scores[each] != score and (queued[ticket] or each in self._twins):
                self._move(each)
            if depths[ticket] > depth:
                self.shorten(each, depth)
        self.lanes.let_go(visit.ticket)

    def redirect(self, visit: Visit, target: int) -> None:
        graph, page = self.graph, visit.page
        if graph.flags[page] & FETCHED:
            return
        if page in graph.path(target):  # sent back to where it came from, as by a cookie check
            graph.redirect(target, target)
        graph.redirect(page, target)
        if self.guard:
            self.guard.join(target, self.guard.family[page])
        self.receive(graph.resolve(target), self.scoring.hand_over(page))

    def receive(self, page: int, shares: Sequence[Sequence[float]], linked: bool = True) -> None:
        self.scoring.receive(page, shares, linked)
        self._move(page)

    def shorten(self, page: int, depth: int) -> None:
        """A waiting page has been found at *depth*."""
        ticket = self._first_ticket[page]
        if self.tickets.depth[ticket] > depth:
            self.tickets.depth[ticket] = depth
            self.tickets.table.touch(ticket)

    def end_lease(self, visit: Visit) -> None:
        """End a lease. A resumed job hands its ticket out again unless that is closed."""
        self.leased -= 1
        self.lanes.let_go(visit.ticket)

    def is_complete(self) -> bool:
        """Whether every request is done, and none has been set aside."""
        return not (self.waiting or self.leased or self.shelved or len(self.tickets.having(OPEN)))

    def fetched_sites(self) -> int:
        return int(np.count_nonzero(view(self._spent)))

    @property
    def busy(self) -> bool:
        """Whether scores are being recomputed; ``work`` takes that forward."""
        return self._work is not None

    def work(self) -> None:
        """Do a few milliseconds of the recomputation."""
        if self._work is not None and next(self._work, True):
            self._work = None

    def finish_work(self) -> None:
        while self._work is not None:
            self.work()

    def _refresh(self, due: list[Strategy]) -> Iterator[None]:
        yield from self.scoring.refresh(due)
        if self.strategy in due:
            self.refreshes += 1
            yield from self.lanes.sort_again()

    def _queue_staged(self) -> None:
        for ticket in self._staged:
            self.lanes.add(ticket)
        self._staged.clear()

    def _set_aside(self, ticket: int) -> bool:
        tickets = self.tickets
        if tickets.flags[ticket] & PAID:
            return False
        page = tickets.page[ticket]
        if self._budget and self._spent[self.graph.site[page]] >= self._budget:
            self.lanes.remove(ticket)
            self.lanes.let_go(ticket)
            self._leave(ticket, page)
            self.over_budget.append(ticket)
            self.shelved += 1
            return True
        if self._guarded and tickets.tier[ticket] == SCORED and self._suspected(page):
            self.lanes.remove(ticket)
            tickets.tier[ticket] = POSTPONED
            tickets.table.touch(ticket)
            self.lanes.add(ticket)
            return True
        return False

    def _suspected(self, page: int) -> bool:
        return self.guard is not None and self.guard.suspects(page)

    def _move(self, page: int) -> None:
        lanes, ticket = self.lanes, self._first_ticket[page]
        if lanes.queued[ticket]:
            lanes.move(ticket)
        if page in self._twins:
            for twin in islice(reversed(self._twins[page]), _TWINS_MOVED):
                if lanes.queued[twin]:
                    lanes.move(twin)

    def _enter(self, ticket: int, page: int) -> None:
        self.waiting += 1
        if self.tickets.flags[ticket] & START:
            self.waiting_starts += 1
        if self._first_ticket[page]:
            self._twins.setdefault(page, {})[ticket] = None
        else:
            self._first_ticket[page] = ticket
            self.graph.waiting[self.graph.site[page]] += 1

    def _leave(self, ticket: int, page: int) -> None:
        self.waiting -= 1
        if self.tickets.flags[ticket] & START:
            self.waiting_starts -= 1
        twins = self._twins.get(page)
        if twins is None:
            self._first_ticket[page] = 0
            self.graph.waiting[self.graph.site[page]] -= 1
            return
        if self._first_ticket[page] == ticket:
            self._first_ticket[page] = twins.popitem()[0]
        else:
            del twins[ticket]
        if not twins:
            del self._twins[page]

    def _resume(self) -> None:
        tickets, graph = self.tickets, self.graph
        self.lost = tickets.having(UNSAVED).tolist()
        for ticket in self.lost:
            graph.mark(tickets.page[ticket], LOST)
        is_open = view(tickets.flags) & (OPEN | UNSAVED) == OPEN
        waiting = np.flatnonzero(is_open)
        if not len(waiting):
            return
        if not self._guarded:
            view(tickets.tier)[view(tickets.tier) == POSTPONED] = SCORED
        pages = view(tickets.page)[waiting]
        # Of several tickets for one page, the first assigned last is the one that stays.
        view(self._first_ticket)[pages[::-1]] = waiting[::-1]
        is_first = view(self._first_ticket)[pages] == waiting
        for ticket in waiting[~is_first].tolist():
            self._twins.setdefault(tickets.page[ticket], {})[ticket] = None
        np.add.at(view(graph.waiting), view(graph.site)[pages[is_first]], 1)
        self.waiting = len(waiting)
        self.waiting_starts = int(np.count_nonzero(view(tickets.flags)[waiting] & START))
        self.lanes.load(waiting)
