"""One worker's part in a shared crawl."""

from __future__ import annotations

import logging
import secrets
import socket
from dataclasses import replace
from time import monotonic

import redis
from scrapy import signals
from scrapy.core.engine import EngineState
from scrapy.dupefilters import BaseDupeFilter
from scrapy.utils.asyncio import run_in_thread, sleep
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred

from scrapy_strategies import _engine
from scrapy_strategies.checkpoint.feeds import Feeds
from scrapy_strategies.checkpoint.snapshot import read_state
from scrapy_strategies.cluster.balance import balance
from scrapy_strategies.cluster.circulation import Circulation
from scrapy_strategies.cluster.joining import join
from scrapy_strategies.cluster.server import Overview, Parcel, RedisStore, is_permanent
from scrapy_strategies.cluster.shard import SharedShard, claimant_number
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.frontier.queue import Gate
from scrapy_strategies.graph.state import State
from scrapy_strategies.lifecycle.job import Job, Plan
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import StartReader
from scrapy_strategies.requests.plain import PlainCodec
from scrapy_strategies.strategies.flow import fetched_share

logger = logging.getLogger(__name__)

ROUND_SECONDS = 0.05
COMMIT_SECONDS = 0.25
# An imbalance must last this long before a shard moves, since shards run dry all the time.
IMBALANCE_SECONDS = 0.3
# After an outage every lease may have run out. Others get this long to renew theirs.
RECOVERY_SECONDS = 2.0
LEAVING_SECONDS = 30.0
Mail = dict[str, list[tuple[str, bytes]]]


