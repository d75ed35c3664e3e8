"""Finding the job that a command is about."""

import argparse
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from scrapy.settings import BaseSettings

from scrapy_strategies import cluster
from scrapy_strategies.checkpoint.snapshot import read_directory, read_states
from scrapy_strategies.checkpoint.sqlite import SqliteStore
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.graph.graph import ALL_LOGS
from scrapy_strategies.graph.state import State
from scrapy_strategies.options import Options
from scrapy_strategies.paths import PLACEHOLDER
from scrapy_strategies.rounds.tables import Tables
lazy from scrapy_strategies.cluster.server import RedisJob
lazy from scrapy_strategies.cluster.store import snapshots
lazy from scrapy_strategies.cluster.tables import RedisTables


@dataclass
class StoredJob:
    #: At least "spider" and "state".
    about: dict[str, Any]
    states: list[State]
    tables: Callable[[], AbstractContextManager[Tables]]


def redis_job(name: str, options: Options) -> RedisJob:
    if not options.redis_url:
        raise StrategyError(
            f"To find the job {name!r}, put STRATEGY_REDIS_URL in the environment or the settings."
        )
    cluster.require_extra()
    return RedisJob(options.redis_url, name)


def stored_job(
    arguments: argparse.Namespace,
    settings: BaseSettings,
    options: Options,
    logs: frozenset[str] = ALL_LOGS,
) -> StoredJob:
    if arguments.source and ("://" in arguments.source or arguments.job):
        raise StrategyError(
            "Give either a path, or --job NAME with STRATEGY_REDIS_URL in the environment."
        )
    if not arguments.source and (name := arguments.job or options.job):
        return _shared_job(redis_job(name, options), logs)
    if not (directory := arguments.source or settings["JOBDIR"]):
        raise StrategyError("Say which crawl to read: give a path, or --job NAME for one in Redis.")
    if PLACEHOLDER.search(str(directory)) and not arguments.source:
        raise StrategyError(f"JOBDIR is {directory}, so give the path of one spider's job.")
    state, notes = read_directory(Path(directory), logs)
    note = json.loads(notes.get("job", b"{}"))
    if not note:
        raise StrategyError(f"The job in {directory} has saved nothing yet.")
    stopped = note["stopped"]
    if SqliteStore(Path(directory)).is_locked():
        condition = "running"
    else:
        condition = {None: "killed", "finished": "finished"}.get(stopped, f"stopped ({stopped})")
    about = {
        "spider": note["spider"],
        "state": condition,
        "saved": datetime.fromtimestamp(note["saved"], UTC).isoformat(timespec="seconds"),
    }

    @contextmanager
    def tables() -> Iterator[Tables]:
        store = SqliteStore(Path(directory))
        with store.reading():
            yield store

    return StoredJob(about, [state], tables)


def _shared_job(server: RedisJob, logs: frozenset[str]) -> StoredJob:
    @contextmanager
    def tables() -> Iterator[Tables]:
        with server.reachable():
            yield RedisTables(server)

    with server.reachable():
        stored, workers = server.about(), server.responsive_workers()
        idle = "killed" if server.listed_workers() else "stopped"
        idle = "finished" if stored.get("finished") == "1" else idle
        about = {"spider": stored["spider"], "state": "running" if workers else idle}
        states = read_states(snapshots(server), logs)
    return StoredJob(about | {"workers": workers}, states, tables)
