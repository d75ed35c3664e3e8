"""Flat arrays that hold everything a frontier knows, in a form that a store can save."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def view(column: array[Any]) -> NDArray[Any]:
    """Return a NumPy view of *column*. The column cannot grow until the view is dropped."""
    return np.frombuffer(column, dtype=column.typecode)


class Table:
    """Columns that grow together. They are longer than ``size``, and zero past it."""

    def __init__(self, tracked: bool) -> None:
        self.size = 0
        self.columns: dict[str, array[Any]] = {}
        self.fixed: set[str] = set()
        self.changed_rows = array("I")
        self.changed_columns: set[str] = set()
        #: Note that a row has changed, or that several have. Only a store needs to know.
        noted = self.changed_rows if tracked else deque[int](maxlen=0)
        self.touch: Callable[[int], None] = noted.append
        self.touch_all: Callable[[Iterable[int]], None] = noted.extend
        self._capacity = 0
        self._all: list[array[Any]] = []

    def column(self, name: str | None, typecode: str, *, fixed: bool = False) -> array[Any]:
        """Return the column *name*, new or loaded.

        A column without a name is not saved. A *fixed* one is written once for each row.
        """
        if name is not None and fixed:
            self.fixed.add(name)
        if name in self.columns:
            return self.columns[name]
        column: array[Any] = array(typecode, [0]) * self._capacity
        self._all.append(column)
        if name is not None:
            self.columns[name] = column
        return column

    def drop(self, name: str) -> None:
        dropped = self.columns.pop(name)
        self._all = [column for column in self._all if column is not dropped]

    def add_row(self) -> int:
        row = self.size
        if row == self._capacity:
            self.resize(row + 1)
        else:
            self.size = row + 1
        return row

    def resize(self, size: int) -> None:
        self.size = size
        if size > self._capacity:
            extra = size - self._capacity + 64 + size // 64
            self._capacity += extra
            for column in self._all:
                column.frombytes(bytes(extra * column.itemsize))


class State:
    """Tables, logs and a few plain values.

    Tables change in place and stay in memory. Logs are only appended to, and a store takes
    them off memory unless they are *kept*.
    """

    def __init__(self, *, saved: bool = False) -> None:
        self.saved = saved
        self.tables: dict[str, Table] = {}
        self.logs: dict[str, array[Any]] = {}
        self.kept: set[str] = set()
        self.values: dict[str, Any] = {}

    def table(self, name: str) -> Table:
        if name not in self.tables:
            self.tables[name] = Table(self.saved)
        return self.tables[name]

    def log(self, name: str, typecode: str) -> array[Any]:
        return self.logs.setdefault(name, array(typecode))


class Blob:
    """Bytes that only grow, saved as a table."""

    def __init__(self, state: State, name: str) -> None:
        self._table = state.table(name)
        self._bytes = self._table.column("bytes", "B", fixed=True)

    def write(self, data: bytes) -> None:
        start = self._table.size
        self._table.resize(start + len(data))
        self._bytes[start : start + len(data)] = array("B", data)

    def read(self) -> bytes:
        return self._bytes[: self._table.size].tobytes()


class Names(dict[str, int]):
    """Numbers for strings, in order of first use. Looking a new one up gives it the next."""

    def __init__(self, state: State, name: str) -> None:
        self._blob, self._saved = Blob(state, name), state.saved
        self.names = [line.decode("unicode_escape") for line in self._blob.read().splitlines()]
        super().__init__((name, number) for number, name in enumerate(self.names))

    def __missing__(self, name: str) -> int:
        number = self[name] = len(self.names)
        self.names.append(name)
        if self._saved:
            self._blob.write(name.encode("unicode_escape") + b"\n")
        return number
