"""Waiting requests in memory, as bytes wherever that loses nothing."""

from __future__ import annotations

import marshal
import weakref
from array import array
from itertools import accumulate
from typing import Any

from lxml.etree import _ElementUnicodeResult
from scrapy import Request, Spider
from scrapy.http import Headers
from scrapy.utils.misc import arg_to_iter

from scrapy_strategies import _engine

BLOCK = 128
# A larger value may be one object that many requests share, which packing would copy.
_LARGEST_RECORD = 4096
_MOST_KINDS = 10_000
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


class _Mutable(Exception):
    pass


def plain_text(value: object) -> object:
    """Link texts are lxml's subclass of str, with nothing more to them."""
    if type(value) is _ElementUnicodeResult and value.getparent() is None:
        return str(value)
    return value


def _frozen(value: object) -> Any:
    if type(value) in _ATOMS:
        return value
    if type(value) is tuple:
        return tuple(map(_frozen, value))
    if type(text := plain_text(value)) is str:
        return text
    raise _Mutable


def own_slots(cls: type[Request]) -> list[str]:
    """Return the attributes that a subclass of Request adds in ``__slots__``."""
    bases = [base for base in cls.__mro__ if base not in Request.__mro__]
    return [name for base in bases for name in arg_to_iter(vars(base).get("__slots__"))]


class _Block:
    """The records of ``BLOCK`` consecutive tickets, followed by the parts that they share."""

    __slots__ = ("data", "ends", "first_id", "packed", "repack_at")

    def __init__(self, first_id: int) -> None:
        self.first_id = first_id

    def fill(self, records: list[bytes]) -> None:
        self.data = b"".join(records)
        self.ends = array("I", accumulate(map(len, records), initial=0))
        self.packed = bytearray(map(bool, records[:BLOCK]))
        self.repack_at = self.packed.count(1) // 4

    def record(self, index: int) -> bytes:
        return self.data[self.ends[index] : self.ends[index + 1]]

    def repack(self) -> None:
        kept = [*self.packed, *[1] * (len(self.ends) - 1 - BLOCK)]
        self.fill([self.record(index) if keep else b"" for index, keep in enumerate(kept)])


class PackedRequests:
    """Requests by ticket. They are packed a block at a time, once they have waited a little."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._live: dict[int, Request] = {}
        self._blocks: dict[int, _Block] = {}
        self._young: list[int] = []
        self._kinds: list[tuple[Any, ...]] = []
        self._kind_numbers: dict[tuple[Any, ...], int] = {}
        self._own_callbacks: dict[type[Request], set[object]] = {}

    def put(self, ticket: int, request: Request) -> None:
        self._live[ticket] = request
        young = self._young
        if not young or ticket // BLOCK > young[-1]:
            young.append(ticket // BLOCK)
            if len(young) > 2:
                self._pack_block(young.pop(0))

    def take(self, ticket: int) -> Request:
        request = self._live.pop(ticket, None)
        if request is not None:
            return request
        number, index = divmod(ticket, BLOCK)
        block = self._blocks[number]
        request = self._unpack(block, index)
        block.packed[index] = 0
        if not (left := block.packed.count(1)):
            del self._blocks[number]
        elif left == block.repack_at:
            block.repack()
        return request

    def _pack_block(self, number: int) -> None:
        live = self._live
        block: _Block | None = None
        records = [b""] * BLOCK
        shared: dict[bytes, int] = {}
        for index, ticket in enumerate(range(number * BLOCK, (number + 1) * BLOCK)):
            if ticket not in live:
                continue
            block = block or _Block(live[ticket].id)
            try:
                record = self._pack(live[ticket], block.first_id, shared)
            except (_Mutable, ValueError, TypeError):
                continue
            # Whoever else still holds the request must go on seeing the same object.
            if (held := weakref.ref(live.pop(ticket))()) is None:
                records[index] = record
            else:
                live[ticket] = held
        if block and any(records):
            block.fill([*records, *shared])
            self._blocks[number] = block

    def _pack(self, request: Request, first_id: int, shared: dict[bytes, int]) -> bytes:
        headers, cookies, flags, cb_kwargs, meta = _engine.request_parts(request)
        if cookies or flags or getattr(request, "__dict__", None) or self._is_tracked(request):
            raise _Mutable
        if headers and (type(headers) is not Headers or headers.encoding != request.encoding):
            raise _Mutable
        meta, cb_kwargs = meta or {}, cb_kwargs or {}
        kind = (
            type(request),
            request.callback,
            request.errback,
            request.method,
            request.encoding,
            request.dont_filter,
            tuple(meta),
            tuple(cb_kwargs),
        )
        number = self._kind_numbers.get(kind)
        if number is None:
            number = self._add_kind(kind)
        # Version 2 has no back references, so that equal values give equal bytes.
        common = marshal.dumps((request.parent_id, dict(dict.items(headers or {}))), 2)
        record = marshal.dumps(
            (
                number,
                shared.setdefault(common, BLOCK + len(shared)),
                request.url,
                request.id - first_id,
                request.priority,
                request.body or None,
                *[v if type(v) in _ATOMS else _frozen(v) for v in meta.values()],
                *map(_frozen, cb_kwargs.values()),
            )
        )
        if len(record) > _LARGEST_RECORD:
            raise _Mutable
        return record

    def _is_tracked(self, request: Request) -> bool:
        """Whether a plugin keeps something for the request in a weak dictionary."""
        cls = type(request)
        if cls not in self._own_callbacks:
            self._own_callbacks[cls] = {None, *_engine.own_weakref_callbacks(cls)}
        own = self._own_callbacks[cls]
        return not own.issuperset([each.__callback__ for each in weakref.getweakrefs(request)])

    def _add_kind(self, kind: tuple[Any, ...]) -> int:
        for callback in kind[1:3]:
            if callback is not None and getattr(callback, "__self__", None) is not self._spider:
                raise _Mutable
        if own_slots(kind[0]) or len(self._kinds) == _MOST_KINDS:
            raise _Mutable
        self._kinds.append(kind)
        return self._kind_numbers.setdefault(kind, len(self._kinds) - 1)

    def _unpack(self, block: _Block, index: int) -> Request:
        number, common, url, id_offset, priority, body, *values = marshal.loads(block.record(index))
        cls, callback, errback, method, encoding, dont_filter, keys, names = self._kinds[number]
        parent_id, headers = marshal.loads(block.record(common))
        return _engine.build_request(
            cls,
            url,
            callback,
            errback,
            method,
            encoding,
            dont_filter,
            priority,
            body or b"",
            headers,
            None,
            None,
            dict(zip(names, values[len(keys) :], strict=True)) if names else None,
            dict(zip(keys, values, strict=False)),
            block.first_id + id_offset,
            parent_id,
        )
