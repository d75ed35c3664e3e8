"""Loading a shard's parts from a store, and collecting their changes for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from scrapy_strategies.checkpoint.journal import Journal
from scrapy_strategies.checkpoint.store import Batch, Store
from scrapy_strategies.frontier.history import saved_labels, with_label
from scrapy_strategies.frontier.scoring import logs_needed
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.start_ledger import StartLedger
from scrapy_strategies.requests.durable import DurableRequests
from scrapy_strategies.requests.pickled import RequestCodec


class SavedShard:
    """The frontier, requests and start ledger of a ``Shard`` that is saved. Without a *store*
    they are new. *read* returns a stored request.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store | None,
        codec: RequestCodec,
        medium: str,
        read: Callable[[int], bytes],
        labels: list[str] | None = None,
        run: int | None = None,
    ) -> None:
        """A shared job gives its own *labels* of rounds, and the number of its *run*."""
        self._journal = Journal(store)
        state = self._journal.state
        self._journal.load_logs(logs_needed(state, plan.strategy, plan.options))
        state.values.pop("held", None)  # those were another process's holds
        if labels is None:
            labels = with_label(saved_labels(state), plan.options.round)
        is_new_run = run is None or state.values.get("run", 0) < run
        self.frontier = plan.frontier(state, labels, is_new_run)
        if self.frontier.begins_round:
            self._journal.compact()
        # A change of order needed all logs, but only for its replay.
        state.kept = logs_needed(state, plan.strategy, plan.options)
        self.starts = StartLedger(state, self.frontier.lost_starts)
        self.requests = DurableRequests(plan.spider, codec, state, medium, read)
        self.requests.check_callbacks(self.frontier.tickets)
        self._is_committing = False

    @property
    def has_changes(self) -> bool:
        """Whether a request has come or gone that the store does not know of yet."""
        return self.requests.has_changes or self._is_committing

    def copy_large_changes(self) -> Iterator[None]:
        return self._journal.copy_large_changes()

    def batch(self) -> Batch:
        """Return what has changed. Call ``committed`` before asking again."""
        self._is_committing = self.requests.has_changes
        batch = self._journal.changes()
        batch.added, batch.removed = self.requests.changes()
        return batch

    def committed(self) -> None:
        self._is_committing = False
        self.requests.committed()
