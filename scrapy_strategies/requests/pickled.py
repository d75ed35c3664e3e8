"""Requests as bytes that another process can read."""

from __future__ import annotations

import inspect
import pickle
from types import FunctionType
from typing import Any

from scrapy import Request, Spider
from scrapy.utils.misc import load_object

from scrapy_strategies.compat.request import build_request, request_parts
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.lifecycle.shard import holds_browser_page
from scrapy_strategies.requests.packed import own_slots, plain_text

#: Where meta is among the fields that are saved.
META_FIELD = 10


class RequestCodec:
    """Pickles, as Scrapy's own disk queues do. A request's *kind* names its class and callbacks."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._methods: dict[str, Any] = {"": None}
        for name, function in inspect.getmembers_static(type(spider)):
            if not name.startswith("__") and isinstance(function, FunctionType | classmethod):
                self._methods[name] = function.__get__(spider, type(spider))
        self._names = {method: name for name, method in self._methods.items()}
        self._resolved: dict[str, tuple[type[Request], Any, Any]] = {}

    def encode(self, request: Request) -> tuple[str, bytes]:
        """Return the kind and the data. Raises some exception if the request cannot be saved."""
        if holds_browser_page(request):
            raise ValueError("it holds an open browser page")
        cls = type(request)
        try:
            kind = f"{self._names[request.callback]} {self._names[request.errback]} "
        except KeyError:
            raise ValueError("its callback or errback is not a method of the spider") from None
        extra = None
        if cls is not Request:
            kind += f"{cls.__module__}.{cls.__qualname__}"
            if self.resolve(kind)[0] is not cls:
                raise ValueError("its class cannot be imported")
            names = [*own_slots(cls), *getattr(request, "__dict__", ())]
            extra = {name: getattr(request, name) for name in names if hasattr(request, name)}
        headers, cookies, flags, cb_kwargs, meta = request_parts(request)
        if meta and "link_text" in meta:
            meta = meta | {"link_text": plain_text(meta["link_text"])}
        fields = [
            request.url,
            request.method,
            request.encoding,
            request.dont_filter,
            request.priority,
            request.body,
            dict(dict.items(headers)) if headers else None,
            cookies,
            flags,
            cb_kwargs,
            meta,
            request.id,
            request.parent_id,
            extra,
        ]
        return kind, self._dumps(fields)

    def decode(self, kind: str, data: bytes) -> Request:
        cls, callback, errback = self.resolve(kind)
        url, *fields, extra = self._loads(data)
        request = build_request(cls, url, callback, errback, *fields)
        for name, value in (extra or {}).items():
            object.__setattr__(request, name, value)
        return request

    def resolve(self, kind: str) -> tuple[type[Request], Any, Any]:
        """Return the class, the callback and the errback of a kind of request."""
        if kind not in self._resolved:
            *names, path = kind.split(" ")
            for name in names:
                if name not in self._methods:
                    raise StrategyError(
                        f"Saved requests call {type(self._spider).__name__}.{name}(), which no "
                        f"longer exists. If it was renamed, add `{name} = new_name` to the class."
                    )
            callback, errback = (self._methods[name] for name in names)
            self._resolved[kind] = self._class(path) if path else Request, callback, errback
        return self._resolved[kind]

    def _class(self, path: str) -> type[Request]:
        try:
            cls: type[Request] = load_object(path)
        except (ImportError, NameError, ValueError):
            raise StrategyError(
                f"Saved requests are of class {path}, which is gone. If it was moved or renamed, "
                "import it under its old name."
            ) from None
        return cls

    def _dumps(self, fields: list[Any]) -> bytes:
        return pickle.dumps(fields, protocol=5)

    def _loads(self, data: bytes) -> Any:
        return pickle.loads(data)
