"""What can be sent through Redis, and what reading it can do."""

import dataclasses
import datetime
import pickle
import sys
from decimal import Decimal

import msgpack
import pytest
import scrapy
from scrapy.http import JsonRequest
from scrapy.settings import Settings

from scrapy_strategies import StrategyError
from scrapy_strategies.requests.pickled import RequestCodec
from scrapy_strategies.requests.plain import PlainCodec
from tests.spiders import Follow
from tests.web import url


class Product(scrapy.Item):
    name = scrapy.Field()


@dataclasses.dataclass(frozen=True)
class Offer:
    product: Product
    price: Decimal


@pytest.fixture
def spider():
    spider = Follow()
    spider.settings = Settings()
    return spider


def test_plain_data_and_items_travel(spider):
    meta = {
        "nested": [{1: (2.5, None)}, {b"\xff", "é"}, frozenset({(1,)})],
        "large": -(10**30),
        "when": [datetime.date(2027, 1, 2), datetime.datetime(2027, 1, 2, 3, tzinfo=datetime.UTC)],
    }
    offer = Offer(Product(name="x"), Decimal("1.10"))
    request = JsonRequest(url("A"), spider.parse, data=[1], meta=meta, cb_kwargs={"offer": offer})
    arrived = PlainCodec(spider).decode(*PlainCodec(spider).encode(request))
    assert arrived.to_dict(spider=spider) == request.to_dict(spider=spider)
    assert type(arrived.cb_kwargs["offer"].product) is Product


@pytest.mark.parametrize("meta", [{"x": object()}, {"x": print}, {"referrer_policy": "my.Policy"}])
def test_other_things_do_not(spider, meta):
    with pytest.raises(ValueError, match=r"not plain data|names code"):
        PlainCodec(spider).encode(scrapy.Request(url("A"), meta=meta))


def test_stored_data_cannot_name_code(spider):
    codec = PlainCodec(spider)
    kind, data = codec.encode(scrapy.Request(url("A")))
    for forged in ["  subprocess.Popen", "  this.Request", "__init__  ", "settings  "]:
        with pytest.raises(StrategyError):
            codec.decode(forged, data)
    for module, cls in [("subprocess", "Popen"), ("this", "x"), ("scrapy.core.downloader", "Slot")]:
        forged = msgpack.packb(msgpack.ExtType(0, msgpack.packb([module, cls, {}])))
        with pytest.raises(ValueError, match="not an item class"):
            codec._unpack(forged)
    with pytest.raises(ValueError):
        codec.decode(kind, pickle.dumps(print))
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("codec", "loads"), [(RequestCodec, pickle.loads), (PlainCodec, msgpack.unpackb)]
)
def test_the_stored_fields_are_those_of_format_1(spider, codec, loads):
    request = scrapy.Request(
        url("A"),
        method="PUT",
        encoding="latin1",
        dont_filter=True,
        priority=3,
        body="x",
        headers={"A": "b"},
        cookies={"c": "d"},
        flags=["f"],
        cb_kwargs={"k": 2},
        meta={"m": 1},
        parent_id=7,
    )
    *fields, id, parent_id, extra = loads(codec(spider).encode(request)[1])
    assert fields[:6] == [url("A"), "PUT", "latin1", True, 3, b"x"]
    assert fields[6:] == [{b"A": [b"b"]}, {"c": "d"}, ["f"], {"k": 2}, {"m": 1}]
    assert id in (request.id, msgpack.ExtType(4, b"%d" % request.id))
    assert (parent_id, extra) == (7, None)
