"""The index of known pages: a 128-bit key in, a page number out."""

import struct
from array import array
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.graph.state import Columns, edit, view

KEY_BYTES = 16
_HALVES = struct.Struct("<QQ")
# Many small tables rather than one, so that growing never rehashes much at once.
_PARTS = 64


class PageIndex:
    """Open addressing over arrays: 16 bytes of key and about 10 of table for each page."""

    def __init__(self, pages: Columns) -> None:
        self._high = pages.column("key_high", "Q")
        self._low = pages.column("key_low", "Q")
        parts = (view(self._high)[: pages.size] % _PARTS).astype(np.uint8)
        order = np.argsort(parts, kind="stable")
        self._counts: list[int] = np.bincount(parts, minlength=_PARTS).tolist()
        bounds = pairwise([0, *np.cumsum(self._counts).tolist()])
        self._tables: list[array[int]] = [self._build(order[start:end]) for start, end in bounds]

    def find(self, key: bytes) -> int:
        """Return the page that has *key*, or -1."""
        high, low = _HALVES.unpack(key)
        table: array[int] = self._tables[high % _PARTS]
        mask = len(table) - 1
        cell: int = low & mask
        while entry := table[cell]:
            if self._low[entry - 1] == low and self._high[entry - 1] == high:
                return entry - 1
            cell = (cell + 1) & mask
        return -1

    def add(self, key: bytes, page: int) -> None:
        high, low = _HALVES.unpack(key)
        self._high[page] = high
        self._low[page] = low
        part = high % _PARTS
        table = self._tables[part]
        mask = len(table) - 1
        cell = low & mask
        while table[cell]:
            cell = (cell + 1) & mask
        table[cell] = page + 1
        self._counts[part] += 1
        if self._counts[part] * 5 > mask * 3:
            entries = view(table)
            self._tables[part] = self._build(entries[entries > 0] - 1)

    def key(self, page: int) -> bytes:
        return _HALVES.pack(self._high[page], self._low[page])

    def _build(self, pages: NDArray[Any]) -> array[int]:
        size = max(128, 1 << (2 * len(pages)).bit_length())
        table = array("I", [0]) * size
        entries = edit(table)
        cells = (view(self._low)[pages] % size).astype(np.intp)
        while len(pages):
            free = entries[cells] == 0
            entries[cells[free]] = pages[free] + 1
            lost = entries[cells] != pages + 1
            pages, cells = pages[lost], (cells[lost] + 1) % size
        return table
