"""Failed pages: which have met a login page, and what the closing log says of them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from urllib.parse import parse_qsl, urljoin, urlsplit

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.graph.records import Outcome
from scrapy_strategies.urls import public_url

logger = logging.getLogger(__name__)

LOGIN_REQUIRED = "login required"
EXAMPLES, REASONS = 3, 10


# A whole segment, such as /login, /users/sign_in or /wp-login.php; not the end of a product's slug.
_LOGIN_PATH = re.compile(
    r"(?i)/((wp|users?|members?|customer|account|auth|admin)[-_.])?"
    r"((log|sign)[-_]?(in|on)|sso|authorize)(\.\w+)?(/|$)"
)
_COME_BACK_KEY = re.compile(r"(?i)next|return|continue|came_?from|destination|redirect(?!ed)|back")


def asks_for_login(url: str, redirect: str) -> bool:
    """Whether a redirect from *url* leads to a login page."""
    try:
        return _asks_for_login(url, redirect)
    except ValueError:  # a URL in the query can be anything
        return False


def _asks_for_login(url: str, redirect: str) -> bool:
    source, target = urlsplit(url), urlsplit(redirect)
    if _LOGIN_PATH.search(source.path) or source.path == target.path:
        return False
    if _LOGIN_PATH.search(target.path):
        return True
    # In any language, a login page is told where to send the visitor back to.
    return any(
        _COME_BACK_KEY.match(key) and value.startswith(("/", "http")) and urljoin(url, value) == url
        for key, value in parse_qsl(target.query)
    )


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
