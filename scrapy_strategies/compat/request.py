"""The private attributes of a request, and Scrapy's weak references to requests and items."""

import weakref
from collections.abc import Callable
from operator import attrgetter
from types import MemberDescriptorType
from typing import Any

import scrapy
from scrapy import Request
from scrapy.http import Headers
from scrapy.utils import httpobj, trackref
from scrapy.utils import request as request_utils

from scrapy_strategies.errors import StrategyError

#: The slot behind each field of a request.
SLOTS = {
    "url": "_url",
    "callback": "callback",
    "errback": "errback",
    "method": "method",
    "encoding": "_encoding",
    "dont_filter": "dont_filter",
    "priority": "priority",
    "body": "_body",
    "headers": "_headers",
    "cookies": "_cookies",
    "flags": "_flags",
    "cb_kwargs": "_cb_kwargs",
    "meta": "_meta",
    "id": "_id",
    "parent_id": "parent_id",
}
#: The fields that most requests do not use.
OPTIONAL_FIELDS = "cb_kwargs", "body", "cookies", "flags"


def field_reader(*fields: str) -> Callable[[Request], Any]:
    """Return a function that reads these fields in one step. An unused container reads as None."""
    return attrgetter(*(SLOTS[field] for field in fields))


class RequestColumns:
    """The fields that most requests use, as a list for each. Faster than ``field_reader``."""

    def __init__(self, requests: list[Request]) -> None:
        self.url = [each._url for each in requests]
        self.callback = [each.callback for each in requests]
        self.errback = [each.errback for each in requests]
        self.method = [each.method for each in requests]
        self.encoding = [each._encoding for each in requests]
        self.dont_filter = [each.dont_filter for each in requests]
        self.priority = [each.priority for each in requests]
        self.headers = [each._headers for each in requests]
        self.meta = [each._meta for each in requests]
        self.id = [each._id for each in requests]
        self.parent_id = [each.parent_id for each in requests]
        #: Whether a request uses any of ``OPTIONAL_FIELDS``.
        self.has_optional = [
            each._body != b""
            or each._cb_kwargs is not None
            or each._cookies is not None
            or each._flags is not None
            for each in requests
        ]


def build_request(
    cls: type[Request],
    callback: Any,
    errback: Any,
    url: str,
    method: str,
    encoding: str,
    dont_filter: bool,
    priority: int,
    body: bytes,
    headers: Headers | None,
    cookies: Any,
    flags: Any,
    cb_kwargs: dict[str, Any] | None,
    meta: dict[str, Any] | None,
    id: int,
    parent_id: int | None,
) -> Request:
    """Build a request from the fields of an earlier one, which need no checking or escaping."""
    request = cls.__new__(cls)
    request._url = url
    request.callback = callback
    request.errback = errback
    request.method = method
    request._encoding = encoding
    request.dont_filter = dont_filter
    request.priority = priority
    request._body = body
    request._headers = headers
    request._cookies = cookies
    request._flags = flags
    request._cb_kwargs = cb_kwargs
    request._meta = meta
    request._id = id
    request.parent_id = parent_id
    return request


def build_headers(entries: Any, encoding: str) -> Headers:
    """Build headers from entries that are already bytes and lists of bytes."""
    headers = dict.__new__(Headers)
    headers.encoding = encoding
    dict.update(headers, entries)
    return headers


def own_weakref_callbacks(cls: type) -> set[object]:
    """Return the callbacks of the weak references that Scrapy holds to a request or an item."""
    caches: list[Any] = [httpobj._entries_by_object, request_utils._fingerprint_cache]
    if issubclass(cls, trackref.object_ref):
        caches.append(trackref.live_refs.setdefault(cls, weakref.WeakKeyDictionary()))
    return {cache._remove for cache in caches}


def check_request_class() -> None:
    """Raise StrategyError unless this Scrapy keeps a request in the way that this file expects."""
    try:
        difference = _difference()
    except (AttributeError, TypeError) as error:
        difference = str(error)
    if difference:
        raise StrategyError(
            f"scrapy-strategies cannot store the requests of Scrapy {scrapy.__version__}: "
            f"{difference}. Upgrade scrapy-strategies, or install Scrapy 2.20."
        )


def _difference() -> str | None:
    slots = {
        name
        for base in Request.__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) or name == "__dict__"
    }
    if changed := slots ^ {*SLOTS.values()}:
        return f"Request has gained or lost {', '.join(sorted(changed))}"
    request = Request("http://example.com/", headers={"Name": "value"})
    built = build_headers({b"Name": [b"value"]}, request.encoding)
    if built != request.headers or vars(built) != vars(request.headers):
        return "Headers has other contents"
    request_utils.fingerprint(request)
    httpobj.urlparse_cached(request)
    callbacks = {reference.__callback__ for reference in weakref.getweakrefs(request)}
    if not callbacks <= own_weakref_callbacks(Request):
        return "it has an unknown cache of weak references to requests"
    return None
