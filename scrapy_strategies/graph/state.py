"""Flat arrays that hold everything a frontier knows, in a form that a store can save."""

import ctypes
import sys
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_set_item = array.__setitem__
# A column that grows may move. glibc keeps the hole that it leaves resident, unless told not to.
_release_holes = sys.platform == "linux" and getattr(ctypes.CDLL(None), "malloc_trim", None)
_ROWS_WORTH_RELEASING = 50_000


class TrackedColumn(array[Any]):
    """A column of a saved job. It notes each write by itself, so that none can be left unsaved."""

    __slots__ = ("all_changed", "changed_rows")
    all_changed: bool
    changed_rows: array[int]

    def __setitem__(self, row: Any, value: Any) -> None:
        _set_item(self, row, value)
        try:
            self.changed_rows.append(row)
        except TypeError, OverflowError:  # a slice, or a row counted from the end
            self.all_changed = True


def view(column: array[Any]) -> NDArray[Any]:
    """Return a read-only NumPy view. The column cannot grow until the view is dropped."""
    return np.frombuffer(memoryview(column).toreadonly(), dtype=column.typecode)


def edit(column: array[Any]) -> NDArray[Any]:
    """Like ``view``, for writing. The next commit saves the whole column."""
    assume_changed([column])
    return np.frombuffer(column, dtype=column.typecode)


def assume_changed(columns: Iterable[array[Any]], rows: list[int] | None = None) -> None:
    """Save these rows, or all, of columns that may have been written through a view."""
    for column in columns:
        if isinstance(column, TrackedColumn):
            if rows is None:
                column.all_changed = True
            else:
                column.changed_rows.extend(rows)


class Columns:
    """Arrays that grow together, a row at a time. They are longer than ``size``, and 0 past it."""

    def __init__(self, tracked: bool) -> None:
        self.size = 0
        self.named: dict[str, array[Any]] = {}
        self._tracked = tracked
        self._capacity = 0
        self._all: list[array[Any]] = []

    def column(self, name: str | None, typecode: str) -> array[Any]:
        """Return the column *name*, new or loaded. A column without a name is not saved."""
        if name in self.named:
            return self.named[name]
        column: array[Any]
        if self._tracked and name is not None:
            column = tracked = TrackedColumn(typecode)
            # The store may hold an older column of this name.
            tracked.all_changed, tracked.changed_rows = True, array("I")
        else:
            column = array(typecode)
        column.frombytes(bytes(self._capacity * column.itemsize))
        self._all.append(column)
        if name is not None:
            self.named[name] = column
        return column

    def drop(self, name: str) -> None:
        dropped = self.named.pop(name, None)
        self._all = [column for column in self._all if column is not dropped]

    def add_row(self) -> int:
        row = self.size
        if row == self._capacity:
            self.resize(row + 1)
        else:
            self.size = row + 1
        return row

    def resize(self, size: int) -> None:
        if size < self.size:
            for column in self._all:
                edit(column)[size:] = 0
        self.size = size
        if size > self._capacity:
            extra = size - self._capacity + 64 + size // 64
            self._capacity += extra
            for column in self._all:
                column.frombytes(bytes(extra * column.itemsize))
            if _release_holes and size > _ROWS_WORTH_RELEASING and len(self._all) > 1:
                _release_holes(ctypes.c_size_t(0))


class State:
    """Columns, logs and a few plain values.

    Columns change in place and stay in memory. Logs are only appended to, and a store takes
    them off memory unless they are *kept*.
    """

    def __init__(self, *, saved: bool = False) -> None:
        self.saved = saved
        self.groups: dict[str, Columns] = {}
        self.logs: dict[str, array[Any]] = {}
        self.kept: set[str] = set()
        self.values: dict[str, Any] = {}
        #: For an export: the labels of the rounds in which a page was last downloaded, and changed.
        self.visits: dict[int, tuple[str, str]] = {}
        #: A commit is copying whole columns in steps. Rewriting one now would waste that copy.
        self.is_being_copied = False

    def columns(self, name: str) -> Columns:
        """Return a group of columns, such as those with a row for each page."""
        if name not in self.groups:
            self.groups[name] = Columns(self.saved)
        return self.groups[name]

    def log(self, name: str, typecode: str) -> array[Any]:
        return self.logs.setdefault(name, array(typecode))


class Blob:
    """Bytes that only grow, saved as a column."""

    def __init__(self, state: State, name: str) -> None:
        self._rows = state.columns(name)
        self._bytes = self._rows.column("bytes", "B")

    def write(self, data: bytes) -> None:
        start = self._rows.size
        self._rows.resize(start + len(data))
        memoryview(self._bytes)[start : start + len(data)] = data  # new rows are always saved

    def read(self) -> bytes:
        return self._bytes[: self._rows.size].tobytes()


class Names(dict[str, int]):
    """Numbers for strings, in order of first use. Looking a new one up gives it the next."""

    def __init__(self, state: State, name: str, *, is_exported: bool = False) -> None:
        self._blob, self._saved = Blob(state, name), state.saved or is_exported
        self.names: list[str] = [
            line.decode("unicode_escape") for line in self._blob.read().splitlines()
        ]
        super().__init__((name, number) for number, name in enumerate(self.names))

    def __missing__(self, name: str) -> int:
        number = self[name] = len(self.names)
        self.names.append(name)
        if self._saved:
            self._blob.write(name.encode("unicode_escape") + b"\n")
        return number
