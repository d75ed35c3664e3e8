"""Which of a shard's requests are downloaded, and when; the others get saved responses."""

import math
import random
from array import array

import numpy as np

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.tickets import COUNTED, TOO_DEEP
from scrapy_strategies.graph.records import Link
from scrapy_strategies.graph.state import assume_changed, view
from scrapy_strategies.lifecycle.shard import Placement
from scrapy_strategies.options import Options
from scrapy_strategies.rounds.clues import IS_HINTED, IS_RETRY, IS_SAMPLED, NEEDS_DOWNLOAD
from scrapy_strategies.rounds.forecast import Forecast
from scrapy_strategies.rounds.history import (
    GAVE,
    HAS_RESPONSE,
    IS_LIST,
    IS_OUTDATED,
    IS_REPEATED,
    IS_SPARED,
    LEADS_ON,
    WAS_REPEATED,
)
from scrapy_strategies.rounds.shard import ShardRound
from scrapy_strategies.rounds.tally import Tally

# A ticket's step. Lists and new pages have the first two. Any other is DEFERRED until none of
# those is left, and then becomes a REVISIT or SAVED.
DOWNLOAD, SAVED_LIST, DEFERRED, REVISIT, SAVED = range(5)

# Revisits go after all that the spider may give a priority to, in the order of their scores.
_REVISIT_PRIORITY = -1e9
_TICKETS_AT_ONCE = 256
# The last revisits wait for the saved responses, whose links may have a better use for the budget.
_KEPT_BACK_SHARE = 0.5
_BARS_ANSWER = IS_OUTDATED | IS_REPEATED | WAS_REPEATED


