"""Naming a field that makes every item seem changed, such as the time of scraping."""

from collections import defaultdict
from typing import Any

import numpy as np

from scrapy_strategies.options import Options
from scrapy_strategies.rounds.changes import Changes, read_items
from scrapy_strategies.rounds.items import compared, digest
from scrapy_strategies.rounds.tables import GIVEN, REPORTED, Tables

_LEAST_ITEMS, _SAMPLE_SIZE, _NEARLY_ALL = 5, 2000, 0.8


def restless_fields(changes: Changes, tables: Tables, options: Options, number: int) -> list[str]:
    """Return the fields without which nearly all items would be as before, and still distinct."""
    now = np.concatenate([changes.changed, changes.new])
    before = np.concatenate([changes.changed_from, changes.removed, changes.unconfirmed])
    downloaded = np.count_nonzero(changes.current["downloaded_in"] == number)
    if len(now) < max(_LEAST_ITEMS, _NEARLY_ALL * downloaded) or not len(before):
        return []
    # Sorted by page, the two samples are of the same items.
    now, before = (np.sort(each, order="page")[:_SAMPLE_SIZE] for each in (now, before))
    new, old = (
        [compared(item.fields, options.ignore_fields) for item in read_items(tables, *each)]
        for each in ((GIVEN, now), (REPORTED, before))
    )
    new_values, old_values = _values_by_field(new), _values_by_field(old)
    names = [
        name
        for name, values in new_values.items()
        if name in old_values
        and name not in options.item_key
        and len(values - old_values[name]) >= _NEARLY_ALL * len(values)
    ]
    rest, earlier = ({digest(compared(item, names)) for item in each} for each in (new, old))
    are_distinct = len(rest) == len(new)
    return sorted(names) if are_distinct and len(rest & earlier) >= _NEARLY_ALL * len(rest) else []


def _values_by_field(items: list[Any]) -> dict[str, set[object]]:
    values: dict[str, set[object]] = defaultdict(set)
    unread = [("", item) for item in items]
    for name, value in unread:
        if isinstance(value, dict):
            unread += value.items()
        elif isinstance(value, list):
            unread += [(name, each) for each in value]
        else:
            values[name].add(value)
    return values
