"""Requests as plain data. Reading one imports nothing, and calls nothing that it names."""

import datetime
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgpack
from itemadapter import ItemAdapter
from scrapy import Item, Request, Spider

from scrapy_strategies.errors import StrategyError
from scrapy_strategies.requests.fields import RequestFields, plain_text
from scrapy_strategies.requests.pickled import RequestCodec

_ITEM = 0
_COLLECTIONS: dict[int, Any] = {1: tuple, 2: set, 3: frozenset}
_FROM_TEXT: dict[int, tuple[type, Callable[[str], object]]] = {
    4: (int, int),
    5: (Decimal, Decimal),
    6: (datetime.date, datetime.date.fromisoformat),
    7: (datetime.datetime, datetime.datetime.fromisoformat),
}
_CODES = {cls: code for code, cls in _COLLECTIONS.items()}
_CODES |= {cls: code for code, (cls, _) in _FROM_TEXT.items()}
# Scrapy and scrapy-playwright import and call what a dotted name in these stands for.
_IMPORTED_META = ("referrer_policy", "playwright_page_init_callback")


def _loaded(module: str, name: str) -> Any:
    """Return a class from a module that this process has imported by itself."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) and found.__module__ == module else None


class PlainCodec(RequestCodec):
    def __init__(self, spider: Spider) -> None:
        super().__init__(spider)
        modules = [type(spider).__module__, *spider.settings.getlist("SPIDER_MODULES")]
        self._project = {module.partition(".")[0] for module in modules}

    def _class(self, path: str) -> type[Request]:
        module, _, name = path.rpartition(".")
        cls: type | None = _loaded(module, name)
        if cls is None or not issubclass(cls, Request):
            raise StrategyError(f"{path} is not a Request class that this worker has imported.")
        return cls

    def _dumps(self, fields: RequestFields) -> bytes:
        _check_meta(fields.meta)
        return self._pack(fields.as_list())

    def _loads(self, data: bytes) -> RequestFields:
        fields = RequestFields(*self._unpack(data))
        _check_meta(fields.meta)
        return fields

    def _pack(self, value: object) -> bytes:
        packed: bytes = msgpack.packb(value, default=self._to_extension, strict_types=True)
        return packed

    def _unpack(self, data: bytes) -> Any:
        return msgpack.unpackb(data, ext_hook=self._from_extension, strict_map_key=False)

    def _to_extension(self, value: Any) -> object:
        cls = type(value)
        code = _CODES.get(cls)
        if code in _COLLECTIONS:
            return msgpack.ExtType(code, self._pack(list(value)))
        # A named time zone would come back as a bare offset.
        if code and isinstance(getattr(value, "tzinfo", None), datetime.timezone | None):
            return msgpack.ExtType(code, str(value).encode())
        if type(text := plain_text(value)) is str:
            return text
        if self._item_class(cls.__module__, cls.__qualname__) is not cls:
            raise ValueError(f"it holds a {cls.__name__}, which is not plain data")
        fields = [cls.__module__, cls.__qualname__, dict(ItemAdapter(value))]
        return msgpack.ExtType(_ITEM, self._pack(fields))

    def _from_extension(self, code: int, data: bytes) -> object:
        if code in _COLLECTIONS:
            return _COLLECTIONS[code](self._unpack(data))
        if code in _FROM_TEXT:
            return _FROM_TEXT[code][1](data.decode())
        module, name, fields = self._unpack(data)
        cls = self._item_class(module, name)
        if cls is None:
            raise ValueError(f"{module}.{name} is not an item class of this project")
        if issubclass(cls, Item):
            return cls(fields)
        item = object.__new__(cls)
        for field in ItemAdapter.get_field_names_from_class(cls) or ():
            if field in fields:
                object.__setattr__(item, field, fields[field])
        return item

    def _item_class(self, module: str, name: str) -> Any:
        cls = _loaded(module, name)
        if cls is None or issubclass(cls, Item):
            return cls
        is_record = hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__attrs_attrs__")
        return cls if is_record and module.partition(".")[0] in self._project else None


def _check_meta(meta: dict[str, Any] | None) -> None:
    for key in _IMPORTED_META:
        if meta and "." in str(meta.get(key)):
            raise ValueError(f"meta[{key!r}] names code")
