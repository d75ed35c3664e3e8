"""The Scrapy schedulers: one for each order, and their base class."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from scrapy import Request, Spider
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.dupefilters import DiskDupeFilter, RFPDupeFilter
from scrapy.utils.defer import deferred_from_coro, ensure_awaitable
from scrapy.utils.misc import load_object
from twisted.internet.defer import Deferred

from scrapy_strategies import _engine, cluster, middleware
from scrapy_strategies.analysis.prior import load_prior
from scrapy_strategies.checkpoint.job import SavedJob
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.extractor import speed_up_rules
from scrapy_strategies.lifecycle.dispatch import Dispatcher
from scrapy_strategies.lifecycle.exports import Exports
from scrapy_strategies.lifecycle.intake import Intake, Origin
from scrapy_strategies.lifecycle.job import Job, Plan
from scrapy_strategies.lifecycle.keys import Keys
from scrapy_strategies.lifecycle.progress import Progress
from scrapy_strategies.lifecycle.repeats import STOCK_DUPEFILTERS, Repeats
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.settings import read_options, warn_of_leftovers
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.strategies.breadth_first import BreadthFirst
from scrapy_strategies.strategies.depth_first import DepthFirst
from scrapy_strategies.strategies.importance import Importance
from scrapy_strategies.strategies.large_site_first import LargeSiteFirst
from scrapy_strategies.strategies.opic import Opic
from scrapy_strategies.strategies.pagerank import PartialPageRank

logger = logging.getLogger(__name__)


def _is_not_refusal(record: logging.LogRecord) -> bool:
    """A refusal has had its line in the log, which a traceback would only bury."""
    return not (record.exc_info and isinstance(record.exc_info[1], StrategyError))


def _open_job(plan: Plan, jobdir: str | None, dupefilter: type) -> Job:
    if plan.options.redis_url:
        if dupefilter not in STOCK_DUPEFILTERS:
            raise StrategyError(
                "Workers cannot share what a custom DUPEFILTER_CLASS remembers. Remove that "
                "setting; REQUEST_FINGERPRINTER_CLASS can decide which requests are the same."
            )
        return cluster.shared_job(plan)
    if plan.options.job:
        logger.warning(
            "STRATEGY_JOB is set, but STRATEGY_REDIS_URL is not: this process crawls alone, and "
            "shares nothing with other workers."
        )
    if jobdir:
        if issubclass(dupefilter, DiskDupeFilter) and dupefilter is not DiskDupeFilter:
            raise StrategyError(
                "A subclass of DiskDupeFilter saves on a schedule of its own, and would lose "
                "pages in a crash. Derive DUPEFILTER_CLASS from RFPDupeFilter instead."
            )
        return SavedJob(plan, Path(jobdir))
    return Job(plan, Shard(plan.frontier(), plan.spider))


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
            logging.getLogger("asyncio").addFilter(_is_not_refusal)
            raise

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        assert crawler.spider is not None
        if not hasattr(self, "strategy"):
            raise StrategyError(
                f"SCHEDULER must be a class with a strategy, such as "
                f"scrapy_strategies.ImportanceScheduler, and {type(self).__name__} has none."
            )
        options = read_options(crawler.settings)
        warn_of_leftovers(crawler.settings)
        dupefilter = load_object(crawler.settings["DUPEFILTER_CLASS"])
        jobdir = crawler.settings["JOBDIR"]
        if _engine.is_inspection(crawler):
            options = replace(
                options, redis_url=None, job=None, graph_export=None, page_export=None
            )
            if jobdir:
                jobdir, dupefilter = None, RFPDupeFilter
                _engine.take_over_spider_state(crawler, dict, lambda: None)
        prior = load_prior(self.strategy, options)
        plan = Plan(crawler, crawler.spider, self.strategy, options, prior)
        self._exports = Exports(plan)
        self._job = job = _open_job(plan, jobdir, dupefilter)
        keys = Keys(crawler)
        try:
            self._repeats = repeats = Repeats(crawler, keys, dupefilter)
            job.begin(repeats.dupefilter if repeats.custom else None)
        except BaseException:
            job.abandon()
            raise
        self._dispatcher = dispatcher = Dispatcher(job, repeats)
        self._tracker = dispatcher.tracker
        self._intake = Intake(crawler, job, keys, repeats, dispatcher.pauses)
        self._progress = Progress(job)
        middleware.install(crawler, repeats)
        _engine.watch_leases(crawler, self._tracker)

    def open(self, spider: Spider) -> Deferred[None] | None:
        _engine.wrap_start(self.crawler, self._dispatcher.starts.read)
        self._job.open(self._dispatcher.starts)
        self._progress.open()
        self._log_fast_paths(speed_up_rules(spider))
        return self._repeats.dupefilter.open()

    def close(self, reason: str) -> Deferred[None] | None:
        return deferred_from_coro(self._close(reason))

    def __len__(self) -> int:
        return sum(shard.frontier.waiting for shard in self._job.shards)

    def has_pending_requests(self) -> bool:
        return self._job.has_pending_requests()

    def enqueue_request(self, request: Request) -> bool:
        arriving = self._tracker.arriving
        if arriving is not None and arriving[0] is request:
            return self._intake.admit(*arriving)
        origin: Origin = "start" if self._dispatcher.starts.current is request else "injected"
        return self._intake.admit(request, origin, None)

    def next_request(self) -> Request | None:
        return self._dispatcher.next_request()

    async def _close(self, reason: str) -> None:
        self._dispatcher.close()
        for shard in self._job.shards:
            shard.frontier.finish_work()
        self._progress.close()
        await self._job.close(reason)
        await self._exports.write(self._job)
        await ensure_awaitable(self._repeats.dupefilter.close(reason))

    def _log_fast_paths(self, has_fast_rules: bool) -> None:
        repeats = self._repeats
        if obstacle := repeats.obstacle():
            dropping = f"off, because {obstacle}"
        elif repeats.foreign_middleware is not None:
            name = type(repeats.foreign_middleware).__name__
            dropping = f"on, after {name}, for which NewLinkExtractor keeps known links"
        else:
            dropping = "on"
        logger.info(
            "Order: %s. Early dropping of repeats: %s. Waiting requests: %s.%s",
            self.strategy.__name__,
            dropping,
            self._job.keeping,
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
