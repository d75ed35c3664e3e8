"""The private parts of Scrapy that fast paths rely on, and what happens when those change."""

import re
import weakref
from functools import cache
from types import SimpleNamespace

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy.linkextractors import lxmlhtml
from scrapy.utils import httpobj
from scrapy.utils.request import fingerprint

from scrapy_strategies import extractor
from scrapy_strategies.compat import extractor as compat_extractor
from scrapy_strategies.compat import packing as compat
from scrapy_strategies.requests import packed
from scrapy_strategies.requests.fields import RequestFields
from tests.spiders import Rules
from tests.support import crawl
from tests.web import graph, url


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


def without_the_gil(monkeypatch):
    monkeypatch.setattr(compat.sys, "abi_info", SimpleNamespace(free_threaded=True))
    return "this Python"


@pytest.mark.parametrize("change", [with_another_slot, with_another_cache, without_the_gil])
@ensureDeferred
async def test_packing_turns_itself_off_and_says_so(web, monkeypatch, caplog, change):
    caplog.set_level("INFO")
    assert compat.packing_obstacle() is None
    cause = change(monkeypatch)
    monkeypatch.setattr(packed, "FEW", 0)
    monkeypatch.delattr(packed.Packer, "pack")
    web.pages = {"A": range(400)}
    assert len((await crawl(web, "Opic")).items) == 401
    assert re.search(f"not packed, because .*{cause}", caplog.text)


@pytest.mark.parametrize("change", ["argument", "links", "error"])
@ensureDeferred
async def test_the_extractor_turns_itself_off_and_says_so(web, monkeypatch, caplog, change):
    caplog.set_level("INFO")
    monkeypatch.setattr(extractor, "obstacle", cache(extractor.obstacle.__wrapped__))
    if change == "argument":
        monkeypatch.setattr(compat_extractor, "_KNOWN_ARGUMENTS", set())
    elif change == "links":
        monkeypatch.setattr(lxmlhtml, "rel_has_nofollow", lambda rel: True)
    else:
        monkeypatch.setattr(compat_extractor, "lxmlhtml", None)
    web.pages = graph("A>B C; B>D")
    assert (await crawl(web, "Opic", Rules)).pages == list("BCD")
    assert caplog.text.count("The faster link extractor is off") == 1
    assert "Rules use the faster" not in caplog.text
