"""Which answers and errors are signs of an outage."""

from __future__ import annotations

from email.utils import parsedate_to_datetime
from time import time
from typing import NamedTuple

from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError
from scrapy.http import Response

OUTAGE_STATUSES = frozenset({429, 502, 503, 504})


class Symptom(NamedTuple):
    """A failed download that may be its host's fault."""

    name: str
    #: It is certainly the host's: the request has not even arrived.
    is_hosts: bool = False
    is_rate_limit: bool = False
    retry_after: float = 0.0


def of_response(response: Response) -> Symptom:
    return Symptom(f"HTTP {response.status}", False, response.status == 429, _retry_after(response))


def of_error(error: Exception) -> Symptom:
    is_hosts = isinstance(error, DownloadConnectionRefusedError | CannotResolveHostError)
    return Symptom(type(error).__name__, is_hosts)


def _retry_after(response: Response) -> float:
    text, sent = (
        (response.headers.get(name) or b"").decode("latin1") for name in ("Retry-After", "Date")
    )
    try:
        return (
            max(float(text), 0.0)
            if text.strip()[:1].isdigit() and ":" not in text
            else _until(text, sent)
        )
    except (ValueError, OverflowError):
        return 0.0


def _until(date: str, sent: str) -> float:
    """The host's clock may differ from ours."""
    now = parsedate_to_datetime(sent).timestamp() if sent else time()
    return max(parsedate_to_datetime(date).timestamp() - now, 0.0)
