"""A frontier's state as a series of frames, each holding what changed since the last.

A frame is a JSON header and the bytes that it describes; docs/job-format.md has the layout.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from scrapy_strategies.checkpoint.store import LINKS, PAGES, STATE, Batch, Store
from scrapy_strategies.graph.graph import LINK_LOGS
from scrapy_strategies.graph.state import State, Table, view

FRAME_BYTES = 4 << 20
# What one more frame costs to load, in bytes of data.
_FRAME_COST = 4096
#: Table or log, column, type code, first row (-1: the rows listed last), and the data.
#: A view spares a copy, but its column cannot grow until the view is dropped.
Part = tuple[str, str, str, int, bytes | memoryview]
_ROWS = "#rows"


def _stream_of(log: str) -> str:
    return LINKS if log in LINK_LOGS else PAGES


def _frames(header: dict[str, Any], parts: list[Part]) -> list[bytes]:
    frames, group, size = [], list[Part](), 0
    for count, part in enumerate(parts, 1):
        group.append(part)
        size += len(part[4])
        if size >= FRAME_BYTES and count < len(parts) and parts[count][3] >= 0:
            frames.append(_frame(header, group))
            header, group, size = {}, [], 0
    return [*frames, _frame(header, group)]


def _frame(header: dict[str, Any], parts: list[Part]) -> bytes:
    described = header | {"parts": [[*part[:4], len(part[4])] for part in parts]}
    text = json.dumps(described, separators=(",", ":")).encode()
    return b"".join([text, b"\n", *[part[4] for part in parts]])


def _read(frame: bytes) -> tuple[dict[str, Any], list[tuple[str, str, str, int, memoryview]]]:
    at = frame.index(b"\n") + 1
    header, data, parts = json.loads(frame[:at]), memoryview(frame), []
    for name, column, typecode, start, length in header["parts"]:
        parts.append((name, column, typecode, start, data[at : at + length]))
        at += length
    return header, parts


def _range(name: str, table: Table, column: str, start: int, end: int) -> Iterator[Part]:
    values = table.columns[column]
    step = FRAME_BYTES // values.itemsize
    for at in range(start, end, step):
        rows = slice(at, min(at + step, end))
        yield name, column, values.typecode, at, memoryview(values)[rows].cast("B")


class Journal:
    def __init__(self, store: Store | None = None) -> None:
        """Load the tables from *store*; ``load_logs`` loads the rest."""
        self.state = State(saved=True)
        self._store = store
        self._frame_count = self._cost = 0
        for frame in store.frames(STATE) if store else ():
            self._apply(frame)
            self._frame_count += 1
            self._cost += len(frame) + _FRAME_COST
        self._saved_rows = {table: table.size for table in self.state.tables.values()}
        self._saved_logs: dict[str, int] = {}
        self._saved_header: dict[str, str] = {}
        # Compaction copies every table into new frames, a piece at each commit.
        self._sweep: Iterator[Part] | None = None
        self._swept_frames = 0

    def load_logs(self, names: set[str] | frozenset[str]) -> None:
        state = self.state
        state.kept = set(names)
        for stream in {_stream_of(name) for name in names}:
            for frame in self._store.frames(stream) if self._store else ():
                for name, _, typecode, _, data in _read(frame)[1]:
                    state.log(name, typecode).frombytes(data)
        self._saved_logs = {name: len(log) for name, log in state.logs.items()}

    def changes(self) -> Batch:
        batch = Batch()
        self._add_logs(batch)
        tables = self.state.tables
        if self._sweep is None and self._cost > 3 * self._size() + FRAME_BYTES // 4:
            self._sweep, self._swept_frames, self._cost = self._everything(), self._frame_count, 0
            self._saved_header.clear()
        parts = [part for name, table in tables.items() for part in self._changed(name, table)]
        if self._sweep is not None:
            # It has to keep up with the changes, without making a large commit much larger.
            budget = FRAME_BYTES + sum(len(part[4]) for part in parts) // 4
            for part in self._sweep:
                parts.append(part)
                if (budget := budget - len(part[4])) <= 0:
                    break
            else:
                self._sweep, batch.obsolete = None, self._swept_frames
        header = self._header()
        if parts or header or batch.obsolete:
            frames = batch.frames[STATE] = _frames(header, parts)
            self._frame_count += len(frames) - batch.obsolete
            self._cost += sum(map(len, frames)) + _FRAME_COST
        return batch

    def _size(self) -> int:
        tables = self.state.tables.values()
        return sum(t.size * column.itemsize for t in tables for column in t.columns.values())

    def _header(self) -> dict[str, Any]:
        """Return the layout, the sizes and the values, each only if it has changed."""
        tables = self.state.tables
        header = {
            "layout": {
                name: {column: values.typecode for column, values in table.columns.items()}
                for name, table in tables.items()
            },
            "sizes": {name: table.size for name, table in tables.items()},
            "values": self.state.values,
        }
        saved, self._saved_header = self._saved_header, {k: repr(v) for k, v in header.items()}
        return {key: header[key] for key in header if saved.get(key) != self._saved_header[key]}

    def _everything(self) -> Iterator[Part]:
        for name, table in list(self.state.tables.items()):
            for column in list(table.columns):
                yield from _range(name, table, column, 0, table.size)

    def _changed(self, name: str, table: Table) -> Iterator[Part]:
        saved = self._saved_rows.get(table, 0)
        self._saved_rows[table] = table.size
        whole, table.changed_columns = table.changed_columns, set()
        if table.changed_rows:
            rows = np.unique(view(table.changed_rows))
            del table.changed_rows[:]
            if len(rows := rows[rows < saved]):
                yield name, _ROWS, "I", 0, rows.tobytes()
                for column, values in table.columns.items():
                    if column not in table.fixed and column not in whole:
                        yield name, column, values.typecode, -1, view(values)[rows].tobytes()
        if whole or saved < table.size:
            for column in table.columns:
                yield from _range(name, table, column, 0 if column in whole else saved, table.size)

    def _add_logs(self, batch: Batch) -> None:
        parts: dict[str, list[Part]] = {}
        for name, log in self.state.logs.items():
            if len(log) > (saved := self._saved_logs.get(name, 0)):
                part = name, "", log.typecode, 0, log[saved:].tobytes()
                parts.setdefault(_stream_of(name), []).append(part)
            if name not in self.state.kept:
                del log[:]
            self._saved_logs[name] = len(log)
        batch.frames = {stream: _frames({}, each) for stream, each in parts.items()}

    def _apply(self, frame: bytes) -> None:
        state = self.state
        header, parts = _read(frame)
        if layout := header.get("layout"):
            state.tables = {name: state.table(name) for name in layout}
            for name, table in state.tables.items():
                for column, values in list(table.columns.items()):
                    if layout[name].get(column) != values.typecode:
                        table.drop(column)
        for name, size in header.get("sizes", {}).items():
            state.table(name).resize(size)
        state.values = header.get("values", state.values)
        for name, column, typecode, start, data in parts:
            numbers = np.frombuffer(data, dtype=typecode)
            if column == _ROWS:
                rows = numbers
            elif start < 0:
                view(state.table(name).column(column, typecode))[rows] = numbers
            else:
                table = state.table(name)
                view(table.column(column, typecode))[start : start + len(numbers)] = numbers
