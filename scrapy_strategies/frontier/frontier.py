"""The frontier: the pages of a crawl, and the state of each request for them."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.frontier.depths import Depths
from scrapy_strategies.frontier.failures import Failures
from scrapy_strategies.frontier.ordering import Ordering
from scrapy_strategies.frontier.page_tickets import PageTickets
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.frontier.scoring import Scoring, logs_needed, reads_link_texts
from scrapy_strategies.frontier.site_budget import SiteBudget
from scrapy_strategies.frontier.states import TicketStates
from scrapy_strategies.frontier.tickets import (
    COUNTED,
    EXPANDED,
    FIRST,
    SCORED,
    START,
    TOO_DEEP,
    TURN,
    Tickets,
)
from scrapy_strategies.graph.graph import (
    FETCHED,
    FOREIGN,
    LOST,
    OFFSITE,
    REQUESTED,
    SEED,
    SEEN,
    Graph,
)
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.graph.state import State, view
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy

FIRST_STARTS = 100
_SET_ASIDE_AT_ONCE = 2000


class Frontier:
    """Decides which request is next, and is the only class that changes a page's state.

    It sees pages and requests as numbers, and so serves a live crawl, a resumed job, a worker's
    shard and a replay alike. A request's ticket goes through these calls:

        add_ticket -> (waiting) -> peek, dispatch -> (in progress) -> add_links, finish -> close
    """

    def __init__(
        self,
        strategy: type[Strategy],
        options: Options,
        state: State | None = None,
        prior: Mapping[str, float] | None = None,
        is_new_run: bool = False,
    ) -> None:
        """In a new run, the requests that have failed wait again."""
        if state is None:
            state = State()
            state.kept = logs_needed(state, strategy, options)
        self.state = state
        self.graph = graph = Graph(state)
        self.scoring = Scoring(graph, strategy, options, prior or {})
        self.strategy, self.seeded = self.scoring.strategy, self.scoring.seeded
        self.tickets = Tickets(state, self.strategy.scores)
        self._by_page = PageTickets(graph, self.tickets)
        self._ordering = ordering = Ordering(graph, self.tickets, self._by_page, self.scoring)
        self._queue, self.guard = ordering.queue, ordering.guard
        self.reads_outcomes = ordering.reads_outcomes
        self.reads_link_texts = reads_link_texts(strategy) or graph.logs_pages
        self.reads_links = self.scoring.reads_links or self.reads_link_texts
        self._states = states = TicketStates(graph, self.tickets, self._by_page, ordering)
        self.failures = Failures(graph)
        self.site_budget = SiteBudget(graph, options.site_budget)
        # A later run of a saved job may set a budget.
        self._counts_sites = bool(options.site_budget) or state.saved
        self.in_progress = 0
        #: The last peek gave up before it had an answer.
        self.peek_again = False

        states.forget_unsaved()
        self.lost_starts = states.lost_starts
        if is_new_run:
            states.begin_run(options.depth_limit)
        self.depths = None
        if options.depth_limit:
            self.depths = Depths(
                graph, self.tickets, self._by_page, options.depth_limit, states.wake
            )
        states.load()

    @property
    def waiting(self) -> int:
        return self._by_page.count

    @property
    def waiting_starts(self) -> int:
        return self._by_page.starts

    @property
    def waiting_unsaved(self) -> int:
        return self._by_page.unsaved

    @property
    def going_last(self) -> int:
        """How many of the waiting tickets go last; see ``put_last``."""
        return len(self._states.last)

    @property
    def unfinished(self) -> int:
        """How many tickets are waiting, in progress, or kept open for their unsaved requests."""
        return self._states.unfinished

    @property
    def left_out(self) -> int:
        """How many tickets this run has passed over, and left for a later one."""
        return self._states.skipped

    @property
    def for_next_run(self) -> int:
        return self._states.for_next_run

    @property
    def is_barred(self) -> bool:
        """Whether the last peek found a ticket that the barrier holds back."""
        return self._queue.is_barred

    # Admitting

    def add_page(self, url: str, site: str, source: Visit | None, flags: int = 0) -> int:
        page = self.graph.add_page(url, site)
        if flags:
            self.graph.flags[page] = flags
        self.scoring.discovered(page, url, source)
        if source is not None:
            source.found.append((page, url))
        return page

    def mark_seen(self, page: int, offsite: bool = False) -> None:
        """From now on, a filtered request for *page* is a repeat."""
        flags = self.graph.flags
        flags[page] = flags[page] & ~LOST | (SEEN | OFFSITE if offsite else SEEN)

    def expect_again(self, page: int) -> None:
        """The next request for a seen page is no repeat after all."""
        self.graph.flags[page] |= LOST

    def seed(self, page: int) -> None:
        """Make a page a start page."""
        if not self.graph.flags[page] & SEED:
            self.graph.flags[page] |= SEED
            self.scoring.started(page)
            self._ordering.move(page)

    def link(self, link: Link) -> None:
        """Show the strategy a queued request. Needed only if ``reads_links``."""
        self.graph.add_text(link.page, link.text)
        if self.scoring.reads_links:
            self._ordering.linked(link)

    def end_arrivals(self) -> None:
        """The links of a message from another shard have all been shown."""
        self._ordering.end_arrivals()

    def add_ticket(
        self,
        page: int,
        slot: str,
        source: Visit | None,
        priority: float = 0,
        depth: int = 0,
        flags: int = 0,
        takes_turns: bool = False,
        paused: bool = False,
    ) -> int:
        """Add a waiting request. A *paused* one is not handed out until ``unpause``."""
        graph, strategy = self.graph, self.strategy
        if flags & TOO_DEEP:
            assert self.depths is not None
            ticket = self.depths.too_deep[page] = self.tickets.add(
                page, slot, priority, depth, SCORED, flags
            )
            return ticket
        if not graph.flags[page] & REQUESTED:
            graph.flags[page] |= REQUESTED
        elif not flags & COUNTED and not self._by_page.first[page]:
            self.scoring.requeued(page, source)
        tier = TURN if takes_turns and not strategy.barrier else SCORED
        if flags & START and not strategy.scores_start_pages:
            graph.counts["starts"] = starts = graph.counts.get("starts", 0) + 1
            tier = FIRST if starts <= FIRST_STARTS else TURN
        ticket = self.tickets.add(page, slot, priority, depth, tier, flags)
        self._states.enter(ticket, page, paused)
        return ticket

    def wants_too_deep(self, page: int) -> bool:
        """Whether a request beyond the depth limit is the first to be kept for its page."""
        assert self.depths is not None
        flags = self.graph.flags[page]
        if flags & FOREIGN:
            return not (flags & SEEN or self.depths.is_known(page))
        return not (flags & SEEN or self.depths.too_deep[page])

    def queued(self) -> NDArray[np.intp]:
        """Return the waiting tickets that are not paused."""
        self._ordering.queue_staged()
        return np.flatnonzero(view(self._queue.queued))

    def pause(self, ticket: int) -> None:
        """Take a queued ticket out of the queue. It still counts as waiting."""
        self._queue.remove(ticket)
        self._queue.release_hold(ticket)

    def hasten(self, ticket: int) -> None:
        """Put a queued ticket before all others. Its request keeps its own priority."""
        self.pause(ticket)
        self.tickets.priority[ticket] = 1e300
        self.unpause(ticket)

    def unpause(self, ticket: int) -> None:
        self._ordering.staged.append(ticket)

    def discard(self, ticket: int) -> None:
        """A paused ticket is not wanted after all."""
        self._by_page.remove(ticket, self.tickets.page[ticket])

    # Dispatching

    def peek(self, gate: Gate | None = None) -> int:
        """Return the best ticket whose slot can start it now, or 0."""
        queue, ordering = self._queue, self._ordering
        ordering.queue_staged()
        self.peek_again = False
        for _ in range(_SET_ASIDE_AT_ONCE):
            ticket = queue.peek(gate)
            if ticket and (
                (self.site_budget.limit and self._set_aside(ticket)) or ordering.reconsiders(ticket)
            ):
                continue
            return 0 if ticket and ordering.must_wait(ticket) else ticket
        self.peek_again = True
        return 0

    def standing(self, ticket: int) -> tuple[int, float, int]:
        """Return a value that compares the tickets of different frontiers: smaller goes first."""
        return self._queue.standing(ticket)

    def slot_of(self, ticket: int) -> str:
        number: int = self.tickets.slot[ticket]
        return self.tickets.slots.names[number]

    def release_slot(self, slot: str) -> None:
        """A slot that the gate has refused can start a request again."""
        self._queue.release_slot(slot)

    def set_conditions(self, *, expects_starts: bool, may_overtake: bool) -> None:
        """More start requests keep the barrier on level 0. While a host is held, other hosts
        may overtake it, whatever the order says.
        """
        self._queue.expects_starts, self._queue.may_overtake = expects_starts, may_overtake

    def dispatch(self, ticket: int) -> Visit:
        """Hand out a ticket that ``peek`` returned, or a paused one."""
        tickets = self.tickets
        page = tickets.page[ticket]
        if self._queue.queued[ticket]:
            self._queue.take(ticket)
        self._by_page.remove(ticket, page)
        self.in_progress += 1
        if self._counts_sites:
            self.site_budget.dispatched(page, bool(tickets.flags[ticket] & COUNTED))
        tickets.flags[ticket] |= COUNTED
        visit = Visit(page, self.strategy.scores[page], tickets.depth[ticket], ticket=ticket)
        self._ordering.dispatched(visit)
        return visit

    def put_back(self, visit: Visit) -> None:
        """Turn a visit that has not begun back into a paused ticket."""
        self.abandon(visit)
        self._by_page.add(visit.ticket, visit.page)

    def stop_waiting_for(self, visit: Visit) -> None:
        """Let the barrier move on without this visit's links."""
        self._queue.release_hold(visit.ticket)

    def replace(self, visit: Visit, ticket: int) -> None:
        """*ticket* is a redirect or a retry, which goes on holding the barrier for *visit*."""
        visit.has_successor = bool(self.tickets.flags[ticket] & COUNTED)
        self._queue.pass_hold(visit.ticket, ticket)

    def put_last(self, page: int) -> None:
        """In the next run, hold a page's requests back until ``release_last``."""
        self._states.last.add(page)

    def release_last(self) -> bool:
        """Let one page go that was put last. Return whether there was any."""
        tickets = self._states.last.release()
        self._ordering.staged += tickets
        return bool(tickets)

    # Finishing

    def add_links(self, visit: Visit) -> None:
        """Count the links of a fetched page, unless an earlier fetch has."""
        graph, page, links = self.graph, visit.page, visit.links
        if graph.redirects and not graph.redirects.keys().isdisjoint(links):
            links = visit.links = {graph.resolve(old): weight for old, weight in links.items()}
        links.pop(page, None)
        before = self._ordering.waiting_scores(visit)
        # A page that has failed, or only asks for itself again, has its links still to give.
        is_ready = links or not (visit.repeated or (visit.outcome and visit.outcome.error))
        if is_ready and not graph.flags[page] & FETCHED:
            graph.add_links(visit)
            self.scoring.visited(visit)
            if self.guard:
                self.guard.inspect(visit)
            self._ordering.refresh_if_due()
        self._ordering.follow_scores(before, visit.depth + 1)
        if self.depths:
            self.depths.add_links(visit)
        if visit.ticket:
            self.tickets.flags[visit.ticket] |= EXPANDED
            self._queue.release_hold(visit.ticket)

    def had_links(self, visit: Visit) -> bool:
        """Whether an earlier run queued all that this request's callback yields."""
        return bool(self.tickets.flags[visit.ticket] & EXPANDED)

    def redirect(self, visit: Visit, target: int) -> None:
        graph, page = self.graph, visit.page
        if self.depths:
            self.depths.reach(target, self.depths.depth_of(visit))
        if graph.flags[page] & FETCHED:
            return
        if page in graph.path(target):  # sent back to where it came from, as by a cookie check
            graph.redirect(target, target)
        graph.redirect(page, target)
        self._ordering.redirected(page, target)
        self.receive(graph.resolve(target), self.hand_over(page))

    def leave(self, visit: Visit, url: str) -> None:
        """A page redirects to a URL that the crawl may not follow."""
        self.graph.add_exit(visit.page, url)

    def hand_over(self, page: int) -> list[Sequence[float]]:
        """Take what a page has earned, for ``receive`` in this or another frontier."""
        return self.scoring.hand_over(page)

    def receive(self, page: int, shares: Sequence[Sequence[float]], linked: bool = True) -> None:
        self.scoring.receive(page, shares, linked)
        self._ordering.move(page)

    def shorten(self, page: int, depth: int) -> None:
        """A page has been found at *depth*."""
        if self.depths:
            self.depths.reach(page, depth)
        ticket = self._by_page.first[page]
        if self.tickets.depth[ticket] > depth:
            self.tickets.depth[ticket] = depth

    def finish(self, outcome: Outcome) -> None:
        """Record how a visit ended. A resumed job repeats it unless its ticket is closed too."""
        visit = outcome.visit
        is_redirect = outcome.replaced and outcome.status > 0
        self._end(visit, is_refunded=is_redirect and not visit.has_successor)
        if outcome.error or is_redirect or not outcome.replaced:  # a retry has yet to tell
            self.failures.record(visit.page, outcome.error)
        self.graph.add_fetch(visit.page, outcome.status, outcome.items)
        self._ordering.finished(outcome)

    def abandon(self, visit: Visit) -> None:
        """End a visit without an outcome. Its ticket stays open, for a resumed job."""
        self._end(visit, is_refunded=False)
        self._ordering.abandoned(visit)

    def close(self, ticket: int, rest: int = 0) -> None:
        """Close a ticket. If *rest* has flags, keep it as resting, so that it can be woken."""
        self._states.end(ticket, rest)

    def skip(self) -> None:
        """A ticket that is neither waiting nor in progress stays open, for a later run."""
        self._states.skip()

    def is_complete(self) -> bool:
        """Whether every request is done, and none has failed or been left out."""
        left_out = self._states.skipped or self.site_budget.over_count or self.failures.count
        return not (self.unfinished or left_out)

    def seeded_sums(self) -> tuple[float, float]:
        """Return the seeded rank that pages have received, and that good pages have passed on."""
        if self.seeded is None:
            return 0.0, 0.0
        received, passed_on = self.seeded.sums()
        if self.failures.count:
            passed_on -= float(view(self.seeded.flow.rank)[self.failures.with_links()].sum())
        return received, max(passed_on, 0.0)

    # Recomputing scores

    @property
    def refreshes(self) -> int:
        """How many times all scores have been recomputed."""
        return self._ordering.refreshes

    @property
    def is_refreshing(self) -> bool:
        """Whether scores are being recomputed; ``work`` takes that forward."""
        return self._ordering.refresh is not None

    def work(self) -> bool:
        """Do a few milliseconds of the recomputation, unless a commit is copying the scores."""
        if not self.state.is_being_copied:
            self._ordering.work()
        return not self.state.is_being_copied

    def finish_work(self) -> None:
        while self.is_refreshing:
            self._ordering.work()

    def _end(self, visit: Visit, *, is_refunded: bool) -> None:
        visit.outcome = None  # each refers to the other, which would delay freeing them
        self.in_progress -= 1
        self._queue.release_hold(visit.ticket)
        if self._counts_sites:
            ticket = self.site_budget.ended(
                visit.page, is_refunded=is_refunded, is_continued=visit.has_successor
            )
            if ticket:
                self.unpause(ticket)

    def _set_aside(self, ticket: int) -> bool:
        """Take the best ticket out of the way if its site's budget has no room."""
        page = self.tickets.page[ticket]
        if self.site_budget.has_room(page) or self.tickets.flags[ticket] & COUNTED:
            return False
        self.pause(ticket)
        self.site_budget.set_aside(ticket, page)
        return True
