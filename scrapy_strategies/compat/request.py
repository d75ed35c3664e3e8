"""The private attributes of a request."""

from __future__ import annotations

import weakref
from operator import attrgetter
from typing import Any

from scrapy import Request
from scrapy.http import Headers
from scrapy.utils import httpobj, trackref
from scrapy.utils import request as request_utils

#: These read several attributes of a request in one step, without creating the empty ones.
request_parts = attrgetter("_headers", "_cookies", "_flags", "_cb_kwargs", "_meta")
request_url_and_id = attrgetter("_url", "_id")
request_shape = attrgetter(
    *("priority", "parent_id", "_body"),
    *("__class__", "callback", "errback", "method", "_encoding", "dont_filter"),
)


def build_request(
    cls: type[Request],
    url: str,
    callback: Any,
    errback: Any,
    method: str,
    encoding: str,
    dont_filter: bool,
    priority: int,
    body: bytes,
    headers: Any,
    cookies: Any,
    flags: Any,
    cb_kwargs: dict[str, Any] | None,
    meta: dict[str, Any] | None,
    request_id: int,
    parent_id: int | None,
) -> Request:
    """Build a request from the parts of an earlier one, which need no checking or escaping."""
    request = cls.__new__(cls)
    request._url = url
    request.callback = callback
    request.errback = errback
    request.method = method
    request._encoding = encoding
    request.dont_filter = dont_filter
    request.priority = priority
    request._body = body
    request._headers = None
    if headers:
        request._headers = built = dict.__new__(Headers)
        built.encoding = encoding
        dict.update(built, headers)
    request._cookies = cookies
    request._flags = flags
    request._cb_kwargs = cb_kwargs
    request._meta = meta
    request._id = request_id
    request.parent_id = parent_id
    return request


def own_weakref_callbacks(cls: type[Request]) -> set[object]:
    """Return the callbacks of the weak references that Scrapy's caches hold to a request."""
    caches: list[Any] = [
        httpobj._entries_by_object,
        request_utils._fingerprint_cache,
        trackref.live_refs.setdefault(cls, weakref.WeakKeyDictionary()),
    ]
    return {cache._remove for cache in caches}
