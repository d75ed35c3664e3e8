"""The Scrapy schedulers: one for each order, and their base class."""

import logging
from collections.abc import Sized
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from scrapy import Request, Spider
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.defer import deferred_from_coro, ensure_awaitable
from scrapy.utils.misc import load_object
from twisted.internet.defer import Deferred

from scrapy_strategies import cluster, middleware
from scrapy_strategies.compat.closing import is_inspection, refuse
from scrapy_strategies.compat.dupefilters import STOCK_DUPEFILTERS, has_own_database
from scrapy_strategies.compat.engine import EngineHooks
from scrapy_strategies.compat.jobdir import move_jobdir, take_over_spider_state
from scrapy_strategies.compat.packing import packing_obstacle
from scrapy_strategies.compat.spider_middlewares import let_deep_requests_through
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.extractor import speed_up_rules
from scrapy_strategies.hosts.gate import HostGate
from scrapy_strategies.lifecycle.admit import Admitter
from scrapy_strategies.lifecycle.backlog import Backlog
from scrapy_strategies.lifecycle.dispatch import Dispatcher
from scrapy_strategies.lifecycle.ending import Ending
from scrapy_strategies.lifecycle.features import Round
from scrapy_strategies.lifecycle.fetch import Fetches
from scrapy_strategies.lifecycle.job import Job, LocalJob
from scrapy_strategies.lifecycle.links import watch_sitemaps
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.progress import Progress
from scrapy_strategies.lifecycle.repeats import Repeats
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.paths import PLACEHOLDER, attributes_in, fill
from scrapy_strategies.requests.store import MemoryRequests
from scrapy_strategies.settings import read_options, warn_of_leftovers
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.strategies.breadth_first import BreadthFirst
from scrapy_strategies.strategies.depth_first import DepthFirst
from scrapy_strategies.strategies.importance import Importance
from scrapy_strategies.strategies.items_first import ItemsFirst
from scrapy_strategies.strategies.large_site_first import LargeSiteFirst
from scrapy_strategies.strategies.opic import Opic
from scrapy_strategies.strategies.pagerank import PartialPageRank
lazy from scrapy_strategies.analysis.prior import load_prior
lazy from scrapy_strategies.checkpoint.directory import JobDirectory
lazy from scrapy_strategies.checkpoint.loop import Backend, CommitLoop
lazy from scrapy_strategies.exports import Exports
lazy from scrapy_strategies.rounds.round import RunningRound

logger = logging.getLogger(__name__)

_WAITING = {
    "memory": "packed in memory",
    "disk": "on disk, except those that cannot be pickled",
    "redis": "in Redis, except those that are not plain data",
}


def _is_not_refusal(record: logging.LogRecord) -> bool:
    """A refusal has had its line in the log, which a traceback would only bury."""
    return not (record.exc_info and isinstance(record.exc_info[1], StrategyError))


def _jobdir(crawler: Crawler, spider: Spider) -> Path | None:
    template = str(crawler.settings["JOBDIR"] or "")
    if PLACEHOLDER.search(template) and not Path(template, "strategies.sqlite3").exists():
        try:
            move_jobdir(crawler, fill(template, attributes_in(template, spider)))
        except StrategyError as error:
            move_jobdir(crawler, None)
            if not is_inspection(crawler):  # which may have a default spider, and needs no job
                raise StrategyError(f"JOBDIR: {error}") from None
            return Path(template)
    return Path(crawler.settings["JOBDIR"]) if template else None


def _open_backend(plan: Plan, jobdir: Path | None, dupefilter: type) -> Backend | None:
    """Choose the storage back end."""
    if plan.options.redis_url:
        if dupefilter not in STOCK_DUPEFILTERS:
            raise StrategyError(
                "Workers cannot share what a custom DUPEFILTER_CLASS remembers. Remove that "
                "setting; REQUEST_FINGERPRINTER_CLASS can decide which requests are the same."
            )
        return cluster.start_worker(plan)
    if plan.options.job:
        logger.warning(
            "STRATEGY_JOB is set, but STRATEGY_REDIS_URL is not: this process crawls alone, and "
            "shares nothing with other workers."
        )
    if plan.options.round and not jobdir:
        raise StrategyError(
            "STRATEGY_ROUND needs a job that remembers the earlier rounds. Set JOBDIR, or "
            "STRATEGY_REDIS_URL and STRATEGY_JOB."
        )
    if jobdir:
        if has_own_database(dupefilter):
            raise StrategyError(
                "A subclass of DiskDupeFilter saves on a schedule of its own, and would lose "
                "pages in a crash. Derive DUPEFILTER_CLASS from RFPDupeFilter instead."
            )
        return JobDirectory(plan, jobdir)
    return None


