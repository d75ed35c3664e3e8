"""Requests that sit out for a while: retries, and those with ``meta["delay"]``."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from scrapy.utils.asyncio import CallLaterResult, call_later

from scrapy_strategies.frontier.frontier import Frontier

# The pause before the first, second and each later retry. It ends early once the same slot has
# answered that many other requests, since that shows that there is no outage.
RETRY_PAUSES = ((0.5, 2), (4.0, 8), (8.0, 32))


class Pauses:
    """Unpauses each ticket when its time is up."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._numbers = count()
        self._paused: dict[int, tuple[Frontier, int, CallLaterResult]] = {}
        self._answers: dict[str, int] = {}
        self._due_at_answer: dict[str, list[tuple[int, int]]] = {}

    def __len__(self) -> int:
        return len(self._paused)

    def pause(self, frontier: Frontier, ticket: int, seconds: float) -> int:
        number = next(self._numbers)
        self._paused[number] = frontier, ticket, call_later(seconds, self._end, number)
        return number

    def pause_retry(self, frontier: Frontier, ticket: int, slot: str, attempt: int) -> None:
        seconds, answers = RETRY_PAUSES[min(attempt, len(RETRY_PAUSES)) - 1]
        due = self._answers.setdefault(slot, 0) + answers
        number = self.pause(frontier, ticket, seconds)
        heappush(self._due_at_answer.setdefault(slot, []), (due, number))

    def answered(self, slot: str) -> None:
        due = self._due_at_answer.get(slot)
        if due is None:
            return
        self._answers[slot] += 1
        while due and due[0][0] <= self._answers[slot]:
            self._end(heappop(due)[1])
        if not due:
            del self._due_at_answer[slot], self._answers[slot]

    def close(self) -> None:
        for _, _, timer in self._paused.values():
            timer.cancel()

    def _end(self, number: int) -> None:
        paused = self._paused.pop(number, None)
        if paused is not None:
            frontier, ticket, timer = paused
            timer.cancel()
            frontier.unpause(ticket)
            self._wake()
