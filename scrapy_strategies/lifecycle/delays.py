"""Requests that sit out a time: those with ``meta["delay"]``, and retries after Retry-After."""

from collections.abc import Callable

from scrapy.utils.asyncio import CallLaterResult, call_later

from scrapy_strategies.frontier.frontier import Frontier


class Delays:
    """A ticket is only ever paused together with the timer that unpauses it."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._timers: dict[tuple[Frontier, int], CallLaterResult] = {}

    def __len__(self) -> int:
        return len(self._timers)

    def add(self, frontier: Frontier, ticket: int, seconds: float) -> None:
        self._timers[frontier, ticket] = call_later(seconds, self._end, frontier, ticket)

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _end(self, frontier: Frontier, ticket: int) -> None:
        del self._timers[frontier, ticket]
        frontier.unpause(ticket)
        self._wake()
