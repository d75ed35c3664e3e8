"""The ``strategy/*`` stats and the periodic log line."""

import logging
from typing import Any

from scrapy.utils.asyncio import create_looping_call

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.learned import largest_kinds, telling_words
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.plan import Plan

logger = logging.getLogger(__name__)

UPDATE_SECONDS = 1.0
LOGGED_KINDS, LOGGED_WORDS = 15, 10


class Progress:
    """Sums up the frontiers each second."""

    def __init__(self, plan: Plan, job: Job) -> None:
        self._plan = plan
        self._job = job
        self._loops: list[tuple[Any, float]] = [(create_looping_call(self._update), UPDATE_SECONDS)]
        interval = plan.crawler.settings.getfloat("LOGSTATS_INTERVAL")
        if interval:
            self._loops.append((create_looping_call(self._log), interval))

    def open(self) -> None:
        self._update()
        for loop, interval in self._loops:
            loop.start(interval, now=False)

    def close(self) -> None:
        for loop, _ in self._loops:
            if loop.running:
                loop.stop()
        self._update()
        frontiers = [shard.frontier for shard in self._job.shards]
        self._log_what_was_learned(frontiers)
        scorings = [each.scoring for each in frontiers]
        if any(each.unrecalled for each in scorings) and not any(
            each.recalled for each in scorings
        ):
            logger.warning("STRATEGY_PRIOR lists none of the pages that this run has found.")

    def _update(self) -> dict[str, float]:
        frontiers = [shard.frontier for shard in self._job.shards]
        figures: dict[str, float] = {
            "fetched": sum(each.graph.pages_fetched for each in frontiers),
            "waiting": sum(
                each.waiting + max(each.left_out - each.site_budget.over_count, 0)
                for each in frontiers
            ),
            "sites": len(frontiers[0].graph.sites)
            if len(frontiers) == 1
            else _sites_fetched(frontiers),
            "failed": sum(each.failures.count for each in frontiers),
            "links": sum(each.graph.counts["links"] for each in frontiers),
        }
        occasional = {
            "recomputations": sum(each.refreshes for each in frontiers),
            "over_budget": sum(each.site_budget.over_count for each in frontiers),
            "traps": sum(len(each.guard.named) for each in frontiers if each.guard),
        }
        figures |= {name: value for name, value in occasional.items() if value}
        coverage = self._job.coverage()
        if coverage is not None:
            figures["coverage"] = coverage
        for name, value in figures.items():
            self._plan.crawler.stats.set_value(f"strategy/{name}", value)
        return figures

    def _log_what_was_learned(self, frontiers: list[Frontier]) -> None:
        kinds = largest_kinds(frontiers, LOGGED_KINDS)
        if kinds:
            line = "\n  {}: {:,} fetched, {:,} items, {:,} waiting"
            lines = "".join(line.format(*kind) for kind in kinds)
            logger.info("The largest kinds of page:%s", lines, extra={"spider": self._plan.spider})
        for effect, words in telling_words(frontiers, LOGGED_WORDS).items():
            if words:
                logger.info("Words that %s the chance of an item: %s", effect, ", ".join(words))

    def _log(self) -> None:
        figures = self._update()
        logger.info(
            "Frontier: %(fetched)d fetched, %(waiting)d waiting, %(sites)d sites, %(links)d links"
            + (", coverage at least %(coverage).3f" if "coverage" in figures else ""),
            figures,
            extra={"spider": self._plan.spider},
        )


def _sites_fetched(frontiers: list[Frontier]) -> int:
    """A worker's shard also knows the sites that it only links to."""
    return sum(each.site_budget.sites_fetched() for each in frontiers)
