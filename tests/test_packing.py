"""Waiting requests take little memory, and a spider cannot tell that they were packed."""

import collections
import dataclasses
import datetime
import enum
import gc
import random
import tracemalloc
import uuid
import weakref
from decimal import Decimal

import attrs
import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy.http import Headers, JsonRequest
from scrapy.utils.trackref import live_refs

from scrapy_strategies.requests import packed
from scrapy_strategies.requests.block import BLOCK, Packer
from scrapy_strategies.requests.packed import PackedRequests
from tests.spiders import Follow
from tests.support import same_as_stock
from tests.web import url

SPIDER = Follow()
LONG_TEXT = "query " * 640


class Product(scrapy.Item):
    name = scrapy.Field()
    more = scrapy.Field()


class Wrapping(Product):
    def __setitem__(self, key, value):
        super().__setitem__(key, [value])


@dataclasses.dataclass
class Offer:
    name: object
    more: object = None

    def __post_init__(self):
        self.name = (self.name,)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    name: object
    more: object = None


@attrs.define
class Defined:
    name: object = attrs.field(converter=lambda value: [value])
    more: object = None


@dataclasses.dataclass
class Failure(Exception):
    name: object
    more: object = None


class Colour(enum.StrEnum):
    RED = "name"


class Level(enum.IntEnum):
    ONE = 1


class Tagged(scrapy.Request):
    __slots__ = ("__dict__", "tag")


Pair = collections.namedtuple("Pair", "name more")


@pytest.fixture
def eager(monkeypatch):
    """Pack however few requests wait."""
    monkeypatch.setattr(packed, "FEW", 0)


def live_requests():
    return sum(len(each) for cls, each in live_refs.items() if issubclass(cls, scrapy.Request))


def wait(store, first, count=3 * BLOCK):
    """Put more requests, so that the earlier ones have waited."""
    for ticket in range(first, first + count):
        store.put(ticket, scrapy.Request(url(ticket)))


@ensureDeferred
async def test_packing_is_invisible(web, eager):
    class Sharing(Follow):
        notes = weakref.WeakKeyDictionary()

        def parse(self, response):
            self.shared, self.kept, references, ids = [], [], [], set()
            for n in range(700):
                request = scrapy.Request(
                    url(n),
                    self.check if n % 7 != 6 else lambda response, **_: self.check(response),
                    meta={
                        "n": n,
                        "tuple": (1, "é", None),
                        "list": self.shared if n % 7 == 0 else 0,
                        "item": Wrapping(name=n),
                    },
                    cb_kwargs={"bag": self.shared} if n % 7 == 1 else {"bag": b"x"},
                    headers={"X-N": ["a", str(n)]},
                    priority=n % 3,
                )
                if n % 7 == 2:
                    self.kept.append(request)
                elif n % 7 == 3:
                    self.notes[request] = n
                elif n % 7 == 4:
                    references.append(request.meta)
                request.meta["id"] = request.id
                ids.add(request.id)
                yield request
                request.meta["late"] = n > 690
            self.live = sum(each.id in ids for each in live_refs[scrapy.Request])
            self.shared.append("filled")
            for meta in references:
                meta["late"] = "very"

        def check(self, response, bag=None):
            request, meta = response.request, response.meta
            yield {
                "n": meta["n"],
                "same": (meta["list"] is self.shared, bag is self.shared, request in self.kept),
                "note": self.notes.get(request),
                "meta": (meta["tuple"], meta["late"], meta["id"] == request.id, meta["depth"]),
                "item": (type(meta["item"]), dict(meta["item"])),
                "headers": request.headers.to_tuple_list(),
                "rest": (request.priority, request.parent_id is not None, bag == b"x"),
            }

    ours, stock = await same_as_stock(web, "Opic", Sharing)
    assert ours.crawler.spider.live < stock.crawler.spider.live - 150


