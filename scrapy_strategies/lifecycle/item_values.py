"""Items as text that is equal exactly if their values are, in any process and Python version."""

import datetime
import secrets
from collections.abc import Collection, Mapping, Set
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

from itemadapter import ItemAdapter

_KNOWN_BY_TEXT = datetime.date, datetime.time, datetime.timedelta, Decimal, Fraction, PurePath, UUID
_DEEPEST = 50


def field_texts(item: Any, ignored: Collection[str]) -> dict[str, str]:
    """Return the text of each field. A field in *ignored* is left out at any depth."""
    if type(item) is not dict:
        item = ItemAdapter(item) if ItemAdapter.is_item(item) else {"": item}
    return {str(name): _text(item[name], ignored, 0) for name in item if name not in ignored}


def _text(value: Any, ignored: Collection[str], depth: int) -> str:
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, str):
        return f"s{len(value)}:" + value
    if value is None or isinstance(value, bool):
        return str(value)
    if isinstance(value, int):
        return hex(value)
    if isinstance(value, float):
        return value.hex()
    if isinstance(value, bytes | bytearray):
        return "b" + value.hex()
    if isinstance(value, _KNOWN_BY_TEXT):
        return f"{type(value).__name__}({value})"
    if depth > _DEEPEST:
        raise RecursionError

    def inner(each: object) -> str:
        return _text(each, ignored, depth + 1)

    if isinstance(value, list | tuple):
        return f"[{','.join(map(inner, value))}]"
    if isinstance(value, Set):
        return f"{{{','.join(sorted(map(inner, value)))}}}"
    if isinstance(value, Mapping) or ItemAdapter.is_item(value):
        fields: Any = value if isinstance(value, Mapping) else ItemAdapter(value)
        pairs = (f"{inner(key)}={inner(fields[key])}" for key in fields if key not in ignored)
        return f"{{{','.join(sorted(pairs))}}}"
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return inner(value.tolist())
    # Any other object is what pickle would rebuild it from.
    _, arguments, *rest = value.__reduce_ex__(2)
    parts = [each for each in arguments if not isinstance(each, type)]
    parts += [list(each) if hasattr(each, "__next__") else each for each in rest]
    return type(value).__name__ + inner(parts)


def safe_field_texts(item: Any, ignored: Collection[str]) -> dict[str, str]:
    """An item that cannot be compared differs from every other, so that no change is missed."""
    try:
        return field_texts(item, ignored)
    except Exception:
        return {"": secrets.token_hex(8)}
