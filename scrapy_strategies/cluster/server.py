"""A job's keys in Redis. Every call blocks, and belongs off the event loop."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import chain
from typing import Any, NamedTuple

import msgpack
import redis
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError
from redis.retry import Retry

from scrapy_strategies.checkpoint.store import FORMAT_VERSION, STREAMS, Batch
from scrapy_strategies.errors import StrategyError

TIMEOUT_SECONDS = 5
_MAIL_AT_ONCE = 50


class Figures(NamedTuple):
    """What a shard tells every worker about itself."""

    unfinished: int
    #: Seeded rank, for the job's coverage.
    received: float
    passed_on: float
    is_complete: bool = False


@dataclass
class Parcel:
    """A shard's batch, with all that must be stored or sent together with it."""

    shard: str
    serial: int
    batch: Batch
    messages: dict[str, bytes] = field(default_factory=dict)
    #: The shard's inbox is done with everything before this entry.
    read_up_to: str = ""
    #: The change in the number of waiting start requests.
    starts: int = 0
    figures: Figures | None = None


@dataclass
class Overview:
    """The whole job at one moment."""

    had_lease: bool
    #: Each live worker's state: "starting", "holding" requests of its own, "ready" or "leaving".
    workers: dict[str, str]
    owners: dict[str, str]
    serials: dict[str, int]
    figures: dict[str, Figures]
    about: dict[str, str]
    mail: set[str]

    def busy_shards(self) -> set[str]:
        unfinished = {shard for shard, figures in self.figures.items() if figures.unfinished}
        return unfinished | {shard for shard in self.mail if shard.isdigit()}

    def is_quiet(self) -> bool:
        """Whether no request is left anywhere."""
        return not self.busy_shards() and {"starting", "holding"}.isdisjoint(self.workers.values())


def is_permanent(error: redis.RedisError) -> bool:
    """Whether waiting cannot help, unlike with an outage, a fail-over or full memory."""
    return isinstance(error, NoPermissionError) or "WRONGTYPE" in str(error)


def _pairs(flat: list[bytes]) -> dict[str, str]:
    texts = [each.decode() for each in flat]
    return dict(zip(texts[::2], texts[1::2], strict=True))


