"""What a job with rounds stores for each page, beside its request."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass
class PageRecord:
    """It stays in the store, and is read when its page is linked or fetched."""

    #: A hash of what the page's request gives its callback, and how many values that is.
    work: int = 0
    carries: int = 0
    #: Hashes of the callback that has made that request, and of its own.
    maker: int = 0
    callback: int = 0
    #: Whether that request came from a redirect, and not from a link.
    is_redirect: bool = False
    #: The sitemap's last lastmod for the page, and the one that it had at its last visit.
    lastmod: float | None = None
    visited_lastmod: float | None = None
    status: int = 0
    items: int = 0
    #: A hash of the pages that it links to; and those pages, if not the same as at its first visit.
    links_hash: int = 0
    links: list[int] | None = None
    #: The page that it redirected to at its last visit, or the URL if that was not followed.
    leads_to: int | str | None = None
    #: For each of its requests: the round of its last visit, and the hashes of the items delivered.
    delivered: dict[str, list[Any]] = field(default_factory=dict)
    #: For a sample of the pages, a hash of each field of their items.
    fields: dict[str, int] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        given = {
            name: value for name, value in vars(self).items() if value != getattr(_EMPTY, name)
        }
        return json.dumps(given, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> PageRecord:
        return cls(**json.loads(data))


_EMPTY = PageRecord()


def record_key(page: int) -> int:
    """Records are stored among the requests, under negative numbers. This also undoes itself."""
    return -1 - page
