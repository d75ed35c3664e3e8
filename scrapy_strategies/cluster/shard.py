"""A shard while a worker holds it."""

from scrapy_strategies.checkpoint.shard import SavedShard
from scrapy_strategies.checkpoint.store import Batch
from scrapy_strategies.cluster.inbox import Inbox
from scrapy_strategies.cluster.joining import Joined
from scrapy_strategies.cluster.overview import Figures
from scrapy_strategies.cluster.router import Outbox
from scrapy_strategies.cluster.store import RedisStore, ShardCommit
from scrapy_strategies.frontier.tickets import OPEN
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.requests.plain import PlainCodec

#: A larger request is not kept in memory, and is read from Redis when its turn comes.
CACHED_BYTES = 8192


class HeldShard:
    """A ``Shard`` with its inbox, its outbox and a copy of its requests.

    Without a *store* it is the worker's private shard. That one takes the start requests, and
    every page is foreign to it.
    """

    def __init__(
        self,
        plan: Plan,
        codec: PlainCodec,
        name: str,
        joined: Joined,
        run: int,
        store: RedisStore | None,
        known_pages: int = 0,
    ) -> None:
        self.name = name
        self.store = store
        self.is_private = store is None
        self.serial = store.serial if store else 0
        self.cache: dict[int, bytes] = {}
        self.saved = saved = SavedShard(
            plan,
            store,
            codec,
            "redis",
            self.cache.__getitem__,
            lambda _: joined.rounds,
            run,
            known_pages,
        )
        self.frontier = frontier = saved.frontier
        if store:
            waiting = frontier.tickets.having(OPEN).tolist()
            self.cache.update(store.small_requests(waiting, CACHED_BYTES))
        self.run = run
        self._round = joined.rounds.number
        self.outbox = Outbox(name, saved, plan.options, joined.restarts)
        self.shard = Shard(
            frontier, saved.requests, plan.backlog, saved.starts, self.outbox, saved.sorter
        )
        self.inbox = Inbox(self.shard, self.outbox, plan.crawler.stats)
        #: It is being given up, and hands nothing out.
        self.is_draining = False
        self.collected_at = 0.0
        #: The downloads since the last commit. The private shard counts all of the worker's.
        self.downloads = 0
        self._reported_entry = self.inbox.read_up_to
        self._reported_starts = frontier.waiting_starts
        self._reported_counts: object = None

    @property
    def unreported_starts(self) -> int:
        """The change in the job's waiting start requests that Redis has yet to hear of."""
        local = 0 if self.is_private else self.frontier.waiting_starts - self._reported_starts
        return self.outbox.starts_sent - self.inbox.starts_received + local

    def can_take(self, ticket: int) -> bool:
        return ticket in self.cache or self.saved.requests.is_at_hand(ticket)

    def collect(self, notes: dict[str, bytes]) -> ShardCommit | None:
        """Return what has changed, if anything."""
        frontier = self.frontier
        frontier.state.values["run"] = self.run
        messages = self.outbox.take_entries()
        batch = self.saved.batch()
        if self.is_private:  # nobody takes it over, so that its state is not worth storing
            batch = Batch(rows=batch.rows)
        batch.notes = notes
        starts = self.unreported_starts
        tally = self.saved.sorter.tally() if self.saved.sorter else None
        counts = frontier.unfinished, frontier.going_last, self.run, tally
        has_read = self.inbox.read_up_to != self._reported_entry
        has_counted = starts or self.downloads or counts != self._reported_counts
        if not (batch or messages or has_read or has_counted):
            return None
        for key, data in batch.added.items():
            if len(data) <= CACHED_BYTES:
                self.cache[key] = data
            else:
                self.cache.pop(key, None)
        for ticket in batch.removed:
            self.cache.pop(ticket, None)
        self.serial += 1
        figures = self._figures()._replace(tally=tally)
        commit = ShardCommit(self.name, self.serial, batch, messages, "", starts, figures)
        commit.round = self._round
        commit.downloads, self.downloads = self.downloads, 0
        if has_read:
            time, _, sequence = self.inbox.read_up_to.partition("-")
            commit.read_up_to = f"{time}-{int(sequence) + 1}"
        self._reported_entry, self._reported_counts = self.inbox.read_up_to, counts
        self._reported_starts = frontier.waiting_starts
        self.outbox.starts_sent = self.inbox.starts_received = 0
        return commit

    def _figures(self) -> Figures:
        frontier = self.frontier
        received, passed_on = frontier.seeded_sums()
        return Figures(
            0 if self.is_private else frontier.unfinished,
            received + frontier.state.values.get("in_transit", 0),
            passed_on,
            frontier.is_complete(),
            frontier.going_last,
            frontier.for_next_run + frontier.left_out,
            self.run,
            self._round,
        )