def _job_in_memory(plan: Plan) -> Job:
    return LocalJob(Shard(plan.frontier(), MemoryRequests(plan.spider), plan.backlog))


def _begin_round(plan: Plan, backend: Backend | None, fetches: Fetches) -> Round | None:
    if backend and backend.rounds.number:
        return RunningRound(plan, backend.job, fetches, backend, backend.rounds)
    if plan.options.changes or plan.options.revisit < 1:
        logger.warning(
            "STRATEGY_CHANGES and STRATEGY_REVISIT have no effect without STRATEGY_ROUND."
        )
    return None


class StrategyScheduler(BaseScheduler):
    """Fetches pages in the order of ``strategy``. Subclass it to run an order of your own."""

    strategy: ClassVar[type[Strategy]]
    supports_skip_dupefilter_once = True

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        # Refusals belong here: by the time of open(), Scrapy would empty a feed as it closes.
        try:
            return cls(crawler)
        except StrategyError as error:
            logger.error("%s", error)
            for event_loop in "asyncio", "twisted":
                logging.getLogger(event_loop).addFilter(_is_not_refusal)
            refuse(crawler)
            raise

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        assert crawler.spider is not None
        if not hasattr(self, "strategy"):
            raise StrategyError(
                f"SCHEDULER must be a class with a strategy, such as "
                f"scrapy_strategies.ImportanceScheduler, and {type(self).__name__} has none."
            )
        self._ending = ending = Ending(crawler)
        self._hooks = hooks = EngineHooks(crawler, ending.crash)
        options = read_options(crawler.settings)
        warn_of_leftovers(crawler.settings)
        dupefilter = load_object(crawler.settings["DUPEFILTER_CLASS"])
        jobdir = _jobdir(crawler, crawler.spider)
        if is_inspection(crawler):
            options = replace(
                options, redis_url=None, job=None, round=None, graph_export=None, page_export=None
            )
            if jobdir:
                jobdir, dupefilter = None, RFPDupeFilter
                take_over_spider_state(crawler, dict, lambda: None)
        if dupefilter in STOCK_DUPEFILTERS:  # any other would miss the requests that are woken
            limit = let_deep_requests_through(crawler, self._may_need_deep_requests)
            options = replace(options, depth_limit=limit)
        prior = load_prior(self.strategy, options) if options.prior else {}
        plan = Plan(crawler, crawler.spider, self.strategy, options, prior, ending, Backlog())
        self._exports = Exports(plan) if options.graph_export or options.page_export else None
        backend = _open_backend(plan, jobdir, dupefilter)
        self._job = job = backend.job if backend else _job_in_memory(plan)
        self._commits = commits = CommitLoop(plan, backend) if backend else None
        try:
            self._fetches = fetches = Fetches()
            self._repeats = repeats = Repeats(crawler, dupefilter, fetches)
            round_ = _begin_round(plan, backend, fetches)
            hosts = HostGate(plan, job, fetches)
            self._dispatcher = dispatcher = Dispatcher(
                plan, job, fetches, hosts, hooks.schedule, round_
            )
            self._admitter = Admitter(
                plan, job, repeats, dispatcher.delays, dispatcher.logins, round_
            )
            self._progress = Progress(plan, job)
            if job.home.frontier.reads_links or round_:
                watch_sitemaps(plan.spider, self._fetches)
            middleware.install(crawler, repeats)
            hooks.follow_requests(dispatcher.finisher)
            hooks.report_load(dispatcher.is_full, dispatcher.is_empty)
            if commits:
                commits.begin(repeats.dupefilter if repeats.custom else None)
        except BaseException:
            if commits:
                commits.abandon()
            raise

    def open(self, spider: Spider) -> Deferred[None] | None:
        try:
            self._hooks.open(self._dispatcher.starts.read)
            if self._commits:
                self._commits.open(self._dispatcher.starts)
            self._progress.open()
            self._log_fast_paths(speed_up_rules(spider))
        except Exception as error:
            self._ending.crash(error)
        return self._repeats.dupefilter.open()

    def close(self, reason: str) -> Deferred[None] | None:
        return deferred_from_coro(self._close(reason))

    def __len__(self) -> int:
        return self._job.frontiers.waiting

    @property
    def mqs(self) -> Sized:
        """As long as the queue of requests in memory. The telnet console's est() reads it."""
        return range(len(self) - len(self.dqs))

    @property
    def dqs(self) -> Sized:
        """As long as the queue of saved requests."""
        return range(len(self) - self._job.frontiers.waiting_unsaved if self._commits else 0)

    def has_pending_requests(self) -> bool:
        if self._job.has_pending_requests():
            return True
        # The crawl is not finished until it is saved, since that can still fail.
        return not self._fetches and self._commits is not None and self._commits.catch_up()

    def enqueue_request(self, request: Request) -> bool:
        is_start, source = self._hooks.source_of(request)
        fetch = None if source is None else self._fetches[source]
        return self._admitter.admit(request, fetch, is_start)

    def next_request(self) -> Request | None:
        try:
            request = self._dispatcher.next_request()
            if request is None:
                self._hooks.check(len(self._fetches))
        except Exception as error:
            self._ending.crash(error)
            return None
        return request

    def _may_need_deep_requests(self) -> bool:
        """A shorter path may still turn up; and the next run of a saved job may raise the limit."""
        depths = self._job.home.frontier.depths
        is_settled = self._dispatcher.starts.finished and depths and depths.is_settled()
        return self._commits is not None or not is_settled

    async def _close(self, reason: str) -> None:
        try:
            self._dispatcher.close()
            self._progress.close()
        except Exception as error:
            self._ending.crash(error)
        if self._commits:
            await self._commits.close(reason)
        if self._exports:
            await self._exports.write(self._job)
        await ensure_awaitable(self._repeats.dupefilter.close(reason))

    def _log_fast_paths(self, has_fast_rules: bool) -> None:
        repeats = self._repeats
        if repeats.obstacle():
            dropping = f"off, because {repeats.obstacle()}"
        elif repeats.foreign_middleware is not None:
            name = type(repeats.foreign_middleware).__name__
            dropping = f"on, after {name}, for which NewLinkExtractor keeps known links"
        else:
            dropping = "on"
        medium = self._job.home.requests.medium(0)
        waiting = _WAITING[medium]
        if medium == "memory" and (cause := packing_obstacle()):
            waiting = f"in memory and not packed, because {cause}"
        logger.info(
            "Order: %s. Early dropping of repeats: %s. Waiting requests: %s.%s",
            self.strategy.__name__,
            dropping,
            waiting,
            " Rules use the faster link extractor." if has_fast_rules else "",
        )


class DepthFirstScheduler(StrategyScheduler):
    """Follows each line of links to its end."""

    strategy = DepthFirst


class BreadthFirstScheduler(StrategyScheduler):
    """Fetches level by level."""

    strategy = BreadthFirst


class PartialPageRankScheduler(StrategyScheduler):
    """Fetches the page with the highest PageRank in the graph seen so far."""

    strategy = PartialPageRank


class OpicScheduler(StrategyScheduler):
    """Fetches the page that has been paid the most cash by the pages that link to it."""

    strategy = Opic


class LargeSiteFirstScheduler(StrategyScheduler):
    """Fetches from the site with the most waiting pages."""

    strategy = LargeSiteFirst


class ImportanceScheduler(StrategyScheduler):
    """Fetches the page that is likely to have the highest PageRank once the crawl is over."""

    strategy = Importance


class ItemsFirstScheduler(StrategyScheduler):
    """Learns during the crawl which links lead to items, and fetches those first."""

    strategy = ItemsFirst
