"""Loading a shard's parts from a store, and collecting their changes for it."""

from collections.abc import Callable, Iterator

from scrapy_strategies.checkpoint.journal import Journal
from scrapy_strategies.checkpoint.migration import migrate
from scrapy_strategies.checkpoint.store import Batch, Store
from scrapy_strategies.frontier.scoring import logs_needed
from scrapy_strategies.frontier.tickets import OPEN, UNSAVED
from scrapy_strategies.graph.graph import LINK_LOGS
from scrapy_strategies.graph.state import view
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.start_ledger import StartLedger
from scrapy_strategies.requests.durable import DurableRequests
from scrapy_strategies.requests.pickled import RequestCodec
from scrapy_strategies.rounds.history import saved_labels
from scrapy_strategies.rounds.shard import ShardRound, begin_round
from scrapy_strategies.rounds.sorter import Sorter
from scrapy_strategies.rounds.summary import Rounds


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
        rounds_after: Callable[[list[str]], Rounds],
        run: int | None = None,
        known_pages: int = 0,
    ) -> None:
        """*rounds_after* gives the job's rounds from the labels that the shard has had.

        A shared job gives the number of its *run*, and how many pages all its shards remember.
        """
        self._journal = Journal(store)
        state = self._journal.state
        is_open = view(state.columns("tickets").column("flags", "B")) & (OPEN | UNSAVED) == OPEN
        #: The number and the sum of the tickets whose requests the store should have.
        self.stored_tickets = int(is_open.sum()), int(is_open.nonzero()[0].sum())
        closed, labels = migrate(state), saved_labels(state)
        self.rounds = rounds = rounds_after(labels)
        self.begins_round = self._replaces_all = rounds.number > len(labels)
        forgotten = {}
        if self.begins_round:
            self._journal.load_logs(LINK_LOGS)
            self._journal, closed = Journal(), []
            forgotten = begin_round(state, self._journal.state, rounds)
            state = self._journal.state
        self._journal.load_logs(logs_needed(state, plan.strategy, plan.options))
        state.values.pop("held", None)  # those were another process's holds
        self.frontier = plan.frontier(state, run is None or state.values.get("run", 0) < run)
        # A change of order needed all logs, but only for its replay.
        state.kept = logs_needed(state, plan.strategy, plan.options)
        self.starts = StartLedger(state, self.frontier.lost_starts)
        self.requests = DurableRequests(plan.spider, codec, state, medium, read, closed)
        self.requests.check_callbacks(self.frontier.tickets)
        self.sorter = None
        if rounds.number:
            is_kept = store is not None or run is None
            shard = ShardRound(self.frontier.graph, rounds.number, is_kept)
            shard.rows.update(forgotten)
            share = min(len(shard.history) / known_pages, 1.0) if known_pages else 1.0
            self.sorter = Sorter(self.frontier, shard, plan.options, share)
            if self.begins_round:
                self.sorter.plan(since=rounds.last_ended.number)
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
        batch.rows = self.sorter.round.take_rows() if self.sorter else {}
        batch.begins_round, self._replaces_all = self._replaces_all, False
        return batch

    def committed(self) -> None:
        self._is_committing = False
        self.requests.committed()
