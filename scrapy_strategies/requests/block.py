"""The requests of consecutive tickets, in one string of bytes."""

import marshal
from array import array
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, compress, pairwise
from operator import eq
from types import MethodType, NoneType
from typing import Any
from weakref import getweakrefcount

from scrapy import Request, Spider
from scrapy.http import Headers

from scrapy_strategies.compat.packing import (
    OPTIONAL_FIELDS,
    SLOTS,
    RequestColumns,
    build_headers,
    build_request,
    field_reader,
)
from scrapy_strategies.compat.request import ids_of
from scrapy_strategies.requests.ownership import (
    ONE_OWNER_AND_COPY,
    have_one_owner,
    layout_of,
)
from scrapy_strategies.requests.values import LONG, KeptValues, Recipe, are_plain, recent_equals

BLOCK = 128
_MOST_KINDS = 1000

_read_optional = field_reader(*OPTIONAL_FIELDS)
_read_all = field_reader(*SLOTS)

#: A request's index, id and URL, the fields for its kind and common part, and its values.
_Row = tuple[int, int, str, tuple[Any, ...], tuple[Any, ...]]


class Block:
    """Up to ``BLOCK`` packed requests.

    Each has a record with its id, URL and values. After the records come the *common parts*, which
    a page's links mostly share: the priority, the parent's id, the headers and the number of the
    *kind*. A kind is the class, the *style* (callbacks, method and so on), the keys of meta and the
    recipe of the values. An unusual request has no style, and every field among its values.
    """

    __slots__ = (
        "commons",
        "compact_at",
        "data",
        "ends",
        "first_id",
        "kinds",
        "left",
        "url_prefix",
        "values",
    )

    def __init__(self, first_id: int, url_prefix: str) -> None:
        self.first_id = first_id
        self.url_prefix = url_prefix
        self.kinds: list[tuple[Any, ...]] = []
        self.values = KeptValues()
        #: Which common part each record has, counted from 1; 0 where there is no record.
        self.commons = bytearray(BLOCK)

    def fill(self, records: list[bytes]) -> None:
        self.data = b"".join(records)
        width = "H" if len(self.data) <= 0xFFFF else "Q"
        self.ends = array(width, [*accumulate(map(len, records), initial=0)])
        self.left = BLOCK - self.commons.count(0)
        self.compact_at = self.left // 4

    def compact(self) -> None:
        """Drop the records that have been taken."""
        needed = [*self.commons, *[1] * (len(self.ends) - 1 - BLOCK)]
        spans = zip(needed, pairwise(self.ends), strict=True)
        self.fill([self.data[start:end] if need else b"" for need, (start, end) in spans])

    def take(self, index: int) -> Request:
        data, ends, common = self.data, self.ends, BLOCK - 1 + self.commons[index]
        self.commons[index] = 0
        self.left -= 1
        id_offset, url, values = marshal.loads(data[ends[index] : ends[index + 1]])
        kind, priority, parent_id, headers = marshal.loads(data[ends[common] : ends[common + 1]])
        cls, style, keys, recipe = self.kinds[kind]
        if recipe:
            values = self.values.unpack(values, recipe)
        if style is None:
            request = build_request(cls, **dict(zip(SLOTS, values, strict=False)))
            attributes = values[len(SLOTS) :]
        else:
            callback, errback, method, encoding, dont_filter = style
            cb_kwargs = cookies = flags = attributes = None
            body = b""
            if len(values) > len(keys):
                cb_kwargs, body, cookies, flags, *attributes = values[len(keys) :]
            request = build_request(
                cls,
                callback,
                errback,
                self.url_prefix + url,
                method,
                encoding,
                dont_filter,
                priority,
                body,
                build_headers(headers, encoding) if headers else None,
                cookies,
                flags,
                cb_kwargs,
                dict(zip(keys, values)),  # noqa: B905 (other values may follow)
                self.first_id + id_offset,
                parent_id,
            )
        if attributes:
            layout_of(cls).write(request, attributes)
        return request


