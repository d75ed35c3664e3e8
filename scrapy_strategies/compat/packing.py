"""What packing relies on: the slots of a request, and Scrapy's weak references to it."""

import sys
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

from scrapy_strategies.compat.request import HAS_IDS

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
} | ({"id": "_id", "parent_id": "parent_id"} if HAS_IDS else {})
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
        self.id = [each._id if HAS_IDS else 0 for each in requests]
        self.parent_id = [each.parent_id if HAS_IDS else None for each in requests]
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
    id: int = 0,
    parent_id: int | None = None,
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
    if HAS_IDS:
        request._id, request.parent_id = id, parent_id
    return request


def build_headers(entries: Any, encoding: str) -> Headers:
    """Build headers from entries that are already bytes and lists of bytes."""
    headers = dict.__new__(Headers)
    headers.encoding = encoding
    dict.update(headers, entries)
    return headers


def own_weakref_callbacks(cls: type) -> set[object]:
    """Return the callbacks of the weak references that Scrapy holds to a request or an item."""
    names = [*vars(httpobj).values(), *vars(request_utils).values()]
    caches: list[Any] = [each for each in names if isinstance(each, weakref.WeakKeyDictionary)]
    if issubclass(cls, trackref.object_ref):
        caches.append(trackref.live_refs.setdefault(cls, weakref.WeakKeyDictionary()))
    return {cache._remove for cache in caches}


def packing_obstacle() -> str | None:
    """Return why requests cannot be packed under this Scrapy and this Python, if they cannot."""
    if sys.implementation.name != "cpython" or sys.abi_info.free_threaded:
        return "this Python counts references in another way"
    try:
        difference = _difference()
    except (AttributeError, TypeError) as error:
        difference = str(error)
    return (
        difference and f"Scrapy {scrapy.__version__} keeps requests in another way ({difference})"
    )


def _difference() -> str | None:
    slots = {
        name
        for base in Request.__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }
    if Request.__dictoffset__:
        return "they have a __dict__"
    if changed := slots ^ {*SLOTS.values()}:
        return f"they have gained or lost {', '.join(sorted(changed))}"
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