class SharedJob(Job):
    keeping = "in Redis, except those that are not plain data"

    def __init__(self, plan: Plan) -> None:
        self._server, shards = join(plan)
        self._me = "w" + secrets.token_hex(8)
        # Exports are read back from Redis, so that no shard has to keep its logs for them.
        options = replace(plan.options, shards=shards, graph_export=None, page_export=None)
        plan = replace(plan, options=options)
        with self._server.reachable():
            self._feeds = Feeds(plan.crawler, self._server.notes(), socket.gethostname())
        self._feeds.check(resumed=False)
        self._codec = PlainCodec(plan.spider)
        self._private = SharedShard(plan, self._codec, self._me, None)
        super().__init__(plan, self._private)
        self._held: dict[str, SharedShard] = {self._me: self._private}
        target = options.stop_at_coverage
        self._circulation = Circulation(target) if target else None
        self._is_loading = self._has_waited = False
        self._overview: Overview | None = None
        self._unsent_starts = 0
        self._leased_until = self._may_take_at = self._balanced_at = 0.0
        self._is_done = self._away = False
        self._leave_by: float | None = None
        self._rounds: Deferred[None] | None = None

    def begin(self, dupefilter: BaseDupeFilter | None) -> None:
        try:
            self._feeds.begin()
            self._private.notes |= self._feeds.flush()
        except OSError as error:
            raise StrategyError(f"A feed cannot be written: {error}.") from None
        if parcel := self._private.parcel():
            with self._server.reachable():
                self._server.commit(self._me, [parcel])
            self._private.committed()

    def open(self, starts: StartReader) -> None:
        self._starts = starts
        self._rounds = deferred_from_coro(self._run())

    async def close(self, reason: str) -> None:
        self._leave_by = monotonic() + LEAVING_SECONDS
        if self._rounds is not None:
            await maybe_deferred_to_future(self._rounds)
        self._feeds.close()
        self.plan.crawler.signals.connect(self._feeds.unlock, signals.engine_stopped)

    def peek(self, gate: Gate | None) -> tuple[Shard, int]:
        now, best, standing = monotonic(), (self.home, 0), None
        if now < self._leased_until:
            for shard in self._held.values():
                has_work = shard.frontier.waiting or shard.frontier.interrupted
                if has_work and not shard.draining and shard.not_before <= now:
                    ticket = shard.peek(gate)
                    if ticket and (standing is None or shard.frontier.standing(ticket) < standing):
                        best, standing = (shard, ticket), shard.frontier.standing(ticket)
        return best

    def has_pending_requests(self) -> bool:
        return not self._is_done or self._has_local_work()

    def waiting_starts(self) -> int:
        stored = int(self._overview.about.get("starts", 0)) if self._overview else 0
        unsent = self._unsent_starts + self._private.unreported_starts
        return stored + unsent + self._private.frontier.waiting_starts

    def works_elsewhere(self) -> bool:
        return True

    def coverage(self) -> float | None:
        if self._overview is None or self.home.frontier.scoring.seeded is None:
            return None
        if "starting" in self._overview.workers.values():
            return 0.0
        figures = self._overview.figures.values()
        passed_on = sum(each.passed_on for each in figures)
        is_over = self._is_done and not self._has_local_work()
        if is_over and passed_on and all(each.is_complete for each in figures):
            return 1.0
        # Each start request may bring rank that its shard has not counted yet.
        received = sum(each.received for each in figures) + max(self.waiting_starts(), 0)
        return fetched_share(received, passed_on)

    def states(self) -> list[State]:
        with self._server.reachable():
            return [read_state(store) for store in self._server.frozen_stores()]

    def _has_local_work(self) -> bool:
        return any(shard.unfinished or shard.has_mail_to_send for shard in self._held.values())

    async def _run(self) -> None:
        try:
            while self._leave_by is None:
                await self._round()
                await sleep(ROUND_SECONDS)
            await self._round(leaving=True)
        except Exception as error:
            known = isinstance(error, StrategyError | OSError | redis.RedisError)
            logger.error(
                "This worker stops, and what it has not stored stays to be fetched: %s",
                error,
                exc_info=not known,
            )
            self._leased_until = 0.0
            self.plan.crawler.stats.set_value("finish_reason_error", True)
            self.plan.stop("job_not_saved", error=True)

    async def _round(self, *, leaving: bool = False) -> None:
        """Store what has changed, renew the lease, and read the mail."""
        now = monotonic()
        state = "gone" if leaving else self._state()
        take, give = ([], list(self._held)) if leaving else self._rebalance(now)
        parcels = self._parcels(now, give)
        self._is_done &= not parcels
        after = {name: shard.read_up_to for name, shard in self._held.items() if name not in give}
        for name in give:
            self._drop(name)
        began, stored, overview, mail = await self._insist(parcels, state, take, give, after)
        self._overview, self._unsent_starts = overview, 0
        self._leased_until = began + 0.8 * self.plan.options.lease_seconds
        if not overview.had_lease and self._balanced_at:
            self._may_take_at = monotonic() + RECOVERY_SECONDS
        for name, shard in list(self._held.items()):
            shard.committed()
            is_current = overview.owners.get(name) == self._me and stored.get(name, True)
            if not shard.private and not (
                is_current and overview.serials.get(name, 0) == shard.serial
            ):
                logger.warning("Shard %s has moved on without this worker.", name)
                self._drop(name)
        if leaving:
            return
        live = {claimant_number(worker) for worker in overview.workers}
        for name, entries in mail.items():
            for entry, data in entries if name in self._held else ():
                self._held[name].deliver(entry, data, live)
        # With no request left, moving rank would only keep the job from ending.
        if self._circulation and any(each.unfinished for each in overview.figures.values()):
            passed_on = [each.passed_on for each in overview.figures.values()]
            self._circulation.work(list(self._held.values()), sum(passed_on) / len(passed_on))
        if not self._is_loading and self._shard_to_load() is not None:
            self._is_loading = True
            deferred_from_coro(self._load_shards())
        self._is_done = overview.is_quiet() and ("seeded" in overview.about or self._starts.has_run)
        if overview.is_quiet() and not self._is_done and not self._has_waited:
            self._has_waited = True
            logger.info("The job has no work yet. Waiting for a worker with start requests.")
        _engine.wake(self.plan.crawler)

    def _state(self) -> str:
        if self.plan.crawler.engine.state is EngineState.SPIDER_CLOSING:
            return "leaving"
        if not self._starts.finished:
            return "starting"
        return "holding" if self._private.unfinished else "ready"

    def _rebalance(self, now: float) -> tuple[list[str], list[str]]:
        if self._overview is None:
            return [], []
        take, surplus = balance(self._overview, self._me)
        if not surplus or not self._balanced_at:
            self._balanced_at = now
        if now - self._balanced_at < IMBALANCE_SECONDS:
            surplus = 0
        # A shard with requests that cannot travel stays, or their pages would be fetched again.
        movable = [s for s in self._held.values() if s.unfinished and not (s.private or s.unsaved)]
        movable.sort(key=lambda shard: (not shard.draining, shard.frontier.leased))
        for shard in self._held.values():
            shard.draining = shard in movable[:surplus]
        give = [shard.name for shard in movable[:surplus] if not shard.frontier.leased]
        return take if now >= self._may_take_at else [], give

    def _parcels(self, now: float, give: list[str]) -> list[Parcel]:
        self._private.notes |= self._feeds.flush()
        parcels = []
        for name, shard in self._held.items():
            is_urgent = shard.private or shard.has_mail_to_send or name in give
            if not is_urgent and now - shard.parcelled_at < COMMIT_SECONDS:
                continue
            if name in give:
                self._note_delays(shard)
            shard.parcelled_at = now
            if parcel := shard.parcel():
                parcels.append(parcel)
        self._unsent_starts = sum(parcel.starts for parcel in parcels)
        return parcels

    async def _insist(
        self,
        parcels: list[Parcel],
        state: str,
        take: list[str],
        give: list[str],
        after: dict[str, str],
    ) -> tuple[float, dict[str, bool], Overview, Mail]:
        """Make one round's calls, again and again while Redis is away."""

        def call() -> tuple[float, dict[str, bool], Overview, Mail]:
            server = self._server
            self._feeds.sync()
            stored = server.commit(self._me, parcels) if parcels else []
            began = monotonic()
            overview = server.heartbeat(
                self._me, state, self.plan.options.lease_seconds, take, give
            )
            if state == "gone":
                server.set_finished(overview.is_quiet() and "seeded" in overview.about)
            mail = server.read_mail({name: after[name] for name in overview.mail & after.keys()})
            return (
                began,
                {p.shard: ok for p, ok in zip(parcels, stored, strict=True)},
                overview,
                mail,
            )

        while True:
            try:
                result = await run_in_thread(call)
            except redis.RedisError as error:
                is_late = self._leave_by is not None and monotonic() > self._leave_by
                if is_late or is_permanent(error):
                    raise
                if not self._away:
                    logger.warning("Waiting for Redis: %s", error)
                self._away, take = True, []
                await sleep(0.25)
            else:
                if self._away:
                    logger.info("Redis is back.")
                self._away = False
                return result

    def _shard_to_load(self) -> str | None:
        owners = self._overview.owners if self._overview and self._leave_by is None else {}
        return next((n for n in owners if owners[n] == self._me and n not in self._held), None)

    def _load(self, name: str) -> SharedShard:
        shard = SharedShard(self.plan, self._codec, name, RedisStore(self._server, name))
        shard.check_callbacks()
        return shard

    async def _load_shards(self) -> None:
        """One at a time, so that threads are left for renewing the lease."""
        while (name := self._shard_to_load()) is not None:
            try:
                shard = await run_in_thread(self._load, name)
            except redis.RedisError:
                break  # the next round tries again
            except Exception as error:
                if monotonic() > self._leased_until:
                    break  # another worker may have been writing to it
                logger.error("This worker stops, as it cannot load shard %s: %s", name, error)
                self.plan.stop("shard_unreadable", error=True)
                return
            if shard.serial:
                shard.not_before = monotonic() + self._longest_delay(shard)
            self._held[name] = shard
            self.shards = list(self._held.values())
        self._is_loading = False

    def _note_delays(self, shard: SharedShard) -> None:
        """Tell the next owner how far AutoThrottle has slowed down."""
        if self.plan.crawler.settings.getbool("AUTOTHROTTLE_ENABLED"):
            slots = self.plan.crawler.engine.downloader.slots
            names = slots.keys() & shard.frontier.tickets.slots.keys()
            shard.frontier.state.values["delays"] = {name: slots[name].delay for name in names}

    def _longest_delay(self, shard: SharedShard) -> float:
        """The last owner may have sent a request to any of the shard's hosts just now."""
        downloader = self.plan.crawler.engine.downloader
        for slot, delay in shard.frontier.state.values.pop("delays", {}).items():
            settings = downloader.per_slot_settings.get(slot, {})
            downloader.per_slot_settings[slot] = settings | {"delay": float(delay)}
        slots = shard.frontier.tickets.slots.keys() & downloader.per_slot_settings.keys()
        delays = [downloader.per_slot_settings[slot].get("delay", 0) for slot in slots]
        return float(max([_engine.default_delay(downloader), *delays]))

    def _drop(self, name: str) -> None:
        if not self._held[name].private:
            del self._held[name]
            self.shards = list(self._held.values())
