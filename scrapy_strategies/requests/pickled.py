"""Requests as bytes that another process can read."""

import inspect
import pickle
from io import BytesIO
from types import FunctionType
from typing import Any

from scrapy import Request, Spider
from scrapy.utils.misc import load_object

from scrapy_strategies.errors import StrategyError
from scrapy_strategies.requests.fields import RequestFields, holds_browser_page


def fill_inner_request(request: Request, state: tuple[list[Any], Any, Any]) -> None:
    """Saved jobs call this by its name and module."""
    fields, callback, errback = state
    RequestFields(*fields).fill(request, callback, errback)


class _Pickler(pickle.Pickler):
    """Saves a request within ``meta`` by its fields, since each Scrapy lays it out differently."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Request):
            return NotImplemented
        state = RequestFields.of(value).as_list(), value.callback, value.errback
        return object.__new__, (type(value),), state, None, None, fill_inner_request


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
        if cls is not Request:
            kind += f"{cls.__module__}.{cls.__qualname__}"
            if self.resolve(kind)[0] is not cls:
                raise ValueError("its class cannot be imported")
        return kind, self._dumps(RequestFields.of(request))

    def decode(self, kind: str, data: bytes) -> Request:
        cls, callback, errback = self.resolve(kind)
        return self._loads(data).build(cls, callback, errback)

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
        except ImportError, NameError, ValueError:
            raise StrategyError(
                f"Saved requests are of class {path}, which is gone. If it was moved or renamed, "
                "import it under its old name."
            ) from None
        return cls

    def _dumps(self, fields: RequestFields) -> bytes:
        _Pickler(data := BytesIO(), protocol=5).dump(fields.as_list())
        return data.getvalue()

    def _loads(self, data: bytes) -> RequestFields:
        return RequestFields(*pickle.loads(data))
