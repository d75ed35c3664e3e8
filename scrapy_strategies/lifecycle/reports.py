"""What the closing log says of failed pages."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.graph.records import Outcome
from scrapy_strategies.urls import public_url

logger = logging.getLogger(__name__)

LOGIN_REQUIRED = "login required"
EXAMPLES, REASONS = 3, 10


class FailureReport:
    """Remembers a few URLs for each reason, since the frontier has only numbers."""

    def __init__(self, is_saved: bool) -> None:
        self._remedy = "Failed pages stay in the job, and the same command tries them again."
        if not is_saved:
            self._remedy = "With JOBDIR set, a later run would try failed pages again."
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, outcome: Outcome) -> None:
        examples, url = self._examples[outcome.error], public_url(outcome.visit.url)
        if outcome.error == LOGIN_REQUIRED and not examples:
            logger.warning(
                "%s asks for a login; the session may have ended. Such pages count as failed. %s",
                url,
                self._remedy,
            )
        if len(examples) < EXAMPLES:
            examples.append(url)

    def log(self, frontiers: Iterable[Frontier]) -> None:
        counts = sum((each.failures.by_reason() for each in frontiers), Counter[str]())
        lines = [
            f"\n  {reason}: {count:,}" + "".join(f" {url}" for url in self._examples[reason])
            for reason, count in counts.most_common(REASONS)
        ]
        if counts:
            total = counts.total()
            subject = "1 page has" if total == 1 else f"{total:,} pages have"
            logger.warning("%s failed. %s%s", subject, self._remedy, "".join(lines))
