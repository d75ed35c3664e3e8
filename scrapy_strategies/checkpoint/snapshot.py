"""Reading a stored job without running it."""

from __future__ import annotations

from pathlib import Path

from scrapy_strategies.checkpoint.journal import Journal
from scrapy_strategies.checkpoint.sqlite import DATABASE, SqliteStore
from scrapy_strategies.checkpoint.store import Store
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.frontier.history import saved_labels
from scrapy_strategies.graph.graph import ALL_LOGS, LINK_LOGS
from scrapy_strategies.graph.state import State
from scrapy_strategies.requests.page_record import record_key


def read_state(store: Store, logs: frozenset[str] = ALL_LOGS) -> State:
    journal = Journal(store)
    journal.load_logs(logs)
    if logs >= LINK_LOGS and saved_labels(journal.state):
        journal.state.records = {record_key(key): data for key, data in store.records()}
    return journal.state


def read_directory(
    directory: Path, logs: frozenset[str] = ALL_LOGS
) -> tuple[State, dict[str, bytes]]:
    """Return the state and the notes of a job, which may be running."""
    store = SqliteStore(directory)
    if not directory.exists():
        raise StrategyError(f"{directory} does not exist.")
    if not store.path.is_file():
        raise StrategyError(
            f"{directory} is not a job directory: it has no {DATABASE}. Give the JOBDIR of a crawl "
            "that ran with one of these schedulers."
        )
    with store.reading():
        return read_state(store, logs), store.notes()
