"""Keeping the queue in step with what the strategy and the trap guard learn."""

from collections.abc import Iterator

from scrapy_strategies.frontier.page_tickets import PageTickets
from scrapy_strategies.frontier.postponed import Postponed
from scrapy_strategies.frontier.scoring import Scoring
from scrapy_strategies.frontier.tickets import COUNTED, POSTPONED, SCORED, Tickets
from scrapy_strategies.frontier.traps import TrapGuard
from scrapy_strategies.frontier.waiting import WaitingTickets
from scrapy_strategies.graph.graph import REQUESTED, Graph
from scrapy_strategies.graph.records import Link, Outcome, Visit
from scrapy_strategies.graph.state import edit, view
from scrapy_strategies.strategies.base import Strategy


class Ordering:
    """The part of the frontier that moves waiting tickets. It changes no request's state."""

    def __init__(
        self, graph: Graph, tickets: Tickets, by_page: PageTickets, scoring: Scoring
    ) -> None:
        self._graph = graph
        self._tickets = tickets
        self._by_page = by_page
        self._scoring = scoring
        strategy = scoring.strategy
        self._scores, self._learner = strategy.scores, scoring.learner

        setting = strategy.options.trap_guard
        self._guarded = strategy.guards_traps if setting is None else setting
        self.guard = None if setting is False else TrapGuard(graph, only_warns=not self._guarded)
        postpones = self._guarded and not self._learner
        if not postpones and POSTPONED in view(tickets.tier):
            edit(tickets.tier)[view(tickets.tier) == POSTPONED] = SCORED
        self.queue = WaitingTickets(graph, tickets, strategy, postpones)
        self._postponed = None
        if self.guard and postpones:
            self._postponed = Postponed(graph, tickets, self.queue, self.guard)

        #: Whether the order depends on outcomes, and on their useful items.
        self.reads_outcomes = scoring.reads_outcomes or self._guarded
        #: Tickets are queued late, once the page that links to them has given them a score.
        self.staged: list[int] = []
        #: The recomputation of scores that is under way, and how many have ended.
        self.refresh: Iterator[None] | None = None
        self.refreshes = 0
        # The links from other shards that have no score yet, by the URL of their source.
        self._arrivals: dict[str, list[Link]] = {}

    def queue_staged(self) -> None:
        for ticket in self.staged:
            self.queue.add(ticket)
        self.staged.clear()

    def move(self, page: int) -> None:
        """Put a page's tickets where its score now places them."""
        queue, ticket = self.queue, self._by_page.first[page]
        if queue.queued[ticket]:
            queue.move(ticket)
        if page in self._by_page.further:
            for ticket in self._by_page.newest_further(page):
                if queue.queued[ticket]:
                    queue.move(ticket)

    def waiting_scores(self, visit: Visit) -> list[tuple[int, float]]:
        """Return the waiting pages whose scores a hook may change for *visit*, with those."""
        first, scores = self._by_page.first, self._scores
        return [(page, scores[page]) for page in (visit.page, *visit.links) if first[page]]

    def follow_scores(self, before: list[tuple[int, float]], depth: int) -> None:
        first, further, scores = self._by_page.first, self._by_page.further, self._scores
        queued, depths = self.queue.queued, self._tickets.depth
        for page, score in before:
            ticket = first[page]
            if scores[page] != score and (queued[ticket] or page in further):
                self.move(page)
            if depths[ticket] > depth:
                depths[ticket] = depth

    def linked(self, link: Link) -> None:
        self._scoring.linked(link)
        self.move(link.page)
        if self._learner and link.source and link.source.page < 0:
            self._arrivals.setdefault(link.source.url, []).append(link)

    def end_arrivals(self) -> None:
        while self._learner and self._arrivals:
            _, links = self._arrivals.popitem()
            self._scoring.arrived(links)
            self._move_all(links)

    def redirected(self, page: int, target: int) -> None:
        """What a new target gives counts for the link that led to it."""
        graph = self._graph
        if graph.flags[target] & REQUESTED:
            return
        if self.guard or self._learner:
            graph.kinds.of_page[target] = graph.kinds.of_page[page]
        if self.guard:
            self.guard.join(target, graph.families.relation[page], graph.families.of_page[page])

    def reconsiders(self, ticket: int) -> bool:
        """Take a last look at the best ticket. Return whether another may now be the best."""
        if self._learner:
            page = self._tickets.page[ticket]
            has_fallen = self._tickets.tier[ticket] == SCORED and self._learner.recheck(page)
            if has_fallen:
                self.move(page)
            return has_fallen
        if self._postponed and not self._tickets.flags[ticket] & COUNTED:
            return self._postponed.postpone_if_suspected(ticket)
        return False

    def must_wait(self, ticket: int) -> bool:
        """A suspected trap gets no request merely because the slots of better pages are busy."""
        if not (self._learner and self._is_suspected(ticket)) or self.queue.may_overtake:
            return False
        return not all(map(self._is_suspected, self.queue.blocked_before(ticket)))

    def dispatched(self, visit: Visit) -> None:
        if self.guard and self._postponed:
            self.guard.dispatched(visit.page)
        if self._learner:
            self._learner.dispatched(visit)

    def abandoned(self, visit: Visit) -> None:
        if self._learner:
            self._learner.returned(visit)
            self._scoring.arrived(visit.queued)
            self._move_all(visit.queued)

    def finished(self, outcome: Outcome) -> None:
        visit = outcome.visit
        if self.guard:
            passed = self.guard.judge(outcome)
            if passed and self._postponed:
                self._postponed.bring_back(passed)
        if self._learner:
            self._learner.returned(visit)
            self._learner.finished(outcome)
            self._move_all(visit.queued)
            self.refresh_if_due()
        elif self._scoring.reads_outcomes:
            before = self.waiting_scores(visit)
            self._scoring.finished(outcome)
            self.follow_scores(before, visit.depth + 1)

    def refresh_if_due(self) -> None:
        if self._scoring.recomputing and self.refresh is None:
            due = [each for each in self._scoring.recomputing if each.refresh_due()]
            if due:
                self.refresh = self._refresh(due)

    def work(self) -> None:
        if self.refresh is not None and next(self.refresh, True):
            self.refresh = None

    def _refresh(self, due: list[Strategy]) -> Iterator[None]:
        yield from self._scoring.refresh(due)
        if self._scoring.strategy in due:
            self.refreshes += 1
            yield from self.queue.sort_again()

    def _move_all(self, links: list[Link]) -> None:
        for link in links:
            self.move(link.page)

    def _is_suspected(self, ticket: int) -> bool:
        if not self._guarded or self._tickets.tier[ticket] != SCORED:
            return False
        families = self._graph.families
        return families.is_suspected(families.of_page[self._tickets.page[ticket]])
