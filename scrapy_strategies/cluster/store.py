"""Writing shards to Redis, and reading them back. Every call blocks."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgpack

from scrapy_strategies.checkpoint.store import LINKS, PAGES, STATE, STREAMS, Batch
from scrapy_strategies.cluster.overview import Figures
from scrapy_strategies.cluster.server import CALL_BYTES, RedisJob
from scrapy_strategies.errors import StrategyError

_UPLOAD_SECONDS = 3600


@dataclass
class ShardCommit:
    """A shard's batch, with all that must be stored or sent together with it."""

    shard: str
    serial: int
    batch: Batch
    #: Entries for other shards' inboxes.
    messages: list[tuple[str, bytes]] = field(default_factory=list)
    #: The shard's inbox is done with everything before this entry.
    read_up_to: str = ""
    #: The change in the number of waiting start requests.
    starts: int = 0
    figures: Figures | None = None
    downloads: int = 0
    round: int = 0


def _script_input(job: RedisJob, worker: str, commit: ShardCommit) -> tuple[list[str], bytes]:
    """Return the keys and the data for commit.lua."""
    shard, batch = commit.shard, commit.batch
    names = ["about", "owners", "serials", "figures", "notes", "mail", f"upload:{worker}"]
    names += [f"{name}:{shard}" for name in ("requests", "inbox", STATE)]
    numbers = {name: number for number, name in enumerate(names, 1)}

    def key(name: str) -> int:
        return numbers.setdefault(name, len(numbers) + 1)

    fields = {
        "frames": [
            (key(f"{stream}:{shard}"), [zlib.compress(frame, 1) for frame in frames])
            for stream, frames in batch.frames.items()
        ],
        "obsolete": batch.obsolete,
        "replaces": [key(f"{stream}:{shard}") for stream in (LINKS, PAGES) if batch.begins_round],
        "rows": [
            (
                key(table),
                [each for row in rows.items() if row[1] is not None for each in row],
                [name for name, data in rows.items() if data is None],
            )
            for table, rows in batch.rows.items()
        ],
        "added": [*chain(*batch.added.items())],
        "removed": batch.removed,
        "notes": [*chain(*batch.notes.items())],
        "messages": [(key(f"inbox:{to}"), to, data) for to, data in commit.messages],
        "read_up_to": commit.read_up_to,
        "starts": commit.starts,
        "downloads": commit.downloads,
        "figures": json.dumps(commit.figures) if commit.figures else "",
        "seeds": shard == worker and bool(commit.messages),
    }
    # Redis's Lua reads MessagePack from before it had a type for bytes.
    return job.keys(*numbers), msgpack.packb(fields, use_bin_type=False)


def write_commits(
    job: RedisJob, worker: str, commits: list[ShardCommit], lease_seconds: float
) -> list[bool]:
    """Store each commit. False means that the worker no longer holds its shard.

    No call is much larger than ``CALL_BYTES``, and the lease is renewed between calls. So a
    commit of any size gets through a slow line.
    """
    lease, upload = job.keys(f"lease:{worker}", f"upload:{worker}")
    stored: list[bool] = []
    with job.client.pipeline(transaction=False) as pipeline:
        size = 0
        for commit in commits:
            keys, data = _script_input(job, worker, commit)
            if size + len(data) > CALL_BYTES:
                stored += _execute(pipeline)
                job.client.pexpire(lease, int(lease_seconds * 1000))
                size = 0
            if len(data) > CALL_BYTES:
                pipeline.delete(upload)
                for start in range(0, len(data), CALL_BYTES):
                    pipeline.rpush(upload, data[start : start + CALL_BYTES])
                    pipeline.expire(upload, _UPLOAD_SECONDS)
                    pipeline.pexpire(lease, int(lease_seconds * 1000))
                    _execute(pipeline)
            size += len(data)
            arguments = [worker, commit.shard, commit.serial, data if size <= CALL_BYTES else b""]
            job.scripts["commit"](keys, [*arguments, commit.round], pipeline)
        return stored + _execute(pipeline)


def _execute(pipeline: Any) -> list[bool]:
    replies = pipeline.execute(raise_on_error=False)
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply  # redis-py's own report would quote the requests, cookies and all
    return list(map(bool, replies))


class RedisStore:
    """The ``Store`` of one shard in Redis."""

    def __init__(self, job: RedisJob, shard: str, worker: str = "") -> None:
        self._job, self._shard, self._worker = job, shard, worker
        self._snapshot: dict[str, list[bytes]] | None = None
        self.serial = int(job.client.hget(job.prefix + "serials", shard) or 0)

    def take_snapshot(self) -> None:
        """Read all frames in one transaction, for a shard that a worker may be writing to."""
        with self._job.client.pipeline() as transaction:
            for stream in STREAMS:
                transaction.lrange(self._key(stream), 0, -1)
            self._snapshot = dict(zip(STREAMS, transaction.execute(), strict=True))

    def frames(self, stream: str) -> Iterator[bytes]:
        if self._snapshot is not None:
            yield from map(zlib.decompress, self._snapshot[stream])
            return
        client, key = self._job.client, self._key(stream)
        for start in range(0, client.llen(key), 100):
            yield from map(zlib.decompress, client.lrange(key, start, start + 99))

    def request(self, ticket: int) -> bytes:
        data: bytes | None = self._job.client.hget(self._key("requests"), ticket)
        if data is None:
            raise KeyError(ticket)
        return data

    def small_requests(self, tickets: list[int], most_bytes: int) -> Iterator[tuple[int, bytes]]:
        for start in range(0, len(tickets), 1000):
            some = tickets[start : start + 1000]
            reply = self._job.scripts["read_requests"]([self._key("requests")], [most_bytes, *some])
            yield from ((ticket, data) for ticket, data in zip(some, reply, strict=True) if data)

    def records(self) -> Iterator[tuple[int, bytes]]:
        for key, data in self._job.client.hscan_iter(self._key("requests"), "-*", count=1000):
            yield int(key), data

    def notes(self) -> dict[str, bytes]:
        return self._job.notes()

    def commit(self, batch: Batch) -> None:
        commit = ShardCommit(self._shard, self.serial + 1, batch)
        if not write_commits(self._job, self._worker, [commit], _UPLOAD_SECONDS)[0]:
            raise StrategyError(f"This worker no longer holds shard {self._shard}.")
        self.serial += 1

    def _key(self, name: str) -> str:
        return f"{self._job.prefix}{name}:{self._shard}"


def snapshots(job: RedisJob) -> Iterator[RedisStore]:
    """Yield each shard that has stored anything, as it is at one moment."""
    for shard in range(int(job.about()["STRATEGY_SHARDS"])):
        store = RedisStore(job, str(shard))
        if store.serial:
            store.take_snapshot()
            yield store
