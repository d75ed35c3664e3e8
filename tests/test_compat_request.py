"""The private parts of a request that packing and the codecs rely on."""

import weakref

import pytest
import scrapy
from scrapy.utils import httpobj
from scrapy.utils.request import fingerprint

from scrapy_strategies import StrategyError
from scrapy_strategies.compat import request as compat
from scrapy_strategies.requests.fields import RequestFields
from tests.web import url


def test_a_built_request_has_every_slot_of_a_real_one():
    real = scrapy.Request(
        url("A"),
        callback=print,
        errback=repr,
        method="PUT",
        headers={"A": "b"},
        body="x",
        cookies={"c": "d"},
        meta={"m": 1},
        encoding="latin1",
        priority=3,
        dont_filter=True,
        flags=["f"],
        cb_kwargs={"k": 2},
        parent_id=7,
    )
    built = RequestFields.of(real).build(scrapy.Request, print, repr)
    for name in set(scrapy.Request.__slots__) - {"__weakref__"}:
        assert getattr(built, name) == getattr(real, name), name
    assert vars(built.headers) == vars(real.headers)


def test_scrapys_own_weak_references_are_known():
    request = scrapy.Request(url("A"))
    fingerprint(request), httpobj.urlparse_cached(request)
    callbacks = {each.__callback__ for each in weakref.getweakrefs(request)}
    assert callbacks == compat.own_weakref_callbacks(scrapy.Request)


def with_another_slot(monkeypatch):
    newer = type("Request", (scrapy.Request,), {"__slots__": ("_timeout",)})
    monkeypatch.setattr(compat, "Request", newer)
    return "_timeout"


def with_another_cache(monkeypatch):
    cache = weakref.WeakKeyDictionary()
    monkeypatch.setattr(httpobj, "urlparse_cached", lambda request: cache.setdefault(request, 1))
    return "unknown cache"


def without_a_cache(monkeypatch):
    monkeypatch.setattr(httpobj, "urlparse_cached", repr)
    monkeypatch.delattr(httpobj, "_entries_by_object")
    return "_entries_by_object"


@pytest.mark.parametrize("change", [with_another_slot, with_another_cache, without_a_cache])
def test_a_scrapy_with_other_requests_is_refused(monkeypatch, change):
    compat.check_request_class()
    cause = change(monkeypatch)
    with pytest.raises(StrategyError, match=f"Scrapy {scrapy.__version__}: .*{cause}"):
        compat.check_request_class()
