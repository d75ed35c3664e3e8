"""The tables of a job's rounds in Redis: a hash for each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import sleep

import redis

from scrapy_strategies.cluster.server import RedisJob
from scrapy_strategies.rounds.tables import Rows

_ROWS_AT_ONCE = 200


class RedisTables:
    """The ``Tables`` of a shared job."""

    def __init__(self, job: RedisJob) -> None:
        self._client, self._prefix = job.client, job.prefix

    def rows(self, table: str) -> Iterator[tuple[bytes, bytes]]:
        seen = set()  # a scan can repeat a row
        for key, data in self._client.hscan_iter(self._prefix + table, count=_ROWS_AT_ONCE):
            if key not in seen:
                seen.add(key)
                yield key, data

    def find(self, table: str, keys: Sequence[bytes]) -> list[bytes | None]:
        return self._client.hmget(self._prefix + table, keys) if keys else []

    def write(self, rows: Rows) -> None:
        with self._client.pipeline() as transaction:
            for table, changes in rows.items():
                if removed := [key for key, data in changes.items() if data is None]:
                    transaction.hdel(self._prefix + table, *removed)
                if added := {key: data for key, data in changes.items() if data is not None}:
                    transaction.hset(self._prefix + table, mapping=added)
            transaction.execute()

    def lock(self, worker: str) -> None:
        """Wait for the worker that has the lock to leave or lose its lease, and then take it."""
        key = self._prefix + "reporter"
        while True:
            with self._client.pipeline() as transaction, suppress(redis.WatchError):
                transaction.watch(key)
                holder = (transaction.get(key) or b"").decode()
                if not transaction.exists(f"{self._prefix}lease:{holder}"):
                    transaction.multi()
                    transaction.set(key, worker)
                    transaction.execute()
                    return
            sleep(0.05)
