"""A frontier's state as a series of frames, each holding what changed since the last.

A frame is a JSON header and the bytes that it describes; docs/job-format.md has the layout.
"""

import json
from array import array
from collections.abc import Iterator
from itertools import chain
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.checkpoint.store import LINKS, PAGES, STATE, Batch, Store
from scrapy_strategies.graph.graph import LINK_LOGS
from scrapy_strategies.graph.state import Columns, State, TrackedColumn, edit, view

FRAME_BYTES = 4 << 20
# What one more frame costs to load, in bytes of data.
_FRAME_COST = 4096
_LARGE_BYTES = 1 << 20
#: Group of columns or log, column, type code, first row (-1: the rows listed last), and the data.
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


def _range(name: str, column: str, values: array[Any], start: int, end: int) -> Iterator[Part]:
    step = FRAME_BYTES // values.itemsize
    for at in range(start, end, step):
        rows = slice(at, min(at + step, end))
        yield name, column, values.typecode, at, memoryview(values)[rows].cast("B")


def _distinct_rows(changed: array[int], end: int) -> NDArray[np.uint32]:
    """Sorting is several times as fast as ``np.unique``, which hashes."""
    rows = np.sort(np.array(changed))
    is_kept = rows < end
    is_kept[1:] &= rows[1:] != rows[:-1]
    distinct: NDArray[np.uint32] = rows[is_kept]
    return distinct


