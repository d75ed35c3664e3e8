"""Items across a resume."""

import csv
import hashlib
import json
import os
import sqlite3
import zlib
from contextlib import closing

import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies import StrategyError
from tests.feed_spiders import BrokenEnding, Unreachable
from tests.feed_support import pages_in
from tests.spiders import Counting, Follow
from tests.support import ONE_AT_A_TIME, crawl

PAGES = sorted(["A", *map(str, range(9))])


@pytest.fixture
def run(web, tmp_path):
    web.pages = {"A": range(9)}

    def run(feed, options, pages=0, spider=Counting, **more):
        settings = {
            "JOBDIR": tmp_path / "job",
            "CLOSESPIDER_PAGECOUNT": pages,
            "FEEDS": {str(feed): options},
        }
        return crawl(web, "Opic", spider, settings | ONE_AT_A_TIME | more)

    return run


@pytest.mark.parametrize("mode", ["append", "overwrite", "create"])
@pytest.mark.parametrize(
    ("file", "options"),
    [("items.jsonl", {}), ("items.csv", {}), ("items.csv", {"encoding": "utf-8-sig"})],
)
@ensureDeferred
async def test_every_runs_items_are_in_the_feed(run, tmp_path, mode, file, options):
    feed, options = tmp_path / file, options | {"mode": mode}
    await run(feed, options, pages=4)
    await run(feed, options)
    await run(feed, options)
    assert pages_in(feed) == PAGES
    assert sorted(os.listdir(tmp_path)) == [file, "job"]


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


def with_a_column(text):
    rows = csv.reader(text.decode().splitlines(keepends=True))
    return "".join(f'{page},"{note.replace(chr(34), "")}",seen\r\n' for page, note in rows).encode()


REPLACEMENTS = {
    "same header": lambda ours: b"page,text\r\n" + b'theirs,"a\r\nb"\r\n' * 2000 + b"last,row",
    "same size": lambda ours: ours.replace(b"lines", b"LINES"),
    "added column": with_a_column,
    "shorter": lambda ours: b"page,text\r\ntheirs,row",
}


@pytest.mark.parametrize("replacement", REPLACEMENTS)
@pytest.mark.parametrize("mode", ["append", "overwrite"])
@ensureDeferred
async def test_a_replaced_csv_is_left_alone(run, tmp_path, mode, replacement):
    feed, options = tmp_path / "out.csv", {"mode": mode}
    await run(feed, options, pages=4)
    kept = feed.rename(tmp_path / "kept.csv")
    theirs = REPLACEMENTS[replacement](kept.read_bytes())
    feed.write_bytes(theirs)
    with pytest.raises(StrategyError, match=r"out\.csv .* Give the feed a new name"):
        await run(feed, options)
    await run(tmp_path / "third.csv", options)
    assert feed.read_bytes() == theirs
    assert pages_in(kept, tmp_path / "third.csv") == PAGES


