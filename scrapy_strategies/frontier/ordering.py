"""Keeping the queue in step with what the strategy and the trap guard learn."""

from __future__ import annotations

from collections.abc import Iterator

from scrapy_strategies.frontier.groups import GroupScores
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
        strategy, grouped = scoring.strategy, scoring.grouped
        self._scores, self._grouped = strategy.scores, grouped
        self._group_scores = GroupScores(graph.state, tickets, grouped) if grouped else None

        setting = strategy.options.trap_guard
        self._guarded = strategy.guards_traps if setting is None else setting
        self.guard = None if setting is False else TrapGuard(graph, only_warns=not self._guarded)
        postpones = self._guarded and not grouped
        if not postpones and POSTPONED in view(tickets.tier):
            edit(tickets.tier)[view(tickets.tier) == POSTPONED] = SCORED
        by_group = self._group_scores.queue if self._group_scores else None
        self.queue = WaitingTickets(graph, tickets, strategy, postpones, by_group)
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
        # The links from other shards that have no group yet, by the URL of their source.
        self._arrivals: dict[str, list[Link]] = {}

    def queue_staged(self) -> None:
        for ticket in self.staged:
            self.queue.add(ticket)
        self.staged.clear()

    def move(self, page: int) -> None:
        """Put a page's tickets where its score and group now place them."""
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
        if self._grouped and link.source is None:
            self._follow_groups([link])
        elif self._grouped and link.source and link.source.page < 0:
            self._arrivals.setdefault(link.source.url, []).append(link)

    def end_arrivals(self) -> None:
        while self._grouped and self._arrivals:
            _, links = self._arrivals.popitem()
            self._grouped.arrived(links)
            self._follow_groups(links)

    def redirected(self, page: int, target: int) -> None:
        """What a new target gives counts for the link that led to it."""
        graph = self._graph
        if graph.flags[target] & REQUESTED:
            return
        if self.guard or self._grouped:
            graph.kinds.of_page[target] = graph.kinds.of_page[page]
        if self.guard:
            self.guard.join(target, graph.families.relation[page], graph.families.of_page[page])
        if self._grouped:
            self._grouped.groups[target] = self._grouped.groups[page]

    def reconsiders(self, ticket: int) -> bool:
        """Take a last look at the best ticket. Return whether another may now be the best."""
        if self._group_scores:
            return self._group_scores.was_out_of_date(self._tickets.page[ticket])
        if self._postponed and not self._tickets.flags[ticket] & COUNTED:
            return self._postponed.postpone_if_suspected(ticket)
        return False

    def must_wait(self, ticket: int) -> bool:
        """A suspected trap gets no request merely because the slots of better groups are busy."""
        if not (self._grouped and self._group_scores and self._guarded) or self.queue.may_overtake:
            return False
        page, families = self._tickets.page[ticket], self._graph.families
        return (
            self._tickets.tier[ticket] == SCORED
            and families.is_suspected(families.of_page[page])
            and self._group_scores.queue.is_outranked(self._grouped.groups[page])
        )

    def dispatched(self, visit: Visit) -> None:
        if self.guard and self._postponed:
            self.guard.dispatched(visit.page)
        if self._grouped:
            self._grouped.dispatched(visit)
            self._follow_groups([], visit.page)

    def abandoned(self, visit: Visit) -> None:
        if self._grouped:
            self._grouped.returned(visit)
            self._grouped.arrived(visit.queued)
            self._follow_groups(visit.queued, visit.page)

    def finished(self, outcome: Outcome) -> None:
        visit = outcome.visit
        if self.guard:
            passed = self.guard.judge(outcome)
            if passed and self._postponed:
                self._postponed.bring_back(passed)
        if self._grouped:
            self._grouped.returned(visit)
        if self._scoring.reads_outcomes:
            before = self.waiting_scores(visit)
            self._scoring.finished(outcome)
            self.follow_scores(before, visit.depth + 1)
        if self._group_scores:
            self._follow_groups(visit.queued, visit.page)
            self.queue_staged()  # which groups take turns must not depend on when peek is called
            self._group_scores.update_in_turn()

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

    def _follow_groups(self, links: list[Link], *pages: int) -> None:
        """Move *links* to their new groups. Score those again, and the groups of *pages*."""
        assert self._group_scores is not None
        self._group_scores.update([*pages, *(link.page for link in links)])
        for link in links:
            self.move(link.page)
