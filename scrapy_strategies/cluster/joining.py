"""Checks that a worker and the job that it joins agree."""

from __future__ import annotations

import logging

from scrapy_strategies.cluster.server import RedisJob
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.frontier.scoring import signature
from scrapy_strategies.lifecycle.job import Plan
from scrapy_strategies.settings import is_set

logger = logging.getLogger(__name__)

_OURS = "scrapy_strategies."
_TRACKS_COVERAGE = "use of STRATEGY_STOP_AT_COVERAGE"


def _in_words(name: str, value: str | None) -> str:
    if name == _TRACKS_COVERAGE:
        return f"STRATEGY_STOP_AT_COVERAGE {'set' if value == 'True' else 'unset'}"
    if name == "order" and value:
        return f"order {value.rpartition('.')[2] if value.startswith(_OURS) else value}"
    return f"{name} {value!r}"


def join(plan: Plan) -> tuple[RedisJob, int]:
    """Create or find the job, and return it with its number of shards."""
    options = plan.options
    if not options.job:
        raise StrategyError(
            "STRATEGY_REDIS_URL needs STRATEGY_JOB, a name that all workers of one crawl share. "
            "To crawl alone, take it out of the environment or the settings, or pass "
            "-s STRATEGY_REDIS_URL= with no value."
        )
    if options.site_budget and options.shard_by == "url":
        raise StrategyError('STRATEGY_SITE_BUDGET needs STRATEGY_SHARD_BY = "site".')
    assert options.redis_url is not None
    server = RedisJob(options.redis_url, options.job)
    order, tracks_coverage = signature(plan.strategy, options)
    mine = {
        "spider": plan.spider.name,
        "order": str(order),
        "STRATEGY_SHARD_BY": options.shard_by,
        "STRATEGY_SITE": options.site,
        _TRACKS_COVERAGE: str(tracks_coverage),
        "STRATEGY_SHARDS": str(options.shards),
    }
    with server.reachable():
        server.check_version()
        about = server.create(mine)
    if not is_set(plan.crawler.settings, "STRATEGY_SHARDS"):
        del mine["STRATEGY_SHARDS"]
    for name, value in mine.items():
        if about.get(name) != value:
            raise StrategyError(
                f"The job {options.job!r} has {_in_words(name, about.get(name))}, and this worker "
                f"has {_in_words(name, value)}. Use the same, or another STRATEGY_JOB."
            )
    if about.get("finished") == "1":
        logger.warning(
            "The job %r has already finished. To crawl again, choose another STRATEGY_JOB, or "
            "run: scrapy strategies delete --job %s",
            options.job,
            options.job,
        )
    return server, int(about["STRATEGY_SHARDS"])
