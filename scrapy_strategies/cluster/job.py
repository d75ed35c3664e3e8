"""The shards that a worker holds, as the lifecycle sees them."""

import logging
from collections.abc import Callable
from time import monotonic

import redis
from scrapy.utils.defer import deferred_from_coro

from scrapy_strategies.checkpoint.snapshot import read_states
from scrapy_strategies.cluster.allowance import Allowance
from scrapy_strategies.cluster.frontiers import HeldFrontiers
from scrapy_strategies.cluster.joining import Joined
from scrapy_strategies.cluster.overview import Overview
from scrapy_strategies.cluster.server import may_pass
from scrapy_strategies.cluster.shard import HeldShard
from scrapy_strategies.cluster.store import RedisStore, snapshots
from scrapy_strategies.compat.downloader import downloads_of
from scrapy_strategies.compat.engine import wake
from scrapy_strategies.compat.loop import Threads, sleep
from scrapy_strategies.graph.state import State
from scrapy_strategies.lifecycle.job import Frontiers
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.requests.plain import PlainCodec
from scrapy_strategies.strategies.flow import fetched_share

logger = logging.getLogger(__name__)


class SharedJob:
    """The ``Job`` of a worker. It loads the shards that ``Worker`` has won, and drops the lost."""

    def __init__(self, plan: Plan, joined: Joined, worker: str) -> None:
        self._plan = plan
        self._server = joined.server
        self._worker = worker
        self._joined = joined
        self.is_saved = True
        self.is_resumed = self.is_logging_in = joined.is_resumed
        self._codec = PlainCodec(plan.spider)
        self._threads = Threads(2)
        self.private = HeldShard(plan, self._codec, worker, joined, 0, None)
        self.held = {worker: self.private}
        self.home = self.private.shard
        self._list_shards()
        self.overview = Overview()
        #: Nothing is handed out after this time, since other workers may then take the shards.
        self.leased_until = 0.0
        #: The last heartbeat found no work anywhere.
        self.is_done = False
        #: What the commit that is being written counts.
        self.unsent_starts = self.unsent_downloads = 0
        self.stored_downloads = 0
        budget, concurrency = (
            plan.options.budget,
            plan.crawler.settings.getint("CONCURRENT_REQUESTS"),
        )
        self.allowance = Allowance(budget, concurrency) if budget else None
        self.starts_again_with_cookies = joined.starts_again_with_cookies
        self.after_login: Callable[[], None] | None = None
        self._is_loading = self._is_reading = False

    def peek(self, best_of: Callable[[Shard], int]) -> tuple[Shard, int]:
        best, best_ticket, best_standing = self.private, 0, None
        if monotonic() >= self.leased_until or self.overview.is_logging_in():
            return self.home, 0
        for each in self.held.values():
            frontier = each.frontier
            if (frontier.waiting or frontier.peek_again) and not each.is_draining:
                ticket = best_of(each.shard)
                if ticket and (best_standing is None or frontier.standing(ticket) < best_standing):
                    best, best_ticket, best_standing = each, ticket, frontier.standing(ticket)
        if best_ticket and not best.can_take(best_ticket):
            if not self._is_reading:
                self._is_reading = True
                deferred_from_coro(self._read_request(best, best_ticket))
            return best.shard, 0
        return best.shard, best_ticket

    def urgent_shard(self) -> Shard | None:
        return next((each for each in self.shards if each.urgent), None)

    def has_pending_requests(self) -> bool:
        return not self.is_done or self._has_local_work()

    def waiting_starts(self) -> int:
        stored = self.overview.count("starts") if self.overview.has_work() else 0
        unsent = self.unsent_starts + self.private.unreported_starts
        return max(stored + unsent, 0) + self.private.frontier.waiting_starts

    def works_elsewhere(self) -> bool:
        has_messages = any(each.outbox.has_messages for each in self.held.values())
        return has_messages or self.unsent_starts > 0 or self.overview.has_work()

    def downloads(self) -> int:
        return self.stored_downloads + self.unsent_downloads + self.private.downloads

    def count_downloads(self, count: int) -> None:
        self.private.downloads += count

    def may_download(self, budget: int) -> bool:
        return self.allowance is None or self.private.downloads < self.allowance.allowed

    def coverage(self) -> float | None:
        if not self.overview.about or self.home.frontier.seeded is None:
            return None
        if self.overview.is_starting():
            return 0.0
        figures = self.overview.figures.values()
        passed_on = sum(each.passed_on for each in figures)
        is_complete = all(each.is_complete for each in figures)
        if passed_on and is_complete and not self.has_pending_requests():
            return 1.0
        # Each start request may bring rank that its shard has not counted yet.
        received = sum(each.received for each in figures) + self.waiting_starts()
        return fetched_share(received, passed_on)

    def states(self) -> list[State]:
        with self._server.reachable():
            return read_states(snapshots(self._server))

    def load_won_shards(self) -> None:
        if not self._is_loading and self._shard_to_load() is not None:
            self._is_loading = True
            deferred_from_coro(self._load_shards())

    def drop(self, name: str) -> None:
        if not self.held[name].is_private:
            del self.held[name]
            # Until the next heartbeat the overview is out of date, and would have the shard loaded
            # again before its last commit is stored.
            self.overview.owners.pop(name, None)
            self._list_shards()

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _list_shards(self) -> None:
        self.shards = [each.shard for each in self.held.values()]
        self.frontiers: Frontiers = HeldFrontiers(each.frontier for each in self.shards)

    def _has_local_work(self) -> bool:
        held = self.held.values()
        return any(each.frontier.unfinished or each.outbox.has_messages for each in held)

    def _shard_to_load(self) -> str | None:
        owners = {} if self._plan.ending.is_closing else self.overview.owners
        won = (name for name, owner in owners.items() if owner == self._worker)
        return next((name for name in won if name not in self.held), None)

    def _load(self, name: str) -> HeldShard:
        store = RedisStore(self._server, name)
        run, known = self.overview.count("runs"), self.overview.known_pages()
        return HeldShard(self._plan, self._codec, name, self._joined, run, store, known)

    async def _load_shards(self) -> None:
        while (name := self._shard_to_load()) is not None:
            try:
                held = await self._threads.run(self._load, name)
            except Exception as error:
                # Without a lease, another worker may have been writing to the shard.
                if may_pass(error) or monotonic() > self.leased_until:
                    break  # the next heartbeat tries again
                logger.error("This worker stops, as it cannot load shard %s: %s", name, error)
                self._plan.ending.fail("shard_unreadable")
                return
            if self.overview.owners.get(name) != self._worker:  # it was lost meanwhile
                continue
            for slot, delay in held.frontier.state.values.pop("delays", {}).items():
                downloads_of(self._plan.crawler).begin_with_delay(slot, float(delay))
            self.held[name] = held
            self._list_shards()
            wake(self._plan.crawler)
        self._is_loading = False

    async def _read_request(self, held: HeldShard, ticket: int) -> None:
        """Fetch a request that is too large to be kept in memory."""
        assert held.store is not None
        try:
            held.cache[ticket] = await self._threads.run(held.store.request, ticket)
        except (KeyError, redis.RedisError) as error:
            if may_pass(error):
                await sleep(0.25)
            else:
                held.cache[ticket] = b""  # it is then reported as unreadable
        self._is_reading = False
        wake(self._plan.crawler)
