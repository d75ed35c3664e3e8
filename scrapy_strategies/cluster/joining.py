"""Checks that a worker and the job that it joins agree."""

import logging
from hashlib import blake2b
from typing import NamedTuple

from scrapy_strategies.checkpoint.store import FORMAT_VERSION
from scrapy_strategies.cluster.server import RedisJob
from scrapy_strategies.cluster.tables import RedisTables
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.frontier.scoring import signature
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.rounds.summary import Rounds, read_summaries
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


def _allowed_domains(plan: Plan) -> str:
    """A worker would drop the requests that others have made for a domain that it lacks."""
    domains = sorted({str(each) for each in getattr(plan.spider, "allowed_domains", None) or ()})
    text = " ".join(domains)
    if len(text) <= 200:
        return text
    return f"{len(domains)} domains, hash {blake2b(text.encode(), digest_size=8).hexdigest()}"


class Joined(NamedTuple):
    server: RedisJob
    shards: int
    #: No other worker is running, so this one begins a new run of the job.
    is_resumed: bool
    #: How often the job has read start() anew after it had finished.
    restarts: int
    rounds: Rounds
    starts_again_with_cookies: bool


def join(plan: Plan) -> Joined:
    """Create or find the job."""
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
    order, tracks_coverage, *_ = signature(plan.strategy, options)
    mine = {
        "spider": plan.spider.name,
        "order": str(order),
        "STRATEGY_SHARD_BY": options.shard_by,
        "STRATEGY_SITE": options.site,
        _TRACKS_COVERAGE: str(tracks_coverage),
        "STRATEGY_SHARDS": str(options.shards),
        "allowed_domains": _allowed_domains(plan),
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
    with server.reachable():
        return _begin_run(server, options.round)


def _begin_run(server: RedisJob, label: str | None) -> Joined:
    """Workers that start together all write the same values here, so that none has to win."""
    is_alone = not server.responsive_workers()
    earlier, about = server.round_labels(), server.about()
    rounds = Rounds(earlier, read_summaries(RedisTables(server))).with_label(label)
    labels, shards = rounds.labels, int(about["STRATEGY_SHARDS"])
    if not is_alone and about["format"] != str(FORMAT_VERSION):
        raise StrategyError(
            f"Workers of an earlier release are running the job {server.name!r}. Stop them all, "
            "and then start the upgraded ones."
        )
    if not is_alone and labels != earlier:
        present = f"the round {earlier[-1]!r}" if earlier else "no round"
        raise StrategyError(
            f"The job {server.name!r} has workers that are in {present}. Stop them before "
            f"beginning the round {labels[-1]!r}."
        )
    is_resumed = is_alone and "seeded" in about and labels == earlier
    has_finished = about.get("finished") == "1"
    restarts = int(about.get("restarts", 0)) + (is_resumed and has_finished and not labels)
    changes: dict[str, object] = {"format": FORMAT_VERSION}
    if is_resumed:
        changes |= {"runs": int(about.get("runs", 0)) + 1, "restarts": restarts, "finished": 0}
    if labels != earlier:
        server.begin_round(len(labels), labels[-1], shards)
        logger.info("%s", rounds.greeting())
    elif has_finished and labels:
        logger.warning("%s", rounds.reminder())
    elif has_finished:
        logger.warning(
            "The job %r has already finished, so only start_urls and new or failed pages are "
            "fetched. To revisit the others, give STRATEGY_ROUND a new label.",
            server.name,
        )
    server.update(changes)
    has_cookies = is_resumed and has_finished and "cookies" in about
    return Joined(server, shards, is_resumed, restarts, rounds, has_cookies)
