"""Reporting a round's changes as a run ends: to STRATEGY_CHANGES, to a signal and to the log."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from twisted.python.failure import Failure

from scrapy_strategies import signals
from scrapy_strategies.compat.loop import Threads
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.rounds.changes import Changes, Entries, Evidence, keys_of, read_items
from scrapy_strategies.rounds.items import StoredItem, compared, digest
from scrapy_strategies.rounds.restless import restless_fields
from scrapy_strategies.rounds.summary import Rounds, Summary, read_summaries, summary_rows
from scrapy_strategies.rounds.tables import GIVEN, REPORTED, REPORTS, RoundStore, Tables

logger = logging.getLogger(__name__)

_UNDELIVERED = b"undelivered"
_ITEMS_AT_ONCE = 500
_EVENT_START = b'{"change"'
Event = dict[str, Any]


class Report:
    """Events are stored together with the items that they change, and forgotten once delivered.

    So a crash loses no event, and the next run delivers what is left before its own.
    """

    def __init__(self, plan: Plan, store: RoundStore, rounds: Rounds, path: Path | None) -> None:
        self._plan, self._store, self._rounds, self._path = plan, store, rounds, path
        self._options = plan.options

    async def write(self, figures: dict[str, Any], evidence: Evidence | None) -> Summary:
        """Put *figures* in the round's summary. Without *evidence*, report no changes."""
        with Threads() as thread, ExitStack() as stack:
            try:
                tables = await thread.run(lambda: stack.enter_context(self._store.locked_tables()))
                steps = self._steps(tables, figures, evidence)
                while (events := await thread.run(next, steps, None)) is not None:
                    await self._send(events)
            finally:
                await thread.run(stack.close)
        return self._summary

    async def _send(self, events: list[Event]) -> None:
        manager, spider = self._plan.crawler.signals, self._plan.spider
        for event in events:
            arguments = {"before": None, **event, "spider": spider}
            for _, result in await manager.send_catch_log_async(signals.item_changed, **arguments):
                if isinstance(result, Exception | Failure):
                    raise StrategyError(
                        "A handler of item_changed has failed. The next run sends the events again."
                    )

    # The rest runs in a thread.

    def _steps(
        self, tables: Tables, figures: dict[str, Any], evidence: Evidence | None
    ) -> Iterator[list[Event]]:
        """Yield events that are in the file, and that the signal has yet to get."""
        self._tables, number = tables, self._rounds.number
        stored = Rounds(self._rounds.labels, read_summaries(tables))
        self._summary = summary = stored.summary(number)
        self._summaries = [*(each for each in stored.summaries if each.number != number), summary]
        if evidence is not None:
            (left,) = tables.find(REPORTS, [_UNDELIVERED])
            yield self._append(json.loads(left or b"[]"))
            evidence.moving.update(*(each.moving for each in self._summaries))
            changes = Changes(tables, self._options, evidence)
            summary.moving = sorted(evidence.moving)
            self._advise(changes)
            yield from self._apply(changes)
            summary.unconfirmed = len(changes.unconfirmed)
            summary.items = len(changes.current) + summary.unconfirmed
            tables.write({REPORTS: {_UNDELIVERED: None}})
        vars(summary).update(figures)
        tables.write(summary_rows(self._summaries))

    def _apply(self, changes: Changes) -> Iterator[list[Event]]:
        """Removals go first, so that they never undo an item that has taken another's place."""
        tables = self._tables
        for (some,) in _slices(changes.removed):
            items = read_items(tables, REPORTED, some)
            yield self._store_events("removed", items, some)
        for some, earlier in _slices(changes.changed, changes.changed_from):
            yield self._store_events("changed", read_items(tables, GIVEN, some), earlier)
        for (some,) in _slices(changes.new):
            yield self._store_events("new", read_items(tables, GIVEN, some), some[:0])

        for some, earlier in _slices(changes.renewed, changes.renewed_from):
            keys = keys_of(some)
            rows = dict.fromkeys(keys_of(earlier)) | dict(
                zip(keys, tables.find(GIVEN, keys), strict=True)
            )
            tables.write({REPORTED: rows})
        for (some,) in _slices(changes.merged[~_among(changes.merged, changes.current)]):
            tables.write({REPORTED: dict.fromkeys(keys_of(some))})
        missing = changes.unconfirmed[changes.unconfirmed["missing_since"] == 0]
        for entries, since in (missing, self._rounds.number), (changes.returned, 0):
            for (some,) in _slices(entries):
                items = read_items(tables, REPORTED, some)
                tables.write({REPORTED: dict(e._replace(missing_since=since).row() for e in items)})

    def _store_events(self, change: str, items: list[StoredItem], earlier: Entries) -> list[Event]:
        label, summary = self._summary.label, self._summary
        events: list[Event] = [{"change": change, "round": label, "item": e.fields} for e in items]
        if change == "changed":
            for event, old in zip(events, read_items(self._tables, REPORTED, earlier), strict=True):
                event["before"] = self._differing(old.fields, event["item"])
        rows: dict[bytes, bytes | None] = dict.fromkeys(keys_of(earlier))
        if change != "removed":
            rows.update(item.row() for item in items)
        vars(summary)[change] += len(events)
        reports = summary_rows(self._summaries)[REPORTS] | {
            _UNDELIVERED: json.dumps(events).encode()
        }
        self._tables.write({REPORTED: rows, REPORTS: reports})
        return self._append(events)

    def _differing(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        before, now = (compared(each, self._options.ignore_fields) for each in (old, new))
        return {
            name: old.get(name)
            for name in before | now
            if (name in before, digest(before.get(name))) != (name in now, digest(now.get(name)))
        }

    def _append(self, events: list[Event]) -> list[Event]:
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            lines = "".join(json.dumps(event) + "\n" for event in events).encode()
            with self._path.open("a+b") as file:
                file.write(_end_last_line(file) + lines)
                file.flush()
                os.fsync(file.fileno())
        return events

    def _advise(self, changes: Changes) -> None:
        key = list(self._options.item_key)
        if key and len(changes.current) and not changes.with_key:
            logger.warning(
                "No item has a field of STRATEGY_ITEM_KEY = %r, so items are told apart by all "
                "their values, and are only ever new or removed.",
                key,
            )
        if changes.conflicts:
            logger.warning(
                "STRATEGY_ITEM_KEY = %r does not tell all items apart: %d have the key of another, "
                "with other values. Only one of each is reported. Add a field to the key.",
                key,
                changes.conflicts,
            )
        if names := restless_fields(changes, self._tables, self._options, self._rounds.number):
            logger.warning(
                "Nearly every item seems changed, since %s always differs. If that is no real "
                "change, set STRATEGY_IGNORE_FIELDS = %r.",
                " and ".join(map(repr, names)),
                [*self._options.ignore_fields, *names],
            )


def _slices(*arrays: Entries) -> Iterator[list[Entries]]:
    for start in range(0, len(arrays[0]), _ITEMS_AT_ONCE):
        yield [each[start : start + _ITEMS_AT_ONCE] for each in arrays]


def _among(entries: Entries, others: Entries) -> Entries:
    return np.isin(entries["key"], others["key"])


def _end_last_line(file: Any) -> bytes:
    """Cut off an event that a crash has torn; it comes again. Any other text gets a line break."""
    end = start = file.seek(0, os.SEEK_END)
    last = b""
    while start and b"\n" not in last:
        start = file.seek(max(start - (1 << 16), 0))
        last = file.read(end - start)
    last = last.rpartition(b"\n")[2]
    if not _EVENT_START.startswith(last[: len(_EVENT_START)]):
        return b"\n"
    file.truncate(end - len(last))
    return b""