class Packer:
    """Makes blocks of a spider's requests."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._kinds: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._first_equal = recent_equals()

    def pack(self, indexes: list[int], requests: list[Request]) -> Block:
        """Pack requests that nothing else refers to, each at its index."""
        first_id, (rows, prefix) = ids_of(requests[0])[0] or 0, self._rows(indexes, requests)
        block = Block(first_id, prefix)
        pack_values, first_equal, skip = block.values.pack, self._first_equal, len(prefix)
        all_plain = are_plain(
            [*chain.from_iterable([values for _, _, _, _, values in rows])], copies=2
        )
        records = [b""] * BLOCK
        commons: dict[bytes, int] = {}
        previous_fields, previous_recipe, common = None, None, 0
        recipe: Recipe = ()
        for index, id, url, fields, values in rows:
            if not all_plain:
                values, recipe = pack_values(values, ONE_OWNER_AND_COPY, first_equal, 0)
            if fields != previous_fields or recipe != previous_recipe:
                previous_fields, previous_recipe = fields, recipe
                cls, style, keys, priority, parent_id, headers = fields
                kind = self._number((cls, style, keys, recipe), block)
                # Version 2 has no back references, so that equal values give equal bytes.
                part = marshal.dumps((kind, priority, parent_id, headers), 2)
                common = commons.setdefault(part, len(commons) + 1)
            records[index] = marshal.dumps((id - first_id, url[skip:], values))
            block.commons[index] = common
        block.fill([*records, *commons])
        return block

    def _rows(self, indexes: list[int], requests: list[Request]) -> tuple[list[_Row], str]:
        """Return the rows, and the prefix that their URLs share."""
        columns = RequestColumns(requests)
        unusual = []
        if not self._are_usual(columns):
            del columns
            is_usual = [self._are_usual(RequestColumns([request])) for request in requests]
            unusual = [
                _unusual_row(index, request)
                for index, request, usual in zip(indexes, requests, is_usual, strict=True)
                if not usual
            ]
            indexes, requests = [*compress(indexes, is_usual)], [*compress(requests, is_usual)]
            columns = RequestColumns(requests)
        return [*_usual_rows(indexes, requests, columns), *unusual], _common_prefix(columns.url)

    def _number(self, kind: tuple[Any, ...], block: Block) -> int:
        if kind not in block.kinds:
            if len(self._kinds) == _MOST_KINDS:
                self._kinds.clear()
            block.kinds.append(self._kinds.setdefault(kind, kind))
        return block.kinds.index(kind)

    def _are_usual(self, columns: RequestColumns) -> bool:
        """Whether all that would go in kinds and common parts is plain, and not shared."""
        functions: list[Any] = [
            each for each in columns.callback + columns.errback if each is not None
        ]
        metas = [each for each in columns.meta if each is not None]
        headers = [each for each in columns.headers if each is not None]
        return (
            _types(columns.url + columns.method + columns.encoding) == {str}
            and _types(columns.dont_filter) == {bool}
            and _types(columns.priority + columns.parent_id) <= {int, NoneType}
            and _types(functions) <= {MethodType}
            and not [each for each in functions if each.__self__ is not self._spider]
            and have_one_owner(chain(metas, headers), copies=2)
            and _types(metas) <= {dict}
            and _types(chain.from_iterable(metas)) <= {str}
            and _are_plain_headers(headers, {*columns.encoding})
        )


def _usual_rows(
    indexes: list[int], requests: list[Request], columns: RequestColumns
) -> Iterator[_Row]:
    values = [(*meta.values(),) if meta else () for meta in columns.meta]
    classes: list[type] = [*map(type, requests)]
    if any(columns.has_optional) or {*classes} != {Request}:
        for number, (request, cls) in enumerate(zip(requests, classes, strict=True)):
            if cls is not Request:
                values[number] += *_read_optional(request), *layout_of(cls).read(request)
            elif columns.has_optional[number]:
                values[number] += _read_optional(request)
    styles = columns.callback, columns.errback, columns.method, columns.encoding
    fields = zip(
        classes,
        zip(*styles, columns.dont_filter, strict=True),
        [(*meta,) if meta else () for meta in columns.meta],
        columns.priority,
        columns.parent_id,
        [(*dict.items(headers),) if headers else () for headers in columns.headers],
        strict=True,
    )
    return zip(indexes, columns.id, columns.url, fields, values, strict=True)


def _unusual_row(index: int, request: Request) -> _Row:
    cls = type(request)
    values = *_read_all(request), *layout_of(cls).read(request)
    return index, ids_of(request)[0] or 0, "", (cls, None, (), 0, None, ()), values


def _are_plain_headers(headers: list[Any], encodings: set[str]) -> bool:
    if not headers:
        return True
    if _types(headers) != {Headers} or any(map(getweakrefcount, headers)) or len(encodings) > 1:
        return False
    if [*map(vars, headers)] != [{"encoding": min(encodings)}] * len(headers):
        return False
    lists = [*chain.from_iterable(map(dict.values, headers))]
    values = [*chain.from_iterable(lists)]
    return (
        have_one_owner(lists, copies=1)
        and _types(values) <= {bytes}
        and max(map(len, values), default=0) < LONG
    )


def _common_prefix(urls: list[str]) -> str:
    first, last = min(urls, default=""), max(urls, default="")
    return first[: [*map(eq, first, last, strict=False), False].index(False)]


def _types(values: Iterable[object]) -> set[type]:
    return {*map(type, values)}