class Graph:
    """Random requests whose values are shared at random. One seed always gives the same graph."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.sharing = [0.002, 0.05, 0.3][seed % 3]
        self.oddness = [0, 0.003, 0.2][seed // 3 % 3]
        self.pool, self.held, self.weak = [], [], []

    def note(self, value):
        """Maybe keep a reference, as a spider might."""
        chance = self.rng.random() / self.sharing
        if chance < 0.4:
            self.pool = [*self.pool[-5:], value]
        elif chance < 0.8:
            self.held.append(value)
        elif chance < 1 and type(value).__weakrefoffset__:
            self.weak.append(weakref.ref(value, self.rng.choice([None, id])))
        return value

    def atom(self):
        rng, n = self.rng, self.rng.randrange(2000)
        return rng.choice([n, n, f"é\ud800{n}", f"text {n}", "", None, n % 2 == 0, b"%d" % n])

    def value(self, depth=0):
        rng, n = self.rng, self.rng.randrange(1, 2000)
        if self.pool and rng.random() < self.sharing:
            return rng.choice(self.pool)
        if depth > 2 or not self.oddness or rng.random() < 0.3:
            return self.note(self.atom())

        def some():
            return [self.value(depth + 1) for _ in range(rng.randrange(4))]

        def record(cls):
            made = cls(name=self.value(depth + 1), more=self.value(depth + 1))
            if hasattr(made, "__dict__"):
                self.note(vars(made))
            return made

        def cycle():
            made = some()
            made.append({"back": made})
            return made

        def thinned_set():
            made = set(range(0, n, 7))
            made -= set(range(n - 30))
            return made

        makers = [
            some,
            cycle,
            thinned_set,
            lambda: tuple(some()),
            lambda: {f"key {rng.randrange(9)}": each for each in some()},
            lambda: {rng.choice([1, True, 1.0, "name", Colour.RED]): each for each in some()},
            lambda: rng.choice([set, frozenset])(self.atom() for _ in range(n % 9)),
            lambda: collections.defaultdict(list, enumerate(some())),
            lambda: record(rng.choice([Product, Wrapping, Offer, Frozen, Defined, Failure, Pair])),
            lambda: record(rng.choice([Product, Wrapping, Offer, Frozen, Defined])),
            lambda: rng.choice([n / 7, -0.0 * n, n**40, Decimal(n).scaleb(-2), uuid.UUID(int=n)]),
            lambda: rng.choice(["x" * n, b"x" * n, bytearray(3), Colour.RED, Level.ONE]),
            lambda: datetime.datetime(n, 1, 2, fold=n % 2, tzinfo=rng.choice([None, datetime.UTC])),
            lambda: rng.choice([datetime.date(n, 1, 2), datetime.timedelta(n), datetime.time(1)]),
        ]
        return self.note(rng.choice(makers)())

    def request(self, number):
        rng = self.rng

        def odd(usual, *others):
            return rng.choice(others) if rng.random() < self.oddness else usual

        request = odd(scrapy.Request, JsonRequest, Tagged)(
            url(number),
            callback=odd(SPIDER.parse, None, print),
            errback=odd(None, SPIDER.parse, repr),
            headers=odd({"Referer": url(number // 20)}, None, {"A": ["b", LONG_TEXT]}),
            body=odd(None, "a=1", LONG_TEXT),
            cookies=odd(None, self.note({"a": str(number)})),
            flags=odd(None, ["flag"]),
            encoding=odd("utf-8", "latin1"),
            priority=odd(1, True, Level.ONE, -5),
            dont_filter=odd(False, True, 0),
            parent_id=odd(None, 1 << 100),
            meta={odd("name", Colour.RED, 1): self.value(), "more": self.value()},
            cb_kwargs=odd(None, {"item": self.value()}),
        )
        request._id = number << odd(0, 90)
        if type(request) is Tagged and rng.random() < 0.8:
            request.tag, request.other = self.value(), self.value()
        if rng.random() < self.sharing:
            self.note(getattr(request, rng.choice(["meta", "cb_kwargs", "headers", "flags"])))
            self.note(request.headers.getlist("Referer"))
        return self.note(request)


def describe(value, seen):
    """Return the types, contents and order of everything in *value*, and what is the same."""
    cls = type(value)
    if cls in (int, bool, type(None)) or (cls in (str, bytes) and len(value) < 2):
        return repr(value)
    if cls in (str, bytes, float, Decimal) or cls.__module__ == "datetime" or callable(value):
        return cls, value if callable(value) else repr(value)
    if id(value) in seen:
        return "again", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, scrapy.Request):
        names = [*value.attributes, "id", "tag", "__dict__"]
        parts = [getattr(value, name, None) for name in names]
    elif isinstance(value, dict):
        parts = [*dict.keys(value), *dict.values(value), getattr(value, "encoding", None)]
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    elif cls in (Frozen, Defined):
        parts = [value.name, value.more]
    elif cls in (Product, Wrapping, Offer, Failure):
        parts = [vars(value)]
    else:
        return cls, repr(value)
    return cls, [describe(part, seen) for part in parts]


class Unpacked(dict):
    put, take = dict.__setitem__, dict.pop


def run_graph(seed, store):
    graph, rng, waiting, taken = Graph(seed), random.Random(seed), [], []
    for ticket in range(1, 1200):
        store.put(ticket, graph.request(ticket))
        waiting.append(ticket)
        if rng.random() < 0.1:
            other = waiting.pop(rng.randrange(len(waiting)))
            taken.append(store.take(other))
            if rng.random() < 0.5:
                store.put(other, taken.pop())
                waiting.append(other)
        if ticket == 600:
            del graph.held[::2]
    live = live_requests()
    for value in graph.held:
        if type(value) is list:
            value.append(b"later")
        elif type(value) in (dict, Headers):
            value["later"] = b"later"
    rng.shuffle(waiting)
    taken += map(store.take, waiting)
    gc.collect()
    return describe([taken, graph.held, graph.pool, [each() for each in graph.weak]], {}), live


@pytest.mark.parametrize("seed", range(4))
def test_random_values_come_back_as_if_nothing_was_packed(eager, seed):
    expected, all_live = run_graph(seed, Unpacked())
    gc.collect()
    found, live = run_graph(seed, PackedRequests(SPIDER))
    assert found == expected
    assert live < all_live - 400


@pytest.mark.parametrize(
    "make",
    [
        lambda: "".join(["short", "text"]),
        lambda: LONG_TEXT + "!",
        lambda: float("nan"),
        lambda: Decimal(5),
        lambda: (1, [2]),
        lambda: Product(name="x"),
    ],
)
@pytest.mark.parametrize("sharing", ["spider", "requests", "fields"])
def test_a_shared_value_stays_the_same_object_in_a_packed_request(eager, make, sharing):
    store, value, before = PackedRequests(SPIDER), make(), live_requests()
    address = id(value)
    for ticket in (1, 2) if sharing == "requests" else (1,):
        meta = {"a": value, "b": value if sharing == "fields" else None}
        store.put(ticket, scrapy.Request(url("A"), meta=meta))
    del meta
    if sharing != "spider":
        del value
    wait(store, BLOCK, 2 * BLOCK)
    assert live_requests() <= before + 2 * BLOCK
    assert id(store.take(1).meta["a"]) == address


def test_objects_are_finalised_when_their_request_is_done_and_not_before(eager):
    dropped = []

    @dataclasses.dataclass
    class Session:
        def __del__(self):
            dropped.append("session")

    class Noisy(scrapy.Request):
        def __del__(self):
            dropped.append("request")

    store = PackedRequests(SPIDER)
    store.put(1, scrapy.Request(url("A"), meta={"sessions": [Session()]}))
    store.put(2, Noisy(url("B")))
    wait(store, 3)
    assert dropped == []
    store.take(1), store.take(2)
    assert sorted(dropped) == ["request", "session"]


def test_deep_and_large_values_survive(eager):
    deep = []
    for _ in range(3000):
        deep = [deep]
    store = PackedRequests(SPIDER)
    store.put(1, scrapy.Request("data:," + "x" * 70_000, meta={"deep": deep, "big": [0] * 5000}))
    del deep
    wait(store, 2)
    request = store.take(1)
    assert (len(request.url), request.meta["big"]) == (70_006, [0] * 5000)
    deep = request.meta["deep"]
    for _ in range(3000):
        (deep,) = deep
    assert deep == []


def traced_bytes(store, arguments, hold):
    tracemalloc.start()
    try:
        held = []
        for n in range(1, 2561):
            request = scrapy.Request(url(n), SPIDER.parse, **arguments(n))
            if hold:
                held = [*held, hold(request)] if n % 640 else []
            store.put(n, request)
        del held, request
        for n in range(1, 200):
            store.take(n)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def with_item(n):
    return {"cb_kwargs": {"item": Product(name=f"Product {n}", more=[Decimal(n)])}}


@pytest.mark.parametrize(
    ("arguments", "hold"),
    [
        (with_item, None),
        (with_item, lambda request: request),
        (with_item, lambda request: request.cb_kwargs["item"]),
        (lambda n: {"meta": {"item": Offer(n), "query": LONG_TEXT}, "flags": ["new"]}, None),
        (lambda n: {"body": LONG_TEXT, "method": "POST", "cookies": {"n": str(n)}}, None),
    ],
    ids=["item", "requests held for a while", "items held for a while", "shared string", "body"],
)
def test_ordinary_requests_take_a_fraction_of_the_memory(eager, arguments, hold):
    ours = traced_bytes(PackedRequests(SPIDER), arguments, hold)
    assert ours * 4 < traced_bytes(Unpacked(), arguments, hold)


def test_a_few_requests_are_not_packed():
    gc.collect()
    store, before = PackedRequests(SPIDER), live_requests()
    wait(store, 1, 3000)
    assert live_requests() == before + 3000


def test_what_is_held_for_ever_is_packed_once(eager, monkeypatch):
    sizes, pack = [], Packer.pack

    def counting(self, indexes, requests):
        sizes.append(len(requests))
        return pack(self, indexes, requests)

    monkeypatch.setattr(Packer, "pack", counting)
    store, shared, held = PackedRequests(SPIDER), [], []
    for ticket in range(1, 5000):
        held.append(scrapy.Request(url(ticket), meta={"shared": shared, "own": object()}))
        store.put(ticket, held[-1] if ticket % 2 else held.pop())
    assert 2000 < sum(sizes) <= 2500


def test_sparse_tickets(eager):
    store, tickets = PackedRequests(SPIDER), range(1, 10**7, 99_991)
    for ticket in tickets:
        store.put(ticket, scrapy.Request(url(ticket), meta={"ticket": [ticket]}))
    assert [store.take(each).meta["ticket"] for each in tickets] == [[each] for each in tickets]
