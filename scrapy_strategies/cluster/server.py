"""A job's keys in Redis. Every call blocks, and belongs off the event loop."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from itertools import chain
from time import monotonic, sleep
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from scrapy_strategies.checkpoint.store import FORMAT_VERSION
from scrapy_strategies.cluster.overview import Figures, Overview
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.rounds.tables import CLEARED_FOR_EACH_ROUND

TIMEOUT_SECONDS = 5
_RENEWAL_SECONDS = 1.0
#: About the most that one call sends or asks for, so that a slow line stays within the time-out.
CALL_BYTES = 128 << 10
_PASSING_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.OutOfMemoryError,
    exceptions.NoScriptError,
    exceptions.ClusterDownError,
    exceptions.TryAgainError,
    exceptions.AskError,
)
# These have no class of their own, or lose it inside a script on Redis 6.2.
_PASSING_CODES = re.compile(r"\b(BUSY|MISCONF|NOREPLICAS|READONLY|OOM|UNBLOCKED)\b")


def may_pass(error: Exception) -> bool:
    """Whether waiting can help, as with an outage, a fail-over or full memory."""
    is_reply = isinstance(error, redis.ResponseError)
    return isinstance(error, _PASSING_ERRORS) or (
        is_reply and bool(_PASSING_CODES.search(str(error)))
    )


def explain(error: Exception) -> str:
    if isinstance(error, exceptions.AskError):
        return (
            f"Redis Cluster keeps this job on the node {error.host}:{error.port}. Put that node "
            "in STRATEGY_REDIS_URL."
        )
    return str(error).rstrip(".") + "."


def _pairs(flat: list[bytes]) -> dict[str, str]:
    texts = [each.decode() for each in flat]
    return dict(zip(texts[::2], texts[1::2], strict=True))


def _connect(url: str) -> Any:
    try:
        given = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise StrategyError(
            "STRATEGY_REDIS_URL is not a valid URL. In a password, write / ? # @ as %XX."
        ) from None
    timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    # A URL that other programs use too may ask for replies in another form.
    fixed = {"protocol": 2, "decode_responses": False, "encoding": "utf-8"}
    pool = redis.ConnectionPool(**timeouts | given | fixed, retry=Retry(NoBackoff(), 0))
    return redis.Redis.from_pool(pool)


class RedisJob:
    """The connection, and the keys that belong to the job as a whole."""

    def __init__(self, url: str, name: str) -> None:
        self.name = name
        self.prefix = f"strategies:{{{name}}}:"
        self.client = _connect(url)
        self.scripts = {
            file.name.removesuffix(".lua"): self.client.register_script(file.read_text())
            for file in (files(__package__) / "scripts").iterdir()
        }
        self._other_workers: list[str] = []

    def keys(self, *names: str) -> list[str]:
        return [self.prefix + name for name in names]

    @contextmanager
    def reachable(self) -> Iterator[None]:
        try:
            yield
        except exceptions.AskError as error:
            raise StrategyError(explain(error)) from None
        except (redis.RedisError, TypeError) as error:
            raise StrategyError(
                f"Redis at STRATEGY_REDIS_URL cannot be used: {explain(error)} Check that it is "
                "running, and that the URL reads redis://[:PASSWORD@]HOST:PORT/DB."
            ) from None

    def reconnect(self) -> None:
        """After a fail-over the address may lead to another server."""
        self.client.connection_pool.disconnect(inuse_connections=False)

    def check_version(self) -> None:
        with suppress(exceptions.NoPermissionError):
            version = str(self.client.info("server").get("redis_version", "7.0"))
            if [int(part) for part in version.split(".")[:2]] < [6, 2]:
                raise StrategyError(f"Redis {version} is too old: workers need 6.2 or later.")

    def create(self, about: dict[str, str]) -> dict[str, str]:
        """Start the job unless it exists, and return what is stored about it."""
        key = self.prefix + "about"
        if self.client.exists(self.prefix + "deleting"):
            raise StrategyError(
                f"The job {self.name!r} is half deleted. "
                f"Run: scrapy strategies delete --job {self.name}"
            )
        stored = self.about() if self.client.exists(key) else {}
        # A job of an earlier release takes what it lacks from the first worker that agrees with it.
        if all(
            about.get(name, value) == value
            for name, value in stored.items()
            if name != "STRATEGY_SHARDS"
        ):
            with self.client.pipeline() as transaction:
                for name, value in (about | {"format": str(FORMAT_VERSION)}).items():
                    transaction.hsetnx(key, name, value)
                transaction.execute()
        return self.about()

    def about(self) -> dict[str, str]:
        about = _pairs([*chain(*self.client.hgetall(self.prefix + "about").items())])
        if not about:
            raise StrategyError(f"Redis has no job named {self.name!r}.")
        if about.get("format") not in [str(each + 1) for each in range(FORMAT_VERSION)]:
            raise StrategyError(
                f"The job {self.name!r} has format {about.get('format')}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade scrapy-strategies."
            )
        return about

    def set_finished(self, finished: bool) -> None:
        if self.client.exists(self.prefix + "about"):
            self.client.hset(self.prefix + "about", "finished", int(finished))

    def update(self, about: dict[str, object]) -> None:
        self.client.hset(self.prefix + "about", mapping=about)

    def round_labels(self) -> list[str]:
        """A label counts only once ``about`` has its number."""
        count = int(self.client.hget(self.prefix + "about", "round") or 0)
        labels = self.client.hmget(self.prefix + "rounds", range(1, count + 1)) if count else []
        return [label.decode() for label in labels]

    def begin_round(self, number: int, label: str, shards: int) -> None:
        names = ["about", "rounds", "notes", "figures", "mail", "cookies", "cookie_versions"]
        names += [*CLEARED_FOR_EACH_ROUND, *(f"inbox:{shard}" for shard in range(shards))]
        self.scripts["begin_round"](self.keys(*names), [number, label])

    def notes(self) -> dict[str, bytes]:
        notes = self.client.hgetall(self.prefix + "notes")
        return {key.decode(): note for key, note in notes.items()}

    def listed_workers(self) -> list[str]:
        """Return the workers that have neither left nor been missed by another."""
        return [each.decode() for each in self.client.smembers(self.prefix + "workers")]

    def live_workers(self) -> int:
        return sum(self.client.exists(key) for key in self._lease_keys())

    def responsive_workers(self) -> int:
        """Unlike ``live_workers``, leave out a worker that was killed and still has its lease."""
        left = {key: self.client.pttl(key) for key in self._lease_keys()}
        left = {key: milliseconds for key, milliseconds in left.items() if milliseconds > 0}
        began, renewed = monotonic(), set[str]()
        while len(renewed) < len(left) and monotonic() - began < _RENEWAL_SECONDS:
            sleep(0.05)
            passed = (monotonic() - began) * 1000
            for key, milliseconds in left.items():
                if self.client.pttl(key) > max(milliseconds - passed, 0) + 20:
                    renewed.add(key)
        return len(renewed)

    def _lease_keys(self) -> list[str]:
        return self.keys(*(f"lease:{worker}" for worker in self.listed_workers()))

    def exchange_cookies(
        self, changed: dict[str, bytes], seen: int
    ) -> tuple[dict[str, bytes], int]:
        """Store some cookies. Return those that are newer than the version *seen*, and theirs."""
        keys, newer = self.keys("about", "cookies", "cookie_versions"), {}
        unsent = [*chain(*changed.items())]
        while True:
            reply = self.scripts["cookies"](keys, [seen, *unsent[:1000]])
            del unsent[:1000]
            newer.update({name.decode(): data for name, data, _ in reply})
            seen = int(reply[-1][2]) if reply else seen
            if len(reply) < 500 and not unsent:
                return newer, seen

    def heartbeat(
        self, worker: str, state: str, seconds: float, take: list[str], give: list[str]
    ) -> Overview:
        own = ["about", "workers", "owners", "serials", "figures", "mail"]
        own += [f"lease:{worker}", f"inbox:{worker}"]
        while True:
            others = self._other_workers
            reply = self.scripts["heartbeat"](
                self.keys(*own, *(f"lease:{other}" for other in others)),
                [worker, state, int(seconds * 1000), *map(json.dumps, (take, give, others))],
            )
            if reply is None:
                raise StrategyError(f"The job {self.name!r} is no longer in Redis.")
            if len(reply) > 1:
                break
            self._other_workers = [other.decode() for other in reply[0]]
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

    def read_inboxes(self, after: dict[str, str]) -> list[tuple[str, str, bytes]]:
        """Return the shard, id and data of the entries after some ids, up to about 512 KB."""
        if not after:
            return []
        shards = list(after)
        keys = self.keys(*(f"inbox:{shard}" for shard in shards))
        reply = self.scripts["read_inboxes"](keys, [*after.values(), 4 * CALL_BYTES])
        return [(shards[number - 1], entry.decode(), data) for number, entry, data in reply]

    def allow(self, worker: str, budget: int, least: int, wanted: int) -> int:
        """Return how many downloads a worker may make beyond those that it has reported."""
        return int(self.scripts["allow"](self.keys("about"), [worker, budget, least, wanted]))

    def reserve(self, worker: str, slot: str, delay: float, shortest: float) -> float:
        """Take the next turn at a download slot, and return the seconds until it comes."""
        arguments = [worker, round(delay * 1000), round(shortest * 1000)]
        return float(self.scripts["reserve"](self.keys(f"turn:{slot}"), arguments) / 1000)

    def delete(self) -> None:
        about, marker = self.keys("about", "deleting")
        if not self.client.exists(about, marker):
            raise StrategyError(f"Redis has no job named {self.name!r}.")
        with suppress(redis.ResponseError):
            self.client.rename(about, marker)  # first, so that nothing more is written
        for key in self.client.scan_iter(self.prefix + "*", count=1000):
            if key != marker.encode():
                self.client.unlink(key)
        self.client.unlink(marker)
