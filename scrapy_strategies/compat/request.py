"""The few fields of a saved request that Scrapy's constructor cannot restore."""

from typing import Any

from scrapy import Request

_BLANK = Request("data:,")
#: Requests have had an ``id`` and a ``parent_id`` since Scrapy 2.20.
HAS_IDS = hasattr(_BLANK, "parent_id")
#: Before Scrapy 2.15 a request has no slots, and its ``__dict__`` holds these.
BASE_ATTRIBUTES = frozenset(getattr(_BLANK, "__dict__", ()))


def ids_of(request: Request) -> tuple[int | None, int | None]:
    return (request.id, request.parent_id) if HAS_IDS else (None, None)


def restore(request: Any, url: str, id: int | None, parent_id: int | None) -> None:
    """Give a new request the ids of an earlier one, and its URL, which is escaped already."""
    request._url = url
    if HAS_IDS and id is not None:
        request._id, request.parent_id = id, parent_id
