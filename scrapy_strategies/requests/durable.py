"""The requests of a saved or shared job."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from scrapy import Request, Spider

from scrapy_strategies.frontier.tickets import FOR_NEXT_RUN, OPEN, Tickets
from scrapy_strategies.graph.state import Names, State, view
from scrapy_strategies.requests.packed import PackedRequests
from scrapy_strategies.requests.pickled import RequestCodec
from scrapy_strategies.requests.store import Encoded
from scrapy_strategies.urls import without_credentials

logger = logging.getLogger(__name__)

_UNSAVED_STATS = {"disk": "scheduler/unserializable", "redis": "strategy/kept_local"}


class DurableRequests:
    """A ``RequestStore`` that collects its changes for commits, and reads requests back by *read*.

    A request that cannot be encoded stays in memory, and keeps its parent's ticket open. After a
    stop the parent is fetched again, and makes the request again.
    """

    def __init__(
        self,
        spider: Spider,
        codec: RequestCodec,
        state: State,
        medium: str,
        read: Callable[[int], bytes],
        closed: Sequence[int] = (),
    ) -> None:
        """The requests of the *closed* tickets are stored, and no longer needed."""
        self._stats = spider.crawler.stats
        self._codec = codec
        self._medium = medium
        self._read = read
        self._kinds = Names(state, "request_kinds")
        self._kind = state.columns("tickets").column("kind", "H")
        self._added: dict[int, bytes] = {}
        self._committing: dict[int, bytes] = {}
        self._removed = list(closed)
        self._in_memory = PackedRequests(spider)
        #: The parent of each request that is in memory only, or 0.
        self.unsaved: dict[int, int] = {}
        self._unsaved_children: Counter[int] = Counter()
        self._done_but_for_children: set[int] = set()
        #: The flags that a ticket will rest with, once its children are done.
        self._rests: dict[int, int] = {}
        #: Whether a request has come or gone since ``changes``.
        self.has_changes = False

    def check_callbacks(self, tickets: Tickets) -> None:
        """Raise StrategyError if the spider lacks something that a saved request names."""
        for kind in np.unique(view(self._kind)[tickets.having(OPEN)]).tolist():
            self._codec.resolve(self._kinds.names[kind])

    def encode(self, request: Request) -> Encoded | None:
        try:
            return Encoded(*self._codec.encode(request))
        except Exception as error:
            self._report_unsaved(request, error)
            return None

    def put(self, ticket: int, request: Request | Encoded, parent: int = 0) -> None:
        self.has_changes = True
        if isinstance(request, Encoded):
            self._kind[ticket] = self._kinds[request.kind]
            self._added[ticket] = request.data
            return
        self._in_memory.put(ticket, request)
        self.unsaved[ticket] = parent
        if parent:
            self._unsaved_children[parent] += 1

    def is_at_hand(self, ticket: int) -> bool:
        """Whether ``take`` can do without *read*."""
        return ticket in self._added or ticket in self._committing or ticket in self.unsaved

    def take(self, ticket: int) -> Request:
        if ticket in self.unsaved:
            return self._in_memory.take(ticket)
        data = self._added.get(ticket) or self._committing.get(ticket) or self._read(ticket)
        return self._codec.decode(self._kinds.names[self._kind[ticket]], data)

    def put_back(self, ticket: int, request: Request) -> None:
        if ticket in self.unsaved:
            self._in_memory.put(ticket, request)

    def skip(self, ticket: int) -> Sequence[tuple[int, int]]:
        if ticket not in self.unsaved:
            return ()
        self._in_memory.take(ticket)
        return self.remove(ticket)

    def remove(self, ticket: int, rest: int = 0) -> Sequence[tuple[int, int]]:
        self.has_changes = True
        if rest:
            self._rests[ticket] = self._rests.get(ticket, 0) | rest
        if ticket in self._unsaved_children:
            self._done_but_for_children.add(ticket)
            return ()
        done = []
        while ticket:
            rest = self._rests.pop(ticket, 0)
            done.append((ticket, rest))
            ticket = self._forget(ticket, rest)
        return done

    def medium(self, ticket: int) -> str:
        return "memory" if ticket in self.unsaved else self._medium

    def changes(self) -> tuple[dict[int, bytes], list[int]]:
        """Return the requests added and removed. Call ``committed`` before asking again."""
        self._committing, removed = self._added, self._removed
        self._added, self._removed, self.has_changes = {}, [], False
        return self._committing, removed

    def committed(self) -> None:
        self._committing = {}

    def _forget(self, ticket: int, rest: int) -> int:
        """Return the ticket's parent if that was only waiting for this one, or else 0."""
        if ticket not in self.unsaved:
            if not rest and self._added.pop(ticket, None) is None:
                self._removed.append(ticket)
            return 0
        parent = self.unsaved.pop(ticket)
        if parent and rest & FOR_NEXT_RUN:  # only its parent can make it again
            self._rests[parent] = rest
        if self._unsaved_children[parent] > 1:
            self._unsaved_children[parent] -= 1
            return 0
        del self._unsaved_children[parent]
        if parent not in self._done_but_for_children:
            return 0
        self._done_but_for_children.remove(parent)
        return parent

    def _report_unsaved(self, request: Request, error: Exception) -> None:
        stat = _UNSAVED_STATS[self._medium]
        if not self._stats.get_value(stat):
            logger.warning(
                "%s cannot be saved (%s). Such requests wait in this process's memory, and after "
                "a stop the pages that made them are fetched again. See the %s stat.",
                without_credentials(request.url),
                error,
                stat,
            )
        self._stats.inc_value(stat)
