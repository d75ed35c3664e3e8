"""Counting texts in little memory."""

from zlib import crc32

import numpy as np

from scrapy_strategies.graph.state import State, edit, view

FIRST_CELLS, MOST_CELLS = 1 << 8, 1 << 17


class TextCounts:
    """How often each text has been seen, in a saved hash table of 8 bytes a cell.

    It grows up to ``MOST_CELLS``. After that it makes room by forgetting the rarest texts.
    """

    def __init__(self, state: State, name: str) -> None:
        self._cells = state.columns(name)
        self._hashes = self._cells.column("hash", "I")
        self._counts = self._cells.column("count", "I")
        self._cells.resize(self._cells.size or FIRST_CELLS)
        self._mask = self._cells.size - 1
        self._room = self._cells.size // 2 - int(np.count_nonzero(view(self._counts)))

    def count(self, text: str) -> int:
        count: int = self._counts[self._find(crc32(text.encode("utf-8", "replace")))]
        return count

    def add(self, text: str, times: int = 1) -> int:
        """Count *text*, and return how often it was seen before."""
        code = crc32(text.encode("utf-8", "replace"))
        cell = self._find(code)
        before: int = self._counts[cell]
        self._counts[cell] = (before + times) & 0xFFFFFFFF or 1
        if not before:
            self._hashes[cell] = code
            self._room -= 1
            if self._room <= 0:
                self._make_room()
        return before

    def _find(self, code: int) -> int:
        """Return the cell that has *code*, or the free one where it belongs."""
        cell = code & self._mask
        while self._hashes[cell] != code and self._counts[cell]:
            cell = (cell + 1) & self._mask
        return cell

    def _make_room(self) -> None:
        counts = view(self._counts).copy()
        is_full = self._cells.size >= MOST_CELLS
        in_use = counts[counts > 0]
        least = float(np.median(in_use)) if is_full else 0
        kept = counts > least
        hashes, counts = view(self._hashes)[kept], counts[kept]
        size = self._cells.size * (1 if is_full else 2)
        self._cells.resize(size)
        self._mask, self._room = size - 1, size // 2 - len(hashes)
        hash_cells, count_cells = edit(self._hashes), edit(self._counts)
        hash_cells[:] = count_cells[:] = 0
        cells = hashes & self._mask
        while len(hashes):
            free = count_cells[cells] == 0
            hash_cells[cells[free]] = hashes[free]
            placed = free & (hash_cells[cells] == hashes)  # of several for one cell, one wins
            count_cells[cells[placed]] = counts[placed]
            hashes, counts = hashes[~placed], counts[~placed]
            cells = (cells[~placed] + 1) & self._mask