@ensureDeferred
async def test_a_renamed_feed_is_continued(run, tmp_path):
    await run(tmp_path / "a.csv", {"mode": "overwrite"}, pages=4)
    renamed = (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    await run(renamed, {"mode": "overwrite"})
    assert pages_in(renamed) == PAGES


@ensureDeferred
async def test_other_fields_do_not_go_under_the_old_header(run, tmp_path):
    feed = tmp_path / "out.csv"
    await run(feed, {"mode": "append", "fields": ["page"]}, pages=4)
    with pytest.raises(StrategyError, match="has the columns"):
        await run(feed, {"mode": "append", "fields": ["text", "page"]})
    await run(feed, {"mode": "append", "fields": ["page"]})
    assert pages_in(feed) == PAGES


THEIR_RECORDS = [("out.jl", b'{"page": "x"}\n{"page": "y"}'), ("out.csv", b"x,1\r\ny,2")]


@pytest.mark.parametrize(("file", "theirs"), THEIR_RECORDS)
@ensureDeferred
async def test_records_that_someone_added_are_kept(run, tmp_path, file, theirs):
    feed = tmp_path / file
    await run(feed, {"mode": "overwrite"}, pages=4)
    feed.write_bytes(feed.read_bytes() + theirs)
    await run(feed, {"mode": "overwrite"})
    assert pages_in(feed) == [*PAGES, "x", "y"]


TORN = [("out.jl", b'{"page": "3", "te'), ("out.csv", b'3,"two\n""li'), ("out.csv", b"3")]


@pytest.mark.parametrize(("file", "theirs"), TORN)
@ensureDeferred
async def test_someone_elses_unfinished_record_is_not_cut(run, tmp_path, file, theirs):
    feed = tmp_path / file
    await run(feed, {"mode": "overwrite"}, pages=4)
    ours = feed.read_bytes()
    feed.write_bytes(ours + theirs)
    with pytest.raises(StrategyError, match=f"unfinished record, from byte {len(ours)}"):
        await run(feed, {"mode": "overwrite"})
    assert feed.read_bytes() == ours + theirs


@ensureDeferred
async def test_a_job_that_has_written_nothing_owns_no_file(run, tmp_path):
    feed, options = tmp_path / "out.jl", {"mode": "overwrite"}
    await run(feed, options | {"item_classes": ["scrapy.Item"]}, pages=4)
    feed.write_text('{"page": "theirs"}')
    with pytest.raises(StrategyError, match="is not as this job left it"):
        await run(feed, options)
    assert feed.read_text() == '{"page": "theirs"}'


@ensureDeferred
async def test_a_symlink_counts_as_the_file_that_it_points_to(run, tmp_path):
    link, ours, theirs = (tmp_path / name for name in ("latest.jl", "ours.jl", "theirs.jl"))
    link.symlink_to(ours)
    await run(link, {"mode": "overwrite"}, pages=4)
    theirs.write_text("x" * 5000)
    link.unlink()
    link.symlink_to(theirs)
    with pytest.raises(StrategyError, match="is not as this job left it"):
        await run(link, {"mode": "overwrite"})
    await run(ours, {"mode": "overwrite"})
    assert (pages_in(ours), theirs.read_text()) == (PAGES, "x" * 5000)


@pytest.mark.parametrize("name", ["%(time)s.jl", "%(batch_time)s.jl"])
@ensureDeferred
async def test_a_file_of_an_earlier_time_is_left_alone(run, tmp_path, name):
    options = {"mode": "overwrite", "batch_item_count": 50 * ("batch" in name)}
    await run(tmp_path / name, options, pages=4)
    (first,) = tmp_path.glob("*.jl")
    first.write_bytes(first.read_bytes() + b'{"page": "x"}')
    before = first.read_bytes()
    await run(tmp_path / name, options)
    assert first.read_bytes().startswith(before)
    assert pages_in(*tmp_path.glob("*.jl")) == [*PAGES, "x"]


@ensureDeferred
async def test_appending_starts_on_a_new_line(run, tmp_path):
    (tmp_path / "out.jl").write_text('{"page": "old"}')
    await run(tmp_path / "out.jl", {"mode": "append"})
    assert pages_in(tmp_path / "out.jl") == [*PAGES, "old"]


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
@ensureDeferred
async def test_an_existing_later_batch_is_passed_over(run, tmp_path, suffix):
    theirs = tmp_path / f"b-2.{suffix}"
    theirs.write_text('{"page": "theirs"}')
    await run(tmp_path / f"b-%(batch_id)d.{suffix}", {"mode": "create", "batch_item_count": 3})
    assert theirs.read_text() == '{"page": "theirs"}'
    assert pages_in(*set(tmp_path.glob("b-*")) - {theirs}) == PAGES


@ensureDeferred
async def test_a_finished_job_that_is_run_again_adds_new_batches(run, web, tmp_path):
    feed, options = tmp_path / "b-%(batch_id)d.json", {"mode": "overwrite", "batch_item_count": 4}
    await run(feed, options)
    finished = {path: path.read_bytes() for path in tmp_path.glob("b-*")}

    class Later(Counting):
        begin = "new"

    await run(feed, options, spider=Later)
    assert {path: path.read_bytes() for path in finished} == finished
    assert pages_in(*tmp_path.glob("b-*")) == [*PAGES, "new"]


@pytest.mark.parametrize(
    ("feed", "options"),
    [
        ("bucket://host/a.jl", {}),
        ("bucket://host/%(batch_id)d.jl", {"batch_item_count": 3}),
        ("{}/a.broken", {}),
        ("{}/file/a.jl", {"item_classes": ["scrapy.Item"]}),
    ],
)
@ensureDeferred
async def test_a_feed_that_fails_does_not_end_as_finished(run, tmp_path, feed, options):
    (tmp_path / "file").touch()
    more = {"FEED_STORAGES": {"bucket": Unreachable}, "FEED_EXPORTERS": {"broken": BrokenEnding}}
    stats = (await run(feed.format(tmp_path), options | {"mode": "overwrite"}, **more)).stats
    assert (stats["finish_reason"], stats["finish_reason_error"]) == ("job_not_saved", True)


@pytest.fixture
def released_job(tmp_path):
    """Gives the job the notes that release 0.1 stored about its feed, in place of its own."""

    def rewrite(feed):
        size = feed.stat().st_size
        note = json.dumps({"start": 0, "size": size, "quote": '"' * (feed.suffix == ".csv")})
        notes = {
            "feed:" + hashlib.sha256(str(feed).encode()).hexdigest()[:32]: b"",
            f"feed-file::{feed}": note.encode(),
        }
        rows = [
            (name, text + zlib.crc32(text).to_bytes(4, "little")) for name, text in notes.items()
        ]
        with closing(sqlite3.connect(tmp_path / "job/strategies.sqlite3")) as database, database:
            database.execute("DELETE FROM notes WHERE name LIKE 'feed%'")
            database.executemany("INSERT INTO notes VALUES (?, ?)", rows)

    return rewrite


@pytest.mark.parametrize(("file", "torn"), [("out.csv", b""), *TORN])
@ensureDeferred
async def test_a_released_job_continues_its_feed(run, released_job, tmp_path, file, torn):
    feed = tmp_path / file
    await run(feed, {"mode": "overwrite"}, pages=4)
    released_job(feed)
    feed.write_bytes(feed.read_bytes() + torn)
    await run(feed, {"mode": "overwrite"}, pages=3)
    await run(feed, {"mode": "overwrite"})
    assert pages_in(feed) == PAGES
    assert b"".join(path.read_bytes() for path in tmp_path.glob("*.torn")) == torn


@ensureDeferred
async def test_a_released_job_spares_a_replaced_feed(run, released_job, tmp_path):
    feed = tmp_path / "out.csv"
    await run(feed, {"mode": "overwrite"}, pages=4)
    released_job(feed)
    theirs = REPLACEMENTS["same header"](feed.read_bytes())
    feed.write_bytes(theirs)
    with pytest.raises(StrategyError, match="is not as this job left it"):
        await run(feed, {"mode": "overwrite"})
    await run(tmp_path / "third.csv", {"mode": "overwrite"})
    assert feed.read_bytes() == theirs
