"""Keeping the scores of groups about up to date, at a fixed cost for each request."""

from __future__ import annotations

from collections.abc import Iterable

from scrapy_strategies.frontier.group_queue import GroupQueue
from scrapy_strategies.frontier.tickets import Tickets
from scrapy_strategies.graph.state import State
from scrapy_strategies.strategies.base import PREFIX
from scrapy_strategies.strategies.grouped import GroupedStrategy

CHECKS_BEFORE_DISPATCH = 8
UPDATED_IN_TURN = 4
SAVED_SCORES = PREFIX + "group_scores"


class GroupScores:
    """One outcome may change the score of every group, so the queue goes by remembered scores.

    A group is scored again when it gets pages, hands one out or has an outcome, and when it is
    about to go next. A few more take their turn after each outcome. The remembered scores are
    saved, since a resumed job must be out of date in the same way as an unbroken one.
    """

    def __init__(self, state: State, tickets: Tickets, strategy: GroupedStrategy) -> None:
        self._strategy = strategy
        self._rows = state.columns(SAVED_SCORES)
        self._scores = self._rows.column("score", "f")
        self._memory = strategy.memory
        self._checked = -1
        self.queue = GroupQueue(tickets, strategy.groups, self._scores.__getitem__)
        if not self._rows.size:
            self._update(0)
            self.update(range(len(strategy.graph)))  # another order has begun this job

    def update(self, pages: Iterable[int]) -> None:
        """Score the groups of *pages* again."""
        self._memory["checks_left"], self._checked = CHECKS_BEFORE_DISPATCH, -1
        for group in {self._strategy.groups[page] for page in pages}:
            self._update(group)

    def update_in_turn(self) -> None:
        for group in self.queue.groups_after(self._memory.get("in_turn", 0), UPDATED_IN_TURN):
            self._memory["in_turn"] = group
            self._update(group)

    def was_out_of_date(self, page: int) -> bool:
        """Check the group of the page that is about to go next."""
        group = self._strategy.groups[page]
        if group == self._checked or not self._memory["checks_left"]:
            return False
        self._checked = group
        has_changed = self._update(group)
        self._memory["checks_left"] -= has_changed
        return has_changed

    def _update(self, group: int) -> bool:
        if group >= self._rows.size:
            self._rows.resize(group + 1)
        score = self._strategy.group_score(group)
        if score == self._scores[group]:
            return False
        self._scores[group] = score
        self.queue.rescored(group)
        return True
