"""A download that has failed, while it is not known whether its page or its host is at fault."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from time import time

import numpy as np
from scrapy.http import Response

from scrapy_strategies.graph.graph import FAILED, FETCHED, Graph
from scrapy_strategies.graph.state import view

_SECONDS = re.compile(r"[0-9]+(\.[0-9]*)?")
_LONGEST_SECONDS = 1e9
# A page's neighbours are the nearest that have been tried, in the order in which they were found.
_NEARBY, _NEIGHBOURS = 256, 4


@dataclass(eq=False)
class FailedDownload:
    page: object
    #: Pages of one section have the same callback and shape of URL, and tend to fail together.
    section: object
    #: 0 if there was no response.
    status: int
    name: str
    sent_at: float
    failed_at: float
    retry_after: float
    #: Hands the result on. It is told whether the host was at fault, and how long the page pauses.
    settle: Callable[[bool, float], None]
    #: Whether Scrapy has not retried it yet, and whether it would not retry it any more.
    is_first_attempt: bool
    is_last_attempt: bool
    #: It may be sent again without costing an attempt.
    is_repeatable: bool = True
    #: It is a retry that the user has given a priority, and so takes its turn at once.
    is_due: bool = False
    #: Its page has failed in an earlier run, or was found amid pages that have failed.
    is_suspect: bool = False
    #: How many requests the host has served that were sent after this one had failed.
    served_since: int = 0
    #: The host served a page of the same section while this one was waiting or on its way.
    has_served_sibling: bool = False

    @property
    def may_pass(self) -> bool:
        return may_pass(self.status)


def may_pass(status: int) -> bool:
    """Whether waiting may help even if only one page fails, unlike with a 403. 0 is no response."""
    return status in (0, 408, 429) or status >= 500


def is_hosts_status(status: int) -> bool:
    """Whether a host that is away, or has banned us, would answer like this."""
    return status == 403 or may_pass(status)


def is_suspect(graph: Graph, page: int) -> bool:
    """Whether a page has failed before, or lies between failed pages.

    Failures on one side only may be an outage.
    """
    flags = view(graph.flags)
    before, after = flags[max(page - _NEARBY, 0) : page][::-1], flags[page + 1 : page + _NEARBY]
    sides = (side[side & (FETCHED | FAILED) > 0][:_NEIGHBOURS] & FAILED for side in (before, after))
    counts = [np.count_nonzero(side) if side[:1].all() else 0 for side in sides]
    return bool(flags[page] & FAILED or (min(counts) and sum(counts) > _NEIGHBOURS))


def retry_after(response: Response) -> float:
    """Return the seconds that a response's Retry-After asks for, or 0."""
    text = _header(response, "Retry-After")
    if _SECONDS.fullmatch(text):
        return min(float(text), _LONGEST_SECONDS)
    until = _moment(text)
    if until is None:
        return 0.0
    now = _moment(_header(response, "Date")) or time()  # the host's clock may differ from ours
    return max(until - now, 0.0)


def _header(response: Response, name: str) -> str:
    return (response.headers.get(name) or b"").decode("latin1").strip()


def _moment(text: str) -> float | None:
    """An HTTP date is in UTC, also in the asctime form, which does not say so."""
    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError, OverflowError, IndexError:
        return None
