"""Items as the job stores and compares them: as JSON, with the values that a feed would have."""

import json
import logging
import struct
from collections.abc import Collection, Mapping, Set
from enum import Enum
from hashlib import blake2b
from typing import Any, NamedTuple

from itemadapter import ItemAdapter
from scrapy import Request
from scrapy.http import Response
from scrapy.utils.serialize import ScrapyJSONEncoder

logger = logging.getLogger(__name__)

_HEAD = struct.Struct("<8sHH")
_PLAIN = {str, int, float, bool, type(None)}
_DEEPEST = 50
# A media pipeline's result. Its "status" turns from "downloaded" to "uptodate" by itself.
_MEDIA_RESULT = {"url", "path", "checksum", "status"}
_feed_value = ScrapyJSONEncoder().default
_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_sorted = json.JSONEncoder(separators=(",", ":"), check_circular=False, sort_keys=True).encode


class StoredItem(NamedTuple):
    """A row of the tables GIVEN and REPORTED."""

    page: bytes
    #: The round in which its page was downloaded; and the first that has missed it, or 0.
    downloaded_in: int
    missing_since: int
    #: The name of its class, which keeps apart a product and a review that have the same id.
    kind: str
    callback: str
    fields: dict[str, Any]

    def row(self) -> tuple[bytes, bytes]:
        text = _compact(self[3:]).encode()
        return blake2b(self.page + text, digest_size=8).digest(), _HEAD.pack(*self[:3]) + text

    @classmethod
    def of(cls, data: bytes) -> StoredItem:
        return cls(*_HEAD.unpack_from(data), *json.loads(data[_HEAD.size :]))


def compared(value: Any, ignored: Collection[str]) -> Any:
    """Return a plain value without the fields that do not count, at any depth."""
    if type(value) is list:
        return [compared(each, ignored) for each in value]
    if type(value) is not dict:
        return value
    left_out = [*ignored, "status"] if value.keys() >= _MEDIA_RESULT else ignored
    return {
        name: each if type(each) in _PLAIN else compared(each, ignored)
        for name, each in value.items()
        if name not in left_out
    }


def digest(value: object) -> int:
    return int.from_bytes(blake2b(_sorted(value).encode(), digest_size=8).digest())


class PlainItems:
    """Turns items into plain values, and names the fields whose values JSON cannot hold."""

    def __init__(self, ignored: Collection[str]) -> None:
        self._named = set(ignored)

    def fields(self, item: Any) -> dict[str, Any]:
        plain = self._plain(item, "", 0)
        return plain if type(plain) is dict else {"value": plain}

    def _plain(self, value: Any, field: str, depth: int) -> Any:
        if type(value) in _PLAIN:
            return value
        if depth > _DEEPEST:
            return self._stand_in(value, field, "...")
        if isinstance(value, list | tuple):
            return [self._plain(each, field, depth + 1) for each in value]
        if isinstance(value, Mapping) or ItemAdapter.is_item(value):
            fields: Any = value if isinstance(value, Mapping) else ItemAdapter(value)
            return {str(key): self._plain(fields[key], str(key), depth + 1) for key in fields}
        if isinstance(value, Set):
            return sorted((self._plain(each, field, depth + 1) for each in value), key=_sorted)
        if isinstance(value, Enum):
            return self._plain(value.value, field, depth + 1)
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="backslashreplace")
        if hasattr(value, "tolist"):  # NumPy's arrays and numbers
            return self._plain(value.tolist(), field, depth + 1)
        return self._text(value, field)

    def _text(self, value: object, field: str) -> str:
        if isinstance(value, Request | Response):
            return self._stand_in(value, field, f"<{type(value).__name__} {value.url}>")
        try:
            return str(_feed_value(value))
        except TypeError:
            text = str(value)
        if " at 0x" in text:  # an address differs in each run
            return self._stand_in(value, field, f"<{type(value).__name__}>")
        return text

    def _stand_in(self, value: object, field: str, text: str) -> str:
        if field not in self._named:
            self._named.add(field)
            logger.warning(
                "The item field %r holds a %s, which JSON cannot hold, so a round does not see "
                "its changes. STRATEGY_IGNORE_FIELDS = [%r] ends this warning.",
                field,
                type(value).__name__,
                field,
            )
        return text
