"""The storage back end for Redis: one worker's part in a shared crawl."""

import logging
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import monotonic

import redis
from scrapy import signals
from scrapy.dupefilters import BaseDupeFilter

from scrapy_strategies.checkpoint.cookies import SavedCookies
from scrapy_strategies.checkpoint.loop import RETRY_SECONDS
from scrapy_strategies.checkpoint.shard import SavedShard
from scrapy_strategies.checkpoint.store import COMMIT_SECONDS
from scrapy_strategies.cluster import server
from scrapy_strategies.cluster.delays import SharedDelays
from scrapy_strategies.cluster.job import SharedJob
from scrapy_strategies.cluster.joining import join
from scrapy_strategies.cluster.membership import Membership
from scrapy_strategies.cluster.overview import Overview
from scrapy_strategies.cluster.rank_exchange import RankExchange
from scrapy_strategies.cluster.router import sender_number
from scrapy_strategies.cluster.shard import HeldShard
from scrapy_strategies.cluster.store import ShardCommit, write_commits
from scrapy_strategies.cluster.tables import RedisTables
from scrapy_strategies.compat.downloader import downloads_of
from scrapy_strategies.compat.engine import wake
from scrapy_strategies.compat.loop import Threads, sleep
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.feeds.feeds import Feeds
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.starts import StartReader
from scrapy_strategies.rounds.tables import RESPONSES, Tables
from scrapy_strategies.rounds.tally import Tally

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.05


@dataclass
class _Exchange:
    """What goes to Redis in one commit, and what comes back."""

    #: The worker's state, as in ``Overview.workers``, or "gone"; None before the crawl begins.
    state: str | None = None
    has_finished: bool = False
    commits: list[ShardCommit] = field(default_factory=list)
    take: list[str] = field(default_factory=list)
    give: list[str] = field(default_factory=list)
    read_after: dict[str, str] = field(default_factory=dict)
    cookies: dict[str, bytes] = field(default_factory=dict)

    newer_cookies: dict[str, bytes] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    #: The downloads that the worker keeps and wants to be allowed; and those that it gets.
    asks_for: tuple[int, int] = 0, 0
    allowed: int = 0
    renewed_at: float = 0.0
    overview: Overview = field(default_factory=Overview)
    entries: list[tuple[str, str, bytes]] = field(default_factory=list)


