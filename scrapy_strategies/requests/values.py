"""The values in a request, as data for ``marshal`` and a recipe for building them again.

A value is taken apart only if nothing else refers to it and its type is known. Any other value is
*kept*: the data holds its index in a list of live objects.
"""

import datetime
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import compress
from sys import getrefcount
from typing import Any
from uuid import UUID
from weakref import getweakrefcount

from scrapy import Item
from scrapy.http import Headers

from scrapy_strategies.compat.packing import build_headers
from scrapy_strategies.requests.fields import plain_text
from scrapy_strategies.requests.ownership import (
    ONE_OWNER,
    ONE_OWNER_AND_COPY,
    Layout,
    have_one_owner,
    layout_of,
)

#: Strings and bytes of this length are kept, and equal ones are stored once.
LONG = 256
_MOST_ELEMENTS = 1000
_MOST_LEVELS = 12
_MOST_BITS = 128
# The hashes of these do not depend on the object's address.
_KEY_TYPES = frozenset({str, bytes, int, bool, type(None)})
_BUILT_FROM_ARGUMENTS = frozenset(
    {Decimal, datetime.date, datetime.time, datetime.datetime, datetime.timedelta}
)

Builder = Callable[[Any, Any], Any]
#: For each value that is not plain data: its index, its builder (None if it is kept), the
#: builder's first argument, and the recipe of its own values. Similar requests have equal recipes.
Recipe = tuple[tuple[int, Builder | None, Any, "Recipe"], ...]
#: A builder, its first argument, the values for its second, and their count if they have one owner.
_Parts = tuple[Builder, Any, Collection[Any], int]


class KeptValues:
    """Packs and unpacks values, and holds those that must stay the same objects."""

    __slots__ = ("_kept", "_was_shared")

    def __init__(self) -> None:
        self._kept: list[Any] = []
        self._was_shared = bytearray()

    def pack(
        self, values: Collection[Any], one_owner: int, first_equal: Callable[[Any], Any], level: int
    ) -> tuple[tuple[Any, ...], Recipe]:
        """Return the data and the recipe. A value counted above *one_owner* times is shared."""
        data: list[Any] = []
        recipe: Recipe = ()
        for count, value in zip(map(getrefcount, values), values):  # noqa: B905 (slow)
            cls = type(value)
            if cls is int:
                if value.bit_length() <= _MOST_BITS:
                    data.append(value)
                    continue
            elif cls is str or cls is bytes:
                if len(value) >= LONG:
                    value = first_equal(value) if count <= one_owner else value
                    count = one_owner  # so that it is not looked at again
                elif count <= one_owner or len(value) <= 1:
                    data.append(value)
                    continue
            elif value is None or cls is bool or (cls is float and count <= one_owner):
                data.append(value)
                continue
            elif cls is not dict and type(text := plain_text(value)) is str:
                if len(text) < LONG:
                    data.append(text)
                    continue
            elif count <= one_owner and level < _MOST_LEVELS and (parts := _take_apart(value)):
                builder, argument, inner, inner_owner = parts
                inner_data, inner_recipe = self.pack(inner, inner_owner, first_equal, level + 1)
                recipe += ((len(data), builder, argument, inner_recipe),)
                data.append(inner_data)
                continue
            recipe += ((len(data), None, None, ()),)
            data.append(len(self._kept))
            self._kept.append(value)
            self._was_shared.append(count > one_owner)
        return (*data,), recipe

    def unpack(self, data: Sequence[Any], recipe: Recipe) -> list[Any]:
        """Return the values, and let go of those that were kept."""
        values = [*data]
        for index, builder, argument, inner_recipe in recipe:
            packed = values[index]
            if builder is None:
                values[index], self._kept[packed] = self._kept[packed], None
            else:
                inner = self.unpack(packed, inner_recipe) if inner_recipe else packed
                values[index] = builder(argument, inner)
        return values

    def any_shared(self) -> bool:
        return True in self._was_shared

    def no_longer_shared(self) -> int:
        """Return how many values were kept because of an owner that has since let go."""
        return [*map(getrefcount, compress(self._kept, self._was_shared))].count(ONE_OWNER)


def are_plain(values: list[Any], copies: int) -> bool:
    """A quick test that ``pack`` would return these as they are. See ``have_one_owner``."""
    strings = [each for each in values if type(each) is str and len(each) > 1]
    return (
        {*map(type, values)} <= {str, int, bool, type(None)}
        and have_one_owner(strings, copies + 1)
        and max(map(len, strings), default=0) < LONG
        and not [each for each in values if type(each) is int and each.bit_length() > _MOST_BITS]
    )


def recent_equals() -> Callable[[Any], Any]:
    """Return a function that swaps a value for an equal one that it has lately been given."""
    return lru_cache(maxsize=32, typed=True)(lambda value: value)


def _take_apart(value: Any) -> _Parts | None:
    cls: Any = type(value)
    if cls is dict:
        return _dict_parts(value) if len(value) <= _MOST_ELEMENTS else None
    if cls is list or cls is tuple:
        return (_collection, cls, value, ONE_OWNER) if len(value) <= _MOST_ELEMENTS else None
    if cls is set or cls is frozenset:
        return (_collection, cls, value, ONE_OWNER) if _set_can_be_rebuilt(value) else None
    if cls in _BUILT_FROM_ARGUMENTS:
        return _call, cls, value.__reduce_ex__(5)[1], ONE_OWNER
    if cls is Headers:
        if getweakrefcount(value) or [*vars(value)] != ["encoding"]:
            return None
        return _headers, (value.encoding, *dict.keys(value)), dict.values(value), ONE_OWNER
    layout = _item_layout(cls)
    if layout is None or not layout.can_rebuild([value]):
        return None
    return _instance, layout, layout.read(value), ONE_OWNER_AND_COPY


def _dict_parts(value: dict[Any, Any]) -> _Parts | None:
    for key in value:
        if type(key) is not str:
            break
    else:
        return _dict, (*value,), value.values(), ONE_OWNER
    # These keys cannot be in the recipe, where 1 would be taken for True.
    if _KEY_TYPES.issuperset(map(type, value)):
        return _dict_with_keys, len(value), (*value, *value.values()), ONE_OWNER_AND_COPY
    return None


def _set_can_be_rebuilt(value: set[Any] | frozenset[Any]) -> bool:
    """The order of a set depends on its history, so try whether a new one has the same."""
    return (
        len(value) <= _MOST_ELEMENTS
        and not getweakrefcount(value)
        and _KEY_TYPES.issuperset(map(type, value))
        and [*type(value)([*value])] == [*value]
    )


@lru_cache(maxsize=1024)
def _item_layout(cls: type) -> Layout | None:
    is_item = hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__attrs_attrs__")
    return layout_of(cls) if is_item or issubclass(cls, Item) or cls is UUID else None


def _dict(keys: tuple[str, ...], values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(keys, values))  # noqa: B905 (slow)


def _dict_with_keys(size: int, values: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(values[:size], values[size:], strict=True))


def _collection(cls: Any, values: Sequence[Any]) -> Any:
    return cls(values)


def _call(cls: Any, arguments: Sequence[Any]) -> Any:
    return cls(*arguments)


def _headers(encoding_and_names: tuple[Any, ...], values: Sequence[Any]) -> Headers:
    encoding, *names = encoding_and_names
    return build_headers(zip(names, values, strict=True), encoding)


def _instance(layout: Layout, values: Sequence[Any]) -> Any:
    instance = layout.cls.__new__(layout.cls)
    layout.write(instance, [*values])
    return instance
