"""Rounds compare items by value."""

import dataclasses
import datetime
import os
import subprocess
import sys
from decimal import Decimal

import attrs
import pytest
import scrapy

from scrapy_strategies.lifecycle.item_values import safe_field_texts
from tests.support import (
    ROOT,
)


class Product(scrapy.Item):
    value = scrapy.Field()


@dataclasses.dataclass
class Record:
    value: object


@attrs.define
class Attributes:
    value: object


class Plain:
    def __init__(self, value):
        self.value = value


def values():
    return [
        *(
            None,
            True,
            1,
            1.5,
            "1",
            b"1",
            "",
            [],
            {},
            ["a", "b"],
            ["b", "a"],
            ["a,b"],
            {"a", "b", "c"},
        ),
        *({"a": 1}, {"a": 2}, {1: "a"}, {"1": "a"}, Decimal("1.5"), datetime.date(2027, 1, 2)),
        *(Plain(1), Plain(2), [Product(value=3)], Record(Record(4)), 10**5000, "\ud800"),
    ]


@pytest.mark.parametrize("kind", [dict, Product, Record, Attributes])
def test_items_are_compared_by_value(kind):
    first, second = ([safe_field_texts(kind(value=v), ()) for v in values()] for _ in range(2))
    assert first == second
    assert len(set(map(repr, first))) == len(first)


def texts_of_values():
    return ascii([safe_field_texts({"v": value}, ()) for value in values()])


def test_items_compare_alike_in_another_process():
    code = "from tests.test_item_values import texts_of_values; print(texts_of_values())"
    options = {"cwd": ROOT, "env": os.environ | {"PYTHONHASHSEED": "1"}, "text": True}
    texts = subprocess.check_output([sys.executable, "-c", code], **options)
    assert texts.strip() == texts_of_values()
