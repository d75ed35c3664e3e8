"""Holding a level back until the levels before it are through."""

from collections.abc import Hashable
from heapq import heappop, heappush


class Barrier:
    """Counts the tickets on each level, separately for each group. Lower levels go first."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, dict[float, int]] = {}
        self._levels: dict[Hashable, list[float]] = {}

    def enter(self, group: Hashable, level: float, count: int = 1) -> None:
        counts = self._counts.get(group)
        if counts is None:
            counts = self._counts[group] = {}
            self._levels[group] = []
        if level in counts:
            counts[level] += count
        else:
            counts[level] = count
            heappush(self._levels[group], level)

    def leave(self, group: Hashable, level: float) -> None:
        counts, levels = self._counts[group], self._levels[group]
        counts[level] -= 1
        while levels and not counts[levels[0]]:
            del counts[heappop(levels)]
        if not levels:
            del self._counts[group], self._levels[group]

    def blocks(self, group: Hashable, level: float) -> bool:
        return self._levels[group][0] < level
