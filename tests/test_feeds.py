"""Items across a resume."""

import csv
import json

import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies import StrategyError
from tests.spiders import Counting, Follow
from tests.support import ONE_AT_A_TIME, crawl

PAGES = sorted(["A", *map(str, range(9))])


def pages_in(*paths):
    pages = []
    for path in paths:
        with open(path, newline="", encoding="utf-8-sig") as file:
            rows = csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file)
            pages += [row["page"] for row in rows]
    return sorted(pages)


@pytest.fixture
def run(web, tmp_path):
    web.pages = {"A": range(9)}

    def run(feed, options, pages=0, spider=Counting):
        settings = {
            "JOBDIR": tmp_path / "job",
            "CLOSESPIDER_PAGECOUNT": pages,
            "FEEDS": {str(feed): options},
        }
        return crawl(web, "Opic", spider, settings | ONE_AT_A_TIME)

    return run


@pytest.mark.parametrize("mode", ["append", "overwrite", "create"])
@pytest.mark.parametrize(
    ("file", "options", "torn"),
    [
        ("items.jsonl", {}, '{"page": "3", "te'),
        ("items.csv", {}, '3,"two\n""li'),
        ("items.csv", {"encoding": "utf-8-sig"}, "3"),
    ],
)
@ensureDeferred
async def test_both_runs_items_are_in_the_feed_and_a_torn_one_is_not(
    run, tmp_path, mode, file, options, torn
):
    feed, options = tmp_path / file, options | {"mode": mode}
    await run(feed, options, pages=4)
    with open(feed, "a") as damaged:
        damaged.write(torn)
    await run(feed, options)
    await run(feed, options)
    assert pages_in(feed) == PAGES


@ensureDeferred
async def test_a_csv_keeps_its_columns(run, tmp_path):
    class Reordered(Counting):
        def item(self, response):
            return dict(reversed(super().item(response).items()))

    await run(tmp_path / "items.csv", {"mode": "create"}, pages=4)
    await run(tmp_path / "items.csv", {"mode": "create"}, spider=Reordered)
    assert pages_in(tmp_path / "items.csv") == PAGES


@pytest.mark.parametrize(("mode", "earlier"), [("append", ["old"]), ("overwrite", [])])
@ensureDeferred
async def test_the_first_run_treats_a_feed_as_scrapy_does(run, tmp_path, mode, earlier):
    (tmp_path / "items.jl").write_text('{"page": "old"}\n')
    await run(tmp_path / "items.jl", {"mode": mode}, pages=4)
    await run(tmp_path / "items.jl", {"mode": mode})
    assert pages_in(tmp_path / "items.jl") == PAGES + earlier


@ensureDeferred
async def test_batches(run, tmp_path):
    options = {"mode": "create", "batch_item_count": 3}
    await run(tmp_path / "%(batch_id)d.csv", options, pages=4)
    await run(tmp_path / "%(batch_id)d.csv", options)
    assert pages_in(*tmp_path.glob("*.csv")) == PAGES


@pytest.mark.parametrize("mode", ["overwrite", "create"])
@pytest.mark.parametrize(("first", "second"), [("a.json", "a.json"), ("a.jl", "other.jl")])
@ensureDeferred
async def test_a_resume_that_would_lose_other_items_is_refused(run, tmp_path, mode, first, second):
    (tmp_path / "other.jl").write_text('{"page": "other"}\n')
    await run(tmp_path / first, {"mode": mode}, pages=4)
    before = (tmp_path / second).read_text()
    with pytest.raises(StrategyError, match=r"Give the feed a new name"):
        await run(tmp_path / second, {"mode": mode})
    assert (tmp_path / second).read_text() == before
    assert len((await run(tmp_path / "%(time)s.json", {"mode": mode})).items) == 6


class Bucket:
    """A remote storage: it replaces its object when the crawl ends."""

    supported_modes = frozenset({"overwrite"})

    def __init__(self, uri, *, feed_options=None):
        self.path = uri.removeprefix("bucket://key:secret@")

    def open(self, spider):
        return open(self.path, "wb")

    def store(self, file):
        file.close()


@ensureDeferred
async def test_a_remote_feed_is_not_replaced(run, tmp_path):
    class Remote(Follow):
        custom_settings = {"FEED_STORAGES": {"bucket": Bucket}}

    uri = f"bucket://key:secret@{tmp_path}/a.jl"
    await run(uri, {"mode": "overwrite"}, pages=4, spider=Remote)
    with pytest.raises(StrategyError, match="Resuming would replace") as refusal:
        await run(uri, {"mode": "overwrite"}, spider=Remote)
    assert "secret" not in str(refusal.value)
    assert len(pages_in(tmp_path / "a.jl")) == 4
