"""Waiting requests in memory, as bytes wherever that loses nothing."""

from __future__ import annotations

import marshal
import weakref
from array import array
from collections.abc import Iterable
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

from lxml.etree import _ElementUnicodeResult
from scrapy import Request, Spider
from scrapy.http import Headers
from scrapy.utils.misc import arg_to_iter

from scrapy_strategies.compat.request import (
    build_request,
    own_weakref_callbacks,
    request_parts,
    request_shape,
    request_url_and_id,
)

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


@cache
def _harmless_callbacks(cls: type[Request]) -> set[object]:
    return {None, *own_weakref_callbacks(cls)}


class _Block:
    """The records of ``BLOCK`` consecutive tickets, followed by the parts that they share."""

    __slots__ = ("commons", "data", "ends", "first_id", "left", "repack_at")

    def __init__(self, first_id: int) -> None:
        self.first_id = first_id
        #: Which shared part each record has, counted from 1; 0 where there is no record.
        self.commons = bytearray(BLOCK)

    def fill(self, records: list[bytes]) -> None:
        self.data = b"".join(records)
        self.ends = array("I", accumulate(map(len, records), initial=0))
        self.left = BLOCK - self.commons.count(0)
        self.repack_at = self.left // 4

    def repack(self) -> None:
        kept = [*self.commons, *[1] * (len(self.ends) - 1 - BLOCK)]
        spans = zip(kept, pairwise(self.ends), strict=True)
        self.fill([self.data[start:end] if keep else b"" for keep, (start, end) in spans])


class PackedRequests:
    """Requests by ticket. They are packed a block at a time, once they have waited a little."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._live: dict[int, Request] = {}
        self._blocks: dict[int, _Block] = {}
        self._young: list[int] = []
        self._kinds: list[tuple[Any, ...]] = []
        self._kind_numbers: dict[tuple[Any, ...], int] = {}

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
        block.commons[index] = 0
        block.left -= 1
        if not block.left:
            del self._blocks[number]
        elif block.left == block.repack_at:
            block.repack()
        return request

    def _pack_block(self, number: int) -> None:
        live, first = self._live, number * BLOCK
        tickets = [ticket for ticket in range(first, first + BLOCK) if ticket in live]
        if not tickets:
            return
        block = _Block(live[tickets[0]].id)
        records = [b""] * BLOCK
        shared: dict[bytes, int] = {}
        previous, common = None, 0
        for ticket in tickets:
            request = live[ticket]
            url, request_id = request_url_and_id(request)
            try:
                parts, values = self._split(request)
                if parts != previous:  # a page's links mostly have all of these in common
                    common = shared.setdefault(self._common(*parts), len(shared) + 1)
                    previous = parts
                record = marshal.dumps((request_id - block.first_id, url, *values))
            except (_Mutable, ValueError, TypeError):
                continue
            if len(record) <= _LARGEST_RECORD:
                # Whoever else still holds the request must go on seeing the same object.
                reference = weakref.ref(request)
                del request, live[ticket]
                if (held := reference()) is None:
                    records[ticket - first], block.commons[ticket - first] = record, common
                else:
                    live[ticket] = held
        if any(records):
            block.fill([*records, *shared])
            self._blocks[number] = block

    def _split(self, request: Request) -> tuple[tuple[Any, ...], Iterable[Any]]:
        """Return the parts that other requests may have too, and the request's own values."""
        headers, cookies, flags, cb_kwargs, meta = request_parts(request)
        if cookies or flags or getattr(request, "__dict__", None):
            raise _Mutable
        # A plugin may keep something for the request in a weak dictionary.
        cls: type = type(request)
        harmless = _harmless_callbacks(cls)
        for reference in weakref.getweakrefs(request):
            if reference.__callback__ not in harmless:
                raise _Mutable
        keys, values = ((*meta,), meta.values()) if meta else ((), ())
        if cb_kwargs:
            values = *values, *cb_kwargs.values()
        for value in values:
            if type(value) not in _ATOMS:
                values = _frozen((*values,))
                break
        if headers:
            if type(headers) is not Headers:
                raise _Mutable
            headers = headers.encoding, *dict.items(headers)
        names = (*cb_kwargs,) if cb_kwargs else ()
        return (request_shape(request), keys, names, headers or ()), values

    def _common(
        self, shape: tuple[Any, ...], keys: object, names: object, headers: tuple[Any, ...]
    ) -> bytes:
        kind = *shape[3:], keys, names
        if headers and headers[0] != kind[4]:
            raise _Mutable
        if (number := self._kind_numbers.get(kind)) is None:
            number = self._add_kind(kind)
        # Version 2 has no back references, so that equal values give equal bytes.
        data = marshal.dumps((number, *shape[:3], headers[1:]), 2)
        if len(data) > _LARGEST_RECORD:
            raise _Mutable
        return data

    def _add_kind(self, kind: tuple[Any, ...]) -> int:
        for callback in kind[1:3]:
            if callback is not None and getattr(callback, "__self__", None) is not self._spider:
                raise _Mutable
        if own_slots(kind[0]) or len(self._kinds) == _MOST_KINDS:
            raise _Mutable
        self._kinds.append(kind)
        return self._kind_numbers.setdefault(kind, len(self._kinds) - 1)

    def _unpack(self, block: _Block, index: int) -> Request:
        data, ends, common = block.data, block.ends, BLOCK - 1 + block.commons[index]
        id_offset, url, *values = marshal.loads(data[ends[index] : ends[index + 1]])
        kind, priority, parent_id, body, headers = marshal.loads(
            data[ends[common] : ends[common + 1]]
        )
        cls, callback, errback, method, encoding, dont_filter, keys, names = self._kinds[kind]
        return build_request(
            cls,
            url,
            callback,
            errback,
            method,
            encoding,
            dont_filter,
            priority,
            body,
            headers,
            None,
            None,
            dict(zip(names, values[len(keys) :], strict=True)) if names else None,
            dict(zip(keys, values)),  # noqa: B905 (the values of cb_kwargs follow)
            block.first_id + id_offset,
            parent_id,
        )
