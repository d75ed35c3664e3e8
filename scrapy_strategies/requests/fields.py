"""The fields of a request, as the codecs see them."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from lxml.etree import _ElementUnicodeResult
from scrapy import Request
from scrapy.utils.misc import arg_to_iter

from scrapy_strategies.compat.request import BASE_ATTRIBUTES, ids_of, restore


@dataclass(slots=True)
class RequestFields:
    """All of a request but its class and callbacks. The order is part of the job format."""

    url: str
    method: str
    encoding: str
    dont_filter: bool
    priority: int
    body: bytes
    headers: dict[bytes, list[bytes]] | None
    cookies: Any
    flags: list[str] | None
    cb_kwargs: dict[str, Any] | None
    meta: dict[str, Any] | None
    id: int | None
    parent_id: int | None
    #: The attributes that a subclass of Request adds.
    extra: dict[str, Any] | None = None

    @classmethod
    def of(cls, request: Request) -> RequestFields:
        meta = request.meta
        if "link_text" in meta:
            meta = meta | {"link_text": plain_text(meta["link_text"])}
        names = [*getattr(request, "__dict__", ())]
        if type(request) is not Request:
            names += _own_slots(type(request))
        extra = [name for name in names if name not in BASE_ATTRIBUTES and hasattr(request, name)]
        return cls(
            request.url,
            request.method,
            request.encoding,
            request.dont_filter,
            request.priority,
            request.body,
            dict(dict.items(request.headers)) or None,
            request.cookies or None,
            request.flags or None,
            request.cb_kwargs or None,
            meta or None,
            *ids_of(request),
            {name: getattr(request, name) for name in extra} or None,
        )

    def as_list(self) -> list[Any]:
        return [*_read_all(self)]

    def build(self, cls: type[Request], callback: Any, errback: Any) -> Request:
        return self.fill(cls.__new__(cls), callback, errback)

    def fill(self, request: Request, callback: Any, errback: Any) -> Request:
        """A subclass's own constructor may need other arguments, so only Scrapy's runs."""
        Request.__init__(
            request,
            "data:,",
            callback=callback,
            errback=errback,
            encoding=self.encoding,
            body=self.body,
            headers=self.headers,
            cookies=self.cookies,
            flags=self.flags,
            cb_kwargs=self.cb_kwargs,
            meta=self.meta,
            dont_filter=self.dont_filter,
        )
        request.method, request.priority = self.method, self.priority  # as they were, unchecked
        restore(request, self.url, self.id, self.parent_id)
        for name, value in (self.extra or {}).items():
            object.__setattr__(request, name, value)
        return request


_read_all = attrgetter(*(field.name for field in fields(RequestFields)))


def holds_browser_page(request: Request) -> bool:
    return request.meta.get("playwright_page") is not None


def plain_text(value: object) -> object:
    """Link texts are lxml's subclass of str, with nothing more to them."""
    if type(value) is _ElementUnicodeResult and value.getparent() is None:
        return str(value)
    return value


def _own_slots(cls: type[Request]) -> list[str]:
    bases = [base for base in cls.__mro__ if base not in Request.__mro__]
    return [name for base in bases for name in arg_to_iter(vars(base).get("__slots__"))]
