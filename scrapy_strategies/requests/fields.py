"""The fields of a request, as packing and the codecs see them."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from lxml.etree import _ElementUnicodeResult
from scrapy import Request
from scrapy.utils.misc import arg_to_iter

from scrapy_strategies.compat.request import build_headers, build_request, field_reader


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
    id: int
    parent_id: int | None
    #: The attributes that a subclass of Request adds.
    extra: dict[str, Any] | None = None

    @classmethod
    def of(cls, request: Request) -> RequestFields:
        self = cls(*_read_request(request))
        self.headers = dict(dict.items(self.headers)) if self.headers else None
        if self.meta and "link_text" in self.meta:
            self.meta = self.meta | {"link_text": plain_text(self.meta["link_text"])}
        if type(request) is not Request:
            names = [*_own_slots(type(request)), *getattr(request, "__dict__", ())]
            self.extra = {name: getattr(request, name) for name in names if hasattr(request, name)}
        return self

    def as_list(self) -> list[Any]:
        return [*_read_all(self)]

    def build(self, cls: type[Request], callback: Any, errback: Any) -> Request:
        request = build_request(
            cls,
            callback,
            errback,
            self.url,
            self.method,
            self.encoding,
            self.dont_filter,
            self.priority,
            self.body,
            build_headers(self.headers, self.encoding) if self.headers else None,
            self.cookies,
            self.flags,
            self.cb_kwargs,
            self.meta,
            self.id,
            self.parent_id,
        )
        if self.extra:
            for name, value in self.extra.items():
                object.__setattr__(request, name, value)
        return request


_NAMES = [field.name for field in fields(RequestFields)]
_read_all = attrgetter(*_NAMES)
_read_request = field_reader(*(name for name in _NAMES if name != "extra"))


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