class Journal:
    """Loads a ``State`` from a store's frames, and turns its changes into new frames."""

    def __init__(self, store: Store | None = None) -> None:
        """Load the columns from *store*; ``load_logs`` loads the rest."""
        self.state = State(saved=True)
        self._store = store
        self._frame_count = self._cost = 0
        for frame in store.frames(STATE) if store else ():
            self._apply(frame)
            self._frame_count += 1
            self._cost += len(frame) + _FRAME_COST
        for *_, values in self._columns():
            values.all_changed = False
        self._saved_rows = {group: group.size for group in self.state.groups.values()}
        self._saved_logs: dict[str, int] = {}
        self._saved_header: dict[str, str] = {}
        self._copied: dict[tuple[str, str], list[bytes]] = {}
        # Compaction saves each column anew, a few at each commit, and then drops the older frames.
        self._to_compact: set[tuple[str, str]] = set()
        self._older_frames = 0

    def load_logs(self, names: set[str] | frozenset[str]) -> None:
        state = self.state
        state.kept = set(names)
        for stream in {_stream_of(name) for name in names}:
            for frame in self._store.frames(stream) if self._store else ():
                for name, _, typecode, _, data in _read(frame)[1]:
                    state.log(name, typecode).frombytes(data)
        self._saved_logs = {name: len(log) for name, log in state.logs.items()}

    def copy_large_changes(self) -> Iterator[None]:
        """Copy large changed columns ahead of ``changes``, yielding every few milliseconds.

        The crawl may go on meanwhile: what it writes is saved after the copy, and so wins.
        """
        self.state.is_being_copied = True
        for name, group, column, values in list(self._columns()):
            if values.all_changed and group.size * values.itemsize > _LARGE_BYTES:
                values.all_changed = False
                self._to_compact.discard((name, column))
                frames = self._copied[name, column] = []
                saved = min(self._saved_rows.get(group, 0), group.size)
                step = FRAME_BYTES // values.itemsize
                for start in range(0, saved, step):
                    end = min(start + step, saved)
                    frames.append(_frame({}, [*_range(name, column, values, start, end)]))
                    yield
        self.state.is_being_copied = False

    def changes(self) -> Batch:
        batch = Batch()
        self._add_logs(batch)
        parts = [part for each in self.state.groups.items() for part in self._changed(*each)]
        if not self._to_compact:
            batch.obsolete, self._older_frames = self._older_frames, 0
        header, copied = self._header(), [*chain(*self._copied.values())]
        self._copied.clear()
        if copied:
            batch.frames[STATE] = [_frame(header, []), *copied, *_frames({}, parts)]
        elif parts or header or batch.obsolete:
            batch.frames[STATE] = _frames(header, parts)
        frames = batch.frames.get(STATE, [])
        written = sum(map(len, frames))
        self._frame_count += len(frames) - batch.obsolete
        self._cost += written + _FRAME_COST * len(frames)
        self._compact(written)
        return batch

    def _columns(self) -> Iterator[tuple[str, Columns, str, TrackedColumn]]:
        for name, group in self.state.groups.items():
            for column, values in group.named.items():
                yield name, group, column, cast("TrackedColumn", values)

    def _compact(self, written: int) -> None:
        """Choose the columns that the next commit saves anew."""
        sizes = [(each, each[1].size * each[3].itemsize) for each in self._columns()]
        is_bloated = self._cost > 3 * sum(size for _, size in sizes) + FRAME_BYTES // 4
        if is_bloated and not self._older_frames:
            self._to_compact = {(name, column) for name, _, column, _ in self._columns()}
            self._older_frames, self._cost = self._frame_count, 0
            self._saved_header.clear()
        # It has to keep up with the changes, without making a large commit much larger.
        budget = FRAME_BYTES + written // 4
        for (name, _, column, values), size in sizes if self._to_compact else ():
            if (name, column) in self._to_compact and budget > 0:
                values.all_changed = True
                budget -= size

    def _header(self) -> dict[str, Any]:
        """Return the layout, the sizes and the values, each only if it has changed."""
        groups = self.state.groups
        header = {
            "layout": {
                name: {column: values.typecode for column, values in group.named.items()}
                for name, group in groups.items()
            },
            "sizes": {name: group.size for name, group in groups.items()},
            "values": self.state.values,
        }
        saved, self._saved_header = self._saved_header, {k: repr(v) for k, v in header.items()}
        return {key: header[key] for key in header if saved.get(key) != self._saved_header[key]}

    def _changed(self, name: str, group: Columns) -> Iterator[Part]:
        saved = self._saved_rows.get(group, 0)
        self._saved_rows[group] = group.size
        listed = b""
        for column, each in group.named.items():
            values = cast("TrackedColumn", each)
            if values.all_changed:
                self._to_compact.discard((name, column))
            elif values.changed_rows:
                rows = _distinct_rows(values.changed_rows, saved)
                if len(rows) and rows.tobytes() != listed:
                    listed = rows.tobytes()
                    yield name, _ROWS, "I", 0, listed
                if len(rows):
                    yield name, column, values.typecode, -1, view(values)[rows].tobytes()
            if values.all_changed or saved < group.size:
                yield from _range(
                    name, column, values, 0 if values.all_changed else saved, group.size
                )
                listed = b""  # a frame may end after a range, and a list of rows ends with it
            values.all_changed = False
            del values.changed_rows[:]

    def _add_logs(self, batch: Batch) -> None:
        parts: dict[str, list[Part]] = {}
        for name, log in self.state.logs.items():
            saved = self._saved_logs.get(name, 0)
            if len(log) > saved:
                part = name, "", log.typecode, 0, log[saved:].tobytes()
                parts.setdefault(_stream_of(name), []).append(part)
            if name not in self.state.kept:
                del log[:]
            self._saved_logs[name] = len(log)
        batch.frames = {stream: _frames({}, each) for stream, each in parts.items()}

    def _apply(self, frame: bytes) -> None:
        state = self.state
        header, parts = _read(frame)
        if "layout" in header:
            layout = header["layout"]
            state.groups = {name: state.columns(name) for name in layout}
            for name, group in state.groups.items():
                for column, values in list(group.named.items()):
                    if layout[name].get(column) != values.typecode:
                        group.drop(column)
                for column, typecode in layout[name].items():
                    group.column(column, typecode)
        for name, size in header.get("sizes", {}).items():
            state.columns(name).resize(size)
        state.values = header.get("values", state.values)
        for name, column, typecode, start, data in parts:
            numbers = np.frombuffer(data, dtype=typecode)
            if column == _ROWS:
                rows = numbers
            else:
                where = rows if start < 0 else slice(start, start + len(numbers))
                edit(state.columns(name).column(column, typecode))[where] = numbers