class RedisJob:
    def __init__(self, url: str, name: str) -> None:
        self.name = name
        self.prefix = f"strategies:{{{name}}}:"
        try:
            self.client: Any = redis.Redis.from_url(
                url,
                protocol=2,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError:
            raise StrategyError(
                "STRATEGY_REDIS_URL is not a valid URL. In a password, write / ? # @ as %XX."
            ) from None
        scripts = files(__package__) / "scripts"
        self._commit = self.client.register_script((scripts / "commit.lua").read_text())
        self._heartbeat = self.client.register_script((scripts / "heartbeat.lua").read_text())

    @contextmanager
    def reachable(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, TypeError) as error:
            raise StrategyError(
                f"Redis at STRATEGY_REDIS_URL cannot be used: {str(error).rstrip('.')}. Check that "
                "it is running, and that the URL reads redis://[:PASSWORD@]HOST:PORT/DB."
            ) from None

    def check_version(self) -> None:
        with suppress(NoPermissionError):
            version = str(self.client.info("server").get("redis_version", "7.0"))
            if [int(part) for part in version.split(".")[:2]] < [6, 2]:
                raise StrategyError(f"Redis {version} is too old: workers need 6.2 or later.")

    def create(self, about: dict[str, str]) -> dict[str, str]:
        """Start the job unless it exists, and return what is stored about it."""
        if self.client.exists(self.prefix + "deleting"):
            raise StrategyError(
                f"The job {self.name!r} is half deleted. "
                f"Run: scrapy strategies delete --job {self.name}"
            )
        with self.client.pipeline() as transaction:
            for name, value in (about | {"format": str(FORMAT_VERSION)}).items():
                transaction.hsetnx(self.prefix + "about", name, value)
            if not self.client.exists(self.prefix + "about"):
                transaction.execute()
        return self.about()

    def about(self) -> dict[str, str]:
        about = _pairs([*chain(*self.client.hgetall(self.prefix + "about").items())])
        if not about:
            raise StrategyError(f"Redis has no job named {self.name!r}.")
        if about.get("format") != str(FORMAT_VERSION):
            raise StrategyError(
                f"The job {self.name!r} has format {about.get('format')}, and this release reads "
                f"format {FORMAT_VERSION}. Upgrade scrapy-strategies."
            )
        return about

    def set_finished(self, finished: bool) -> None:
        if self.client.exists(self.prefix + "about"):
            self.client.hset(self.prefix + "about", "finished", int(finished))

    def notes(self) -> dict[str, bytes]:
        return {
            key.decode(): note for key, note in self.client.hgetall(self.prefix + "notes").items()
        }

    def live_workers(self) -> int:
        workers = self.client.smembers(self.prefix + "workers")
        return sum(self.client.exists(f"{self.prefix}lease:{each.decode()}") for each in workers)

    def commit(self, worker: str, parcels: list[Parcel]) -> list[bool]:
        """Store each parcel. False means that the worker no longer holds its shard."""
        with self.client.pipeline(transaction=False) as pipeline:
            for parcel in parcels:
                batch = parcel.batch
                packed = {
                    "frames": {
                        stream: [zlib.compress(frame, 1) for frame in frames]
                        for stream, frames in batch.frames.items()
                    },
                    "obsolete": batch.obsolete,
                    "added": [*chain(*batch.added.items())],
                    "removed": batch.removed,
                    "notes": [*chain(*batch.notes.items())],
                    "messages": parcel.messages,
                    "read_up_to": parcel.read_up_to,
                    "starts": parcel.starts,
                    "figures": json.dumps(parcel.figures) if parcel.figures else "",
                    "seeds": parcel.shard == worker and bool(parcel.messages),
                }
                # Redis's Lua reads MessagePack from before it had a type for bytes.
                data = msgpack.packb(packed, use_bin_type=False)
                arguments: list[Any] = [self.prefix, worker, parcel.shard, parcel.serial, data]
                self._commit(args=arguments, client=pipeline)
            replies = pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply  # redis-py's own report would quote the requests, cookies and all
        return [bool(stored) for stored in replies]

    def heartbeat(
        self, worker: str, state: str, seconds: float, take: list[str], give: list[str]
    ) -> Overview:
        shards = json.dumps(take), json.dumps(give)
        reply = self._heartbeat(args=[self.prefix, worker, state, int(seconds * 1000), *shards])
        if reply is None:
            raise StrategyError(f"The job {self.name!r} is no longer in Redis.")
        workers, owners, serials, figures, about = map(_pairs, reply[1:6])
        return Overview(
            bool(reply[0]),
            workers,
            owners,
            {shard: int(serial) for shard, serial in serials.items()},
            {shard: Figures(*json.loads(text)) for shard, text in figures.items()},
            about,
            {shard.decode() for shard in reply[6]},
        )

    def read_mail(self, after: dict[str, str]) -> dict[str, list[tuple[str, bytes]]]:
        """Return the next entries in some shards' inboxes."""
        inboxes = {f"{self.prefix}inbox:{shard}": entry for shard, entry in after.items()}
        reply = self.client.xread(inboxes, count=_MAIL_AT_ONCE) if inboxes else ()
        return {
            key.decode().rpartition(":")[2]: [
                (entry.decode(), fields.get(b"messages", b"")) for entry, fields in entries
            ]
            for key, entries in reply or ()
        }

    def frozen_stores(self) -> Iterator[RedisStore]:
        """Yield a snapshot of each shard that has stored anything."""
        for shard in range(int(self.about()["STRATEGY_SHARDS"])):
            store = RedisStore(self, str(shard))
            if store.serial:
                store.freeze()
                yield store

    def delete(self) -> None:
        about, marker = self.prefix + "about", self.prefix + "deleting"
        if not self.client.exists(about, marker):
            raise StrategyError(f"Redis has no job named {self.name!r}.")
        with suppress(redis.ResponseError):
            self.client.rename(about, marker)  # first, so that nothing more is written
        for key in self.client.scan_iter(self.prefix + "*", count=1000):
            if key != marker.encode():
                self.client.unlink(key)
        self.client.unlink(marker)


class RedisStore:
    """One shard of a job."""

    def __init__(self, job: RedisJob, shard: str, worker: str = "") -> None:
        self._job, self._shard, self._worker = job, shard, worker
        self._snapshot: dict[str, list[bytes]] | None = None
        self.serial = int(job.client.hget(job.prefix + "serials", shard) or 0)

    def freeze(self) -> None:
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

    def requests(self) -> Iterator[tuple[int, bytes]]:
        for ticket, data in self._job.client.hscan_iter(self._key("requests"), count=2000):
            yield int(ticket), data

    def notes(self) -> dict[str, bytes]:
        return self._job.notes()

    def commit(self, batch: Batch) -> None:
        if not self._job.commit(self._worker, [Parcel(self._shard, self.serial + 1, batch)])[0]:
            raise StrategyError(f"This worker no longer holds shard {self._shard}.")
        self.serial += 1

    def _key(self, name: str) -> str:
        return f"{self._job.prefix}{name}:{self._shard}"