class Sorter:
    """The ``Sorter`` of a shard. Tickets that it takes wait in the frontier as paused ones."""

    def __init__(
        self, frontier: Frontier, shard: ShardRound, options: Options, share: float
    ) -> None:
        """*share* is this shard's part of the job's known pages, and so of its budget."""
        self.round = shard
        self._frontier = frontier
        self._history = shard.history
        self._options = options
        self._share = share
        self._forecast = Forecast(shard.history, shard.number)
        self._saves_requests = bool(options.budget) or options.revisit < 1
        self._values = frontier.state.values.setdefault("sorter", {"quiet": 0.0, "spared": 0})
        self.step = frontier.tickets.columns.column("step", "B")
        self._deferred = array("I")
        # These two are taken from the end.
        self._revisits, self._saved = array("I"), array("I")
        #: How many tickets past SAVED_LIST are waiting or in progress; and those that are REVISITs.
        self._later = self._revisits_left = 0
        #: How many tickets need a download that the budget does not allow.
        self._set_aside = 0
        self._kept_back = 0
        self._load()

    def plan(self, since: int) -> None:
        """A round begins. *since* is the last round that ran to its end."""
        if self._options.budget and len(self._history):
            budget = self._options.budget * self._share
            self._values["spared"] = self._forecast.spare_lists(budget, since)

    def tally(self) -> Tally:
        """Return the round's tally, with how many tickets can still be answered."""
        tally = self.round.tally
        now = {"active": self._active, "first": self.first_left, "set_aside": self._set_aside}
        now["left_out"] = self._frontier.left_out + self._frontier.going_last
        now["known"] = len(self._history)
        # A copy, since another thread may send it.
        return tally | {"counts": tally["counts"] | now, "oldest_saved": {**tally["oldest_saved"]}}

    @property
    def first_left(self) -> int:
        """How many lists and new pages are waiting or in progress."""
        return max(self._active - self._later, 0)

    @property
    def _active(self) -> int:
        frontier = self._frontier
        return frontier.waiting + frontier.in_progress - frontier.going_last - self._set_aside

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def takes(self, ticket: int, link: Link, how: Placement) -> bool:
        row = self.round.asked(ticket, link, is_certain=not how.flags & TOO_DEEP)
        if how.is_held or not (self._saves_requests and self._can_be_saved(ticket, row)):
            return False
        flags = self._history.flags[row]
        if not flags & (IS_LIST | LEADS_ON):
            self._place(ticket, DEFERRED)
            return True
        if not (flags & IS_SPARED and self._options.budget):
            return False
        moved = self.round.moved[ticket]
        if moved and self._values["spared"] and self._forecast.has_likely_changed(row, moved):
            self._values["spared"] -= 1
            return False
        self._place(ticket, SAVED_LIST)
        return True

    def takes_instead(self, ticket: int) -> bool:
        row = self.round.row(self._frontier.tickets.page[ticket])
        if not self._can_be_saved(ticket, row, is_last_resort=True):
            return False
        was_revisit = self.step[ticket] == REVISIT
        self._later -= was_revisit
        self._revisits_left -= was_revisit
        self._place(ticket, SAVED if was_revisit else SAVED_LIST)
        return True

    def release(self, budget_left: float) -> None:
        """No list or new page is left. Decide about the deferred tickets."""
        tickets, self._deferred = np.array(self._deferred), array("I")
        rows = view(self._history.row_of_page)[view(self._frontier.tickets.page)[tickets]] - 1
        scores, is_hinted = self._forecast.rank(rows, view(self.round.moved)[tickets])
        hinted = int(is_hinted.sum())
        self._values["quiet"] += self._options.revisit * (len(tickets) - hinted)
        room = budget_left * self._share - self._revisits_left - hinted
        quiet = math.ceil(max(min(self._values["quiet"] - 1e-6, room), 0))
        self._values["quiet"] -= quiet

        order = np.lexsort((-scores, ~is_hinted))
        chosen, others = order[: hinted + quiet], np.sort(order[hinted + quiet :])
        priority = self._frontier.tickets.priority
        columns = [self.step, self.round.bits, priority]
        steps, bits, priorities = (np.frombuffer(each, each.typecode) for each in columns)
        steps[tickets[chosen]], steps[tickets[others]] = REVISIT, SAVED
        bits[tickets[is_hinted]] |= IS_HINTED
        priorities[tickets[chosen]] = _REVISIT_PRIORITY + scores[chosen]
        assume_changed(columns, tickets.tolist())
        self._revisits.extend(tickets[chosen][::-1].tolist())
        self._saved.extend(tickets[others][::-1].tolist())
        self._revisits_left += len(chosen)
        if self._options.budget:
            self._kept_back = max(self._kept_back, math.ceil(quiet * _KEPT_BACK_SHARE))

    def queue_revisits(self) -> bool:
        """Queue some, so that no step of the event loop is long. Return whether more are left."""
        has_saved_left = self._later > self._revisits_left
        due = len(self._revisits) - self._kept_back * has_saved_left
        for _ in range(min(due, _TICKETS_AT_ONCE)):
            self._frontier.unpause(self._revisits.pop())
        return due > _TICKETS_AT_ONCE

    def do_without_downloads(self) -> bool:
        """The budget is spent. Empty some of the queue, and return whether more may be left."""
        frontier = self._frontier
        taken = len(self._deferred) + len(self._revisits) + len(self._saved) + frontier.in_progress
        if self._active <= taken:
            return False
        tickets = frontier.queued()
        for ticket in tickets[: 4 * _TICKETS_AT_ONCE].tolist():
            frontier.pause(ticket)
            if not self.takes_instead(ticket):
                self.ended(ticket)
                self._set_aside += 1
        return len(tickets) > 0

    def peek_saved(self) -> int:
        return self._saved[-1] if self._saved else 0

    def take(self, ticket: int) -> None:
        """A ticket is about to be handed out."""
        if ticket == self.peek_saved():
            self._saved.pop()
            self._frontier.tickets.flags[ticket] |= COUNTED  # it is free in its site's budget too

    def is_saved(self, ticket: int) -> bool:
        return self.step[ticket] in (SAVED, SAVED_LIST)

    def ended(self, ticket: int) -> None:
        step, self.step[ticket] = self.step[ticket], DOWNLOAD
        self._later -= step >= DEFERRED
        self._revisits_left -= step == REVISIT

    def sample(self, count: int, least: float) -> bool:
        """Have random pages go next that gave something last time, if at *least* so many wait."""
        frontier = self._frontier
        tickets = frontier.queued()
        tickets = tickets[view(self.round.bits)[tickets] & GAVE > 0]
        if len(tickets) <= least * self._share:  # they would be no fair sample
            return False
        count = min(math.ceil(count * self._share), len(tickets))
        for ticket in random.sample(tickets.tolist(), count):
            self.round.bits[ticket] |= IS_SAMPLED
            frontier.hasten(ticket)
        return True

    def _can_be_saved(self, ticket: int, row: int, *, is_last_resort: bool = False) -> bool:
        """A retry is answered only as a last resort, since its saved response may be the cause."""
        bars = NEEDS_DOWNLOAD if is_last_resort else NEEDS_DOWNLOAD | IS_RETRY
        has_answer = self._history.flags[row] & (HAS_RESPONSE | _BARS_ANSWER) == HAS_RESPONSE
        return bool(has_answer and not self.round.bits[ticket] & bars)

    def _place(self, ticket: int, step: int) -> None:
        self.step[ticket] = step
        self._later += step >= DEFERRED
        (self._deferred if step == DEFERRED else self._saved).append(ticket)

    def _load(self) -> None:
        """Take the tickets of a resumed job out of the queue again."""
        tickets = self._frontier.queued()
        for ticket in tickets[view(self.step)[tickets] != DOWNLOAD][::-1].tolist():
            step = self.step[ticket]
            if step == REVISIT:
                self._later += 1
                self._revisits_left += 1
            elif self._saves_requests:
                self._frontier.pause(ticket)
                self._place(ticket, step)
            else:
                self.step[ticket] = DOWNLOAD
