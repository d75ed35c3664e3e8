"""A shard whose changes are collected into batches for a store."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable

import numpy as np
from scrapy import Request

from scrapy_strategies.checkpoint.journal import Journal
from scrapy_strategies.checkpoint.start_ledger import StartLedger, start_key
from scrapy_strategies.checkpoint.store import Batch, Store
from scrapy_strategies.frontier.scoring import logs_needed
from scrapy_strategies.frontier.tickets import EXPANDED, OPEN, START, UNSAVED
from scrapy_strategies.graph.graph import Visit
from scrapy_strategies.graph.state import Names, view
from scrapy_strategies.lifecycle.job import Plan
from scrapy_strategies.lifecycle.shard import Placement, Shard
from scrapy_strategies.requests.pickled import RequestCodec
from scrapy_strategies.urls import without_credentials

logger = logging.getLogger(__name__)


class StoredShard(Shard):
    """A request that cannot be saved stays in memory, and keeps the ticket of the page that made
    it open. After a stop that page is fetched again, and makes the request again.
    """

    saved_medium = "disk"
    unsaved_stat = "scheduler/unserializable"

    def __init__(
        self, plan: Plan, codec: RequestCodec, store: Store | None, read: Callable[[int], bytes]
    ) -> None:
        self._journal = Journal(store)
        state = self._journal.state
        self._journal.load_logs(logs_needed(state, plan.strategy, plan.options))
        super().__init__(plan.frontier(state), plan.spider)
        state.kept = logs_needed(state, plan.strategy, plan.options)  # a replay needed more
        self._plan = plan
        self._codec = codec
        self._read = read
        self._tickets = self.frontier.tickets
        self._starts = StartLedger(state)
        lost = self.frontier.lost
        self._starts.forget([self._tickets.page[t] for t in lost if self._tickets.flags[t] & START])
        for ticket in lost:
            self._tickets.close(ticket)
        self._kinds = Names(state, "request_kinds")
        self._kind = self._tickets.table.column("kind", "H", fixed=True)
        self._added: dict[int, bytes] = {}
        self._committing: dict[int, bytes] = {}
        self._removed: list[int] = []
        self._parents: dict[int, int] = {}
        self._unsaved_children: Counter[int] = Counter()
        self._done_but_for_children: set[int] = set()
        #: Tickets that still have to be fetched, by this process or a later one.
        self.unfinished = self.frontier.waiting
        self.unsaved = 0

    def check_callbacks(self) -> None:
        for kind in np.unique(view(self._kind)[self._tickets.having(OPEN)]).tolist():
            self._codec.resolve(self._kinds.names[kind])

    def had_start(self, page: int, request: Request) -> bool:
        key = start_key(self.index.key(page), request)
        occurrence, is_poll = self._starts.offer(key, page)
        return not (self._starts.accept(key, page, occurrence) or is_poll)

    def queue(self, page: int, request: Request, source: Visit | None, how: Placement) -> int:
        try:
            saved = self._codec.encode(request)
        except Exception as error:
            self._report_unsaved(request, error)
            return self.queue_unsaved(page, request, source, how)
        return self.queue_saved(page, request, saved, source, how)

    def queue_saved(
        self,
        page: int,
        request: Request,
        saved: tuple[str, bytes],
        source: Visit | None,
        how: Placement,
    ) -> int:
        return self.add_saved(page, saved, source, how)

    def add_saved(
        self, page: int, saved: tuple[str, bytes], source: Visit | None, how: Placement
    ) -> int:
        kind, data = saved
        ticket = self.add_ticket(page, source, how)
        self._kind[ticket] = self._kinds[kind]
        self._added[ticket] = data
        self.unfinished += 1
        return ticket

    def queue_unsaved(
        self, page: int, request: Request, source: Visit | None, how: Placement
    ) -> int:
        ticket = super().queue(page, request, source, how._replace(flags=how.flags | UNSAVED))
        self.unfinished += 1
        self.unsaved += 1
        if source is not None:
            self._parents[ticket] = source.ticket
            self._unsaved_children[source.ticket] += 1
        return ticket

    def medium(self, ticket: int) -> str:
        return "memory" if self._tickets.flags[ticket] & UNSAVED else self.saved_medium

    def shelve(self, ticket: int) -> None:
        if self._tickets.flags[ticket] & UNSAVED:
            super().shelve(ticket)
            self.close(ticket)
        else:
            self.unfinished -= 1

    def take(self, ticket: int) -> Request | None:
        if self._tickets.flags[ticket] & UNSAVED:
            return super().take(ticket)
        try:
            data = self._added.get(ticket) or self._committing.get(ticket) or self._read(ticket)
            return self._codec.decode(self._kinds.names[self._kind[ticket]], data)
        except Exception as error:
            logger.error("A saved request cannot be read, and stays saved: %s", error)
            self._plan.crawler.stats.inc_value("strategy/unreadable")
            self.shelve(ticket)
            return None

    def put_back(self, visit: Visit, request: Request) -> None:
        if self._tickets.flags[visit.ticket] & UNSAVED:
            super().put_back(visit, request)
        else:
            self.frontier.put_back(visit)

    def add_links(self, visit: Visit) -> None:
        super().add_links(visit)
        self._tickets.mark(visit.ticket, EXPANDED)

    def close(self, ticket: int) -> None:
        if ticket in self._unsaved_children:
            self._done_but_for_children.add(ticket)
            return
        while True:
            self._retire(ticket)
            if not (ticket := self._parents.pop(ticket, 0)):
                return
            self._unsaved_children[ticket] -= 1
            if self._unsaved_children[ticket]:
                return
            del self._unsaved_children[ticket]
            if ticket not in self._done_but_for_children:
                return
            self._done_but_for_children.remove(ticket)

    def batch(self) -> Batch:
        """Return what has changed. Call ``committed`` before asking again."""
        batch = self._journal.changes()
        batch.added = self._committing = self._added
        batch.removed = self._removed
        self._added, self._removed = {}, []
        return batch

    def committed(self) -> None:
        self._committing = {}

    def _retire(self, ticket: int) -> None:
        if self._tickets.flags[ticket] & UNSAVED:
            self.unsaved -= 1
        elif self._added.pop(ticket, None) is None:
            self._removed.append(ticket)
        self.unfinished -= 1
        self._tickets.close(ticket)

    def _report_unsaved(self, request: Request, error: Exception) -> None:
        stats = self._plan.crawler.stats
        if not stats.get_value(self.unsaved_stat):
            logger.warning(
                "%s cannot be saved (%s). Such requests wait in this process's memory, and after "
                "a stop the pages that made them are fetched again. See the %s stat.",
                without_credentials(request.url),
                error,
                self.unsaved_stat,
            )
        stats.inc_value(self.unsaved_stat)