class Worker:
    """A ``Backend`` whose every commit also renews the worker's lease and reads its inboxes."""

    name = "Redis"
    errors: tuple[type[Exception], ...] = OSError, redis.RedisError

    def __init__(self, plan: Plan) -> None:
        joined = join(plan)
        self._server, self.rounds = joined.server, joined.rounds
        self._tables, self._readers = RedisTables(joined.server), Threads(2)
        self._me = "w" + secrets.token_hex(8)
        # Exports are read back from Redis, so that no shard has to keep its logs for them.
        options = replace(plan.options, shards=joined.shards, graph_export=None, page_export=None)
        self._plan = plan = replace(plan, options=options)
        with self._server.reachable():
            notes, has_rounds = self._server.notes(), self.rounds.number > 0
        self.feeds = Feeds(plan.crawler, notes, socket.gethostname(), has_rounds=has_rounds)
        self.feeds.check(resumed=False)
        self.job = SharedJob(plan, joined, self._me)
        self._cookies, self._cookies_seen = SavedCookies(plan.crawler), 0
        self.job.after_login = self._cookies.release
        self._membership = Membership(self.job, self._me, options.shard_by)
        self._downloads = downloads_of(plan.crawler)
        self._delays = SharedDelays(self.job, self._server, self._me, self._downloads)
        target = options.stop_at_coverage
        self._rank_exchange = RankExchange(target) if target else None
        self._starts: StartReader | None = None
        self._exchange = _Exchange()
        self._news: object = None
        self._has_waited = self._has_more_to_read = False

    def begin(self, dupefilter: BaseDupeFilter | None) -> None:
        if self._plan.options.shard_by == "site":
            self._downloads.around_transfer(self._delays.transfer, self._plan.ending.crash)

    def open(self, starts: StartReader) -> None:
        self._starts = starts

    def rest_seconds(self) -> float:
        return 0.0 if self._has_more_to_read else HEARTBEAT_SECONDS

    def is_due(self) -> bool:
        return True

    def saved_shards(self) -> list[SavedShard]:
        return [each.saved for each in self.job.held.values()]

    def collect(self, notes: dict[str, bytes], reason: str | None) -> bool:
        job, now = self.job, monotonic()
        take, give = ([], list(job.held)) if reason else self._membership.moves()
        self._exchange = exchange = _Exchange(
            "gone" if reason else self._state(), reason == "finished", [], take, give
        )
        for name, held in list(job.held.items()):
            if name in give:
                self._note_delays(held)
                job.drop(name)
            else:
                exchange.read_after[name] = held.inbox.read_up_to
            if name in give or self._is_due(held, now):
                held.collected_at = now
                commit = held.collect(notes if held.is_private else {})
                exchange.commits += [commit] if commit else []
        exchange.cookies = self._cookies.changes()
        job.unsent_downloads = sum(commit.downloads for commit in exchange.commits)
        if job.allowance and exchange.state:
            exchange.asks_for = job.allowance.request(
                job.overview, job.unsent_downloads, is_leaving=reason is not None
            )
        job.unsent_starts = sum(commit.starts for commit in exchange.commits)
        job.is_done &= not any(commit.messages for commit in exchange.commits)
        return True

    def write(self) -> None:
        try:
            self._write(self._exchange)
        except redis.RedisError:
            self._server.reconnect()
            self._exchange.take = []  # chosen from a view of the job that is now old
            raise

    def written(self) -> None:
        job, exchange, self._exchange = self.job, self._exchange, _Exchange()
        for held in job.held.values():
            held.saved.committed()
        self._cookies.restore(exchange.newer_cookies)
        if exchange.state is None:
            return
        if job.overview.had_lease and not exchange.overview.had_lease:
            self._membership.lease_ran_out()
        was_leased = monotonic() < job.leased_until
        job.overview, job.unsent_starts, job.unsent_downloads = exchange.overview, 0, 0
        job.stored_downloads = job.overview.downloads()
        if job.allowance:
            job.allowance.allowed = exchange.allowed
        job.leased_until = exchange.renewed_at + 0.8 * self._plan.options.lease_seconds
        if job.overview.count("round") != self.rounds.number:
            raise StrategyError("Another worker has begun a new round of the job.")
        for held in job.held.values():
            held.run = job.overview.count("runs")
        self._drop_lost_shards(exchange.refused)
        if exchange.state == "gone":
            return
        self._deliver(exchange.entries)
        job.load_won_shards()
        self._decide_if_done()
        # Each wake of an idle engine sends spider_idle, so wake it only if there is a reason.
        draining = [held.name for held in job.held.values() if held.is_draining]
        news: object = (
            job.has_pending_requests(),
            job.works_elsewhere(),
            job.waiting_starts(),
            draining,
            job.overview.is_logging_in(),
        )
        if self._plan.options.budget:
            news = news, job.downloads(), exchange.allowed
        if exchange.entries or not was_leased or news != self._news:
            self._news = news
            wake(self._plan.crawler)

    def may_pass(self, error: Exception) -> bool:
        return server.may_pass(error)

    def explain(self, error: Exception) -> str:
        return server.explain(error)

    def close(self, commit: Callable[[], None]) -> None:
        self.job.close()
        self._readers.shutdown(wait=False)
        self._delays.close()
        self.feeds.close()
        self._plan.crawler.signals.connect(self.feeds.unlock, signals.engine_stopped)

    async def response_row(self, key: bytes) -> bytes | None:
        while True:
            try:
                return (await self._readers.run(self._tables.find, RESPONSES, [key]))[0]
            except redis.RedisError as error:
                if not server.may_pass(error) or self._plan.ending.is_closing:
                    raise
            await sleep(RETRY_SECONDS)

    @contextmanager
    def locked_tables(self) -> Iterator[Tables]:
        with self._server.reachable():
            self._tables.lock(self._me)
            yield self._tables

    def other_tallies(self) -> list[Tally]:
        tallies = self.job.overview.tallies()
        return [tally for name, tally in tallies.items() if name not in self.job.held]

    def has_unread_requests(self) -> bool:
        job, commits = self.job, self._exchange.commits
        is_sending = any(each.outbox.has_messages for each in job.held.values())
        is_sending |= any(commit.messages for commit in commits)
        return is_sending or not job.overview.about or bool(job.overview.due_shards())

    def _state(self) -> str | None:
        if self._starts is None:
            return None
        if self._plan.ending.is_closing:
            return "leaving"
        if self.job.is_logging_in:
            return "logging in"
        if not self._starts.finished:
            return "starting"
        return "holding" if self.job.private.frontier.unfinished else "ready"

    def _is_due(self, held: HeldShard, now: float) -> bool:
        """Other workers wait for messages. The rest is stored less often, to spare Redis."""
        return (
            held.is_private
            or held.outbox.has_messages
            or self._plan.backlog.is_awaited
            or self._has_more_to_read
            or now - held.collected_at >= COMMIT_SECONDS
        )

    def _write(self, exchange: _Exchange) -> None:
        job, seconds = self._server, self._plan.options.lease_seconds
        # Cookies are stored before the requests that need them, and read after them.
        if exchange.cookies or exchange.state is None:
            self._exchange_cookies(exchange)
        stored = write_commits(job, self._me, exchange.commits, seconds)
        pairs = zip(exchange.commits, stored, strict=True)
        exchange.refused = {commit.shard for commit, is_stored in pairs if not is_stored}
        if exchange.state is None:
            return
        if self.job.allowance:
            exchange.allowed = job.allow(self._me, self.job.allowance.budget, *exchange.asks_for)
        exchange.renewed_at = monotonic()
        overview = job.heartbeat(self._me, exchange.state, seconds, exchange.take, exchange.give)
        if exchange.state == "gone":
            job.set_finished(exchange.has_finished and "seeded" in overview.about)
        after = {
            name: exchange.read_after[name] for name in overview.unread & exchange.read_after.keys()
        }
        exchange.overview, exchange.entries = overview, job.read_inboxes(after)
        version = overview.count("cookies")
        if exchange.entries or version > self._cookies_seen:
            self._exchange_cookies(exchange)

    def _exchange_cookies(self, exchange: _Exchange) -> None:
        newer, self._cookies_seen = self._server.exchange_cookies(
            exchange.cookies, self._cookies_seen
        )
        exchange.cookies = {}
        exchange.newer_cookies |= newer

    def _drop_lost_shards(self, refused: set[str]) -> None:
        overview = self.job.overview
        for name, held in list(self.job.held.items()):
            is_ours = overview.owners.get(name) == self._me and name not in refused
            if not held.is_private and not (
                is_ours and overview.serials.get(name, 0) == held.serial
            ):
                logger.warning("Shard %s has moved on without this worker.", name)
                self.job.drop(name)

    def _deliver(self, entries: list[tuple[str, str, bytes]]) -> None:
        job = self.job
        live = set(map(sender_number, job.overview.workers))
        for name, entry, data in entries:
            if name in job.held:
                job.held[name].inbox.deliver(entry, data, live)
        self._has_more_to_read = sum(len(data) for *_, data in entries) > server.CALL_BYTES
        figures = job.overview.figures.values()
        # With no request left, moving rank would only keep the job from ending.
        if self._rank_exchange and any(each.unfinished for each in figures):
            mean_rank = sum(each.passed_on for each in figures) / len(figures)
            self._rank_exchange.work(list(job.held.values()), mean_rank)

    def _decide_if_done(self) -> None:
        assert self._starts is not None
        job = self.job
        is_quiet = job.overview.is_quiet()
        job.is_done = is_quiet and ("seeded" in job.overview.about or self._starts.has_run)
        if is_quiet and not job.is_done and not self._has_waited:
            self._has_waited = True
            logger.info("The job has no work yet. Waiting for a worker with start requests.")

    def _note_delays(self, held: HeldShard) -> None:
        """Tell the next owner how far AutoThrottle has slowed down."""
        if self._plan.crawler.settings.getbool("AUTOTHROTTLE_ENABLED"):
            frontier = held.frontier
            frontier.state.values["delays"] = self._downloads.delays(frontier.tickets.slots)
