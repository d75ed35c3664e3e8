"""One contract, for SQLite and for Redis."""

import random
import sqlite3
from contextlib import contextmanager

import pytest

from scrapy_strategies import StrategyError
from scrapy_strategies.checkpoint import journal, sqlite
from scrapy_strategies.checkpoint.journal import Journal
from scrapy_strategies.checkpoint.sqlite import SqliteStore
from scrapy_strategies.checkpoint.store import LINKS, STATE, Batch
from scrapy_strategies.cluster.server import RedisJob
from scrapy_strategies.cluster.store import RedisStore
from scrapy_strategies.graph.state import edit
from tests.support import wait_until


@pytest.fixture(params=["sqlite", "redis"])
def stores(request, tmp_path, monkeypatch):
    """Return a store to write to, and a way to open it as another process would."""
    if request.param == "sqlite":
        monkeypatch.setattr(sqlite, "_ROWS_AT_ONCE", 700)
        store = SqliteStore(tmp_path)
        store.begin_writing()

        @contextmanager
        def reopened():
            other = SqliteStore(tmp_path)
            with other.reading():
                yield other

        yield store, reopened
        store.close()
    else:
        job = RedisJob(request.getfixturevalue("redis_server").url, "job")
        job.create({})
        job.heartbeat("worker", "ready", 100, [], [])
        job.heartbeat("worker", "ready", 100, ["0"], [])

        @contextmanager
        def reopened():
            yield RedisStore(job, "0")

        yield RedisStore(job, "0", "worker"), reopened


def test_what_is_committed_can_be_read(stores):
    store, reopened = stores
    requests = {ticket: bytes([ticket % 256, 0, 255]) for ticket in range(1, 3000)}
    store.commit(Batch({STATE: [b"1", b"2"], LINKS: [b"\xff"]}, 0, requests, [], {"a": b"old"}))
    store.commit(Batch({STATE: [b"3"]}, 1, {}, list(range(3, 3000)), {"a": b"new", "b": b""}))
    with reopened() as other:
        assert list(other.frames(STATE)) == [b"2", b"3"]
        assert list(other.frames(LINKS)) == [b"\xff"]
        assert [other.request(1), other.request(2)] == [requests[1], requests[2]]
        for removed in (3, 1500, 2999):
            with pytest.raises(KeyError):
                other.request(removed)
        assert other.notes() == {"a": b"new", "b": b""}


def test_a_worker_whose_lease_has_run_out_takes_no_shard(redis_server):
    job = RedisJob(redis_server.url, "job")
    job.create({})
    job.heartbeat("worker", "ready", 0.01, [], [])
    wait_until(lambda: not job.live_workers())
    assert job.heartbeat("worker", "ready", 100, ["0"], []).owners == {}
    assert job.heartbeat("worker", "ready", 100, ["0"], []).owners == {"0": "worker"}


def contents(state):
    tables = {
        (name, column): values[: table.size].tolist()
        for name, table in state.groups.items()
        for column, values in table.named.items()
    }
    return {key: values for key, values in tables.items() if any(values)}, state.values


@pytest.mark.parametrize(("frame_bytes", "steps"), [(256, 172), (4 << 20, 400)])
def test_state_survives_any_series_of_changes_and_stays_compact(
    stores, frame_bytes, steps, monkeypatch
):
    monkeypatch.setattr(journal, "FRAME_BYTES", frame_bytes)
    monkeypatch.setattr(journal, "_LARGE_BYTES", 1000)
    (store, reopened), rng = stores, random.Random(frame_bytes)
    current, logged, written = Journal(), [], 0
    for step in range(steps):
        state = current.state
        table = state.columns("pages")
        scores, keys = table.column("scores", "d"), table.column("keys", "Q")
        for _ in range(rng.randrange(1, 9)):
            keys[table.add_row()] = rng.getrandbits(64)
        for row in rng.choices(range(table.size), k=5):
            scores[row] = rng.random()
        if rng.random() < 0.1:
            edit(scores)[: table.size] += 1
        if rng.random() < 0.5:
            for _ in current.copy_large_changes():  # the crawl goes on between these steps
                scores[rng.randrange(table.size)] = rng.random()
                keys[table.add_row()] = 1
        state.values["step"] = step // 3
        state.log("targets", "I").append(step)
        logged.append(step)
        batch = current.changes()
        written += len(batch.frames[STATE])
        store.commit(batch)
        if step % 57:
            continue
        with reopened() as other:
            loaded = Journal(other)
            loaded.load_logs({"targets"})
            frames = sum(1 for _ in other.frames(STATE))
        assert contents(loaded.state) == contents(state)
        assert loaded.state.logs["targets"].tolist() == logged
        if not step % 114:
            current = loaded
    assert frames < written / 2


def test_a_reader_sees_one_state_although_a_run_begins(tmp_path):
    def run(value):
        store = SqliteStore(tmp_path)
        store.lock()
        store.begin_writing()
        store.commit(Batch(added=dict.fromkeys(range(1, 500), value * 1000)))
        store.close()

    run(b"a")
    files, reader = set(tmp_path.iterdir()), SqliteStore(tmp_path)
    with reader.reading():
        first = reader.request(1)
        run(b"b")
        assert reader.request(499) == first
    assert set(tmp_path.iterdir()) == files


@pytest.mark.parametrize("code", ["SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"])
def test_a_full_disk_is_not_taken_for_a_damaged_job(tmp_path, code):
    store, error = SqliteStore(tmp_path), sqlite3.OperationalError("disk I/O error")
    store.begin_writing()
    store.close()
    error.sqlite_errorname = code
    with pytest.raises(StrategyError, match="disk is full"), store.reading():
        raise error
