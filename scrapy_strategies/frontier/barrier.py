"""Holding a level back until the levels before it are through."""

from __future__ import annotations

from heapq import heappop, heappush


class Barrier:
    """Counts the tickets on each level, separately for each priority. Lower levels go first."""

    def __init__(self) -> None:
        self._counts: dict[int, dict[float, int]] = {}
        self._levels: dict[int, list[float]] = {}

    def enter(self, priority: int, level: float) -> None:
        counts = self._counts.get(priority)
        if counts is None:
            counts = self._counts[priority] = {}
            self._levels[priority] = []
        if level in counts:
            counts[level] += 1
        else:
            counts[level] = 1
            heappush(self._levels[priority], level)

    def leave(self, priority: int, level: float) -> None:
        counts, levels = self._counts[priority], self._levels[priority]
        counts[level] -= 1
        while levels and not counts[levels[0]]:
            del counts[heappop(levels)]
        if not levels:
            del self._counts[priority], self._levels[priority]

    def blocks(self, priority: int, level: float) -> bool:
        return self._levels[priority][0] < level
