"""Reading a stored job without running it."""

from collections.abc import Iterable
from pathlib import Path

from scrapy_strategies.checkpoint.journal import Journal
from scrapy_strategies.checkpoint.migration import apply_records, migrate
from scrapy_strategies.checkpoint.sqlite import DATABASE, SqliteStore
from scrapy_strategies.checkpoint.store import Store
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.graph.graph import ALL_LOGS, LINK_LOGS
from scrapy_strategies.graph.state import State
from scrapy_strategies.rounds.history import last_visits, saved_labels


def read_state(store: Store, logs: frozenset[str] = ALL_LOGS) -> State:
    journal = Journal(store)
    journal.load_logs(logs)
    state = journal.state
    migrate(state)
    if logs >= LINK_LOGS and saved_labels(state):
        apply_records(state, store.records())
        state.visits = last_visits(state)
    return state


def read_states(stores: Iterable[Store], logs: frozenset[str] = ALL_LOGS) -> list[State]:
    """Leave out the shards that have yet to begin the present round."""
    states = [read_state(store, logs) for store in stores]
    number = max((len(saved_labels(state)) for state in states), default=0)
    return [state for state in states if len(saved_labels(state)) == number]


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
