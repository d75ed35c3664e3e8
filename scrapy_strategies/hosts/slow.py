"""Keeping hosts that are slow, or that time out, from filling the downloader."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from time import monotonic

from scrapy_strategies.lifecycle.fetch import Fetch

# A download is slow if it takes this many times as long as most do, and at least this long.
SLOW_FACTOR, SLOW_SECONDS = 5, 0.5
# For this long after a request, a quick host is expected to have more.
_RECENT_SECONDS = 2.0


class SlowHosts:
    """A gate for the slots that are not known to be quick.

    Together they get a quarter of the downloader. Beyond that they get only room that no other
    request wants, through ``lend``; and while quick hosts have work, no more than half.
    """

    def __init__(self, concurrency: int, release: Callable[[str], None]) -> None:
        self._concurrency = concurrency
        self._release = release
        #: How long each slot's downloads have taken of late.
        self._seconds: dict[str, float] = {}
        self._usual_seconds = 0.0
        self._slow_seconds = SLOW_SECONDS
        #: The downloads in progress that may be slow, oldest first, and when each began.
        self._doubtful: dict[Fetch, float] = {}
        self._being_tried: set[str] = set()
        #: Untried slots are at the front, since most will turn out to be quick.
        self._refused: OrderedDict[str, None] = OrderedDict()
        self._lent: set[str] = set()
        #: The last two quick slots that got a request, and when.
        self._last_quick = self._other_quick = "", float("-inf")

    def can_start(self, slot: str) -> bool:
        seconds = self._seconds.get(slot)
        if not self._concurrency or (seconds is not None and seconds < self._slow_seconds):
            return True
        is_untried = seconds is None and slot not in self._being_tried
        if is_untried:
            is_allowed = slot in self._lent or not self._half_is_overdue()
        else:
            is_allowed = len(self._doubtful) * 4 < self._concurrency or slot in self._lent
        if not is_allowed:
            self._refused[slot] = None
            self._refused.move_to_end(slot, last=not is_untried)
        return is_allowed

    def lend(self, more_to_come: bool) -> bool:
        """Nothing else can start. Let a refused slot try, and return whether there was one."""
        if not self._refused:
            return False
        slot = next(iter(self._refused))
        is_untried = slot not in self._seconds and slot not in self._being_tried
        is_half_full = len(self._doubtful) * 2 >= self._concurrency
        if is_half_full and not is_untried and (more_to_come or self._others_may_be_quick(slot)):
            return False
        self._lent.add(slot)
        self._reopen(slot)
        return True

    @property
    def has_refused(self) -> bool:
        return bool(self._refused)

    def handed_out(self, fetch: Fetch) -> None:
        slot, seconds = fetch.slot, self._seconds.get(fetch.slot)
        if seconds is not None and seconds < self._slow_seconds:
            if slot != self._last_quick[0]:
                self._other_quick = self._last_quick
            self._last_quick = slot, fetch.began
            return
        self._doubtful[fetch] = fetch.began
        self._lent.discard(slot)
        if seconds is None:
            self._being_tried.add(slot)

    def downloaded(self, fetch: Fetch) -> None:
        slot, seconds = fetch.slot, fetch.download_seconds
        self._seconds[slot] = (self._seconds.get(slot, seconds) + seconds) / 2
        self._being_tried.discard(slot)
        if fetch.was_sent:
            # Small steps towards each value settle on the median, whatever the outliers are.
            step = 1.05 if seconds > self._usual_seconds else 1 / 1.05
            first = min(seconds, SLOW_SECONDS)
            self._usual_seconds = self._usual_seconds * step or first
            self._slow_seconds = max(SLOW_SECONDS, SLOW_FACTOR * self._usual_seconds)
        if slot in self._refused and self._seconds[slot] < self._slow_seconds:
            self._reopen(slot)
        if self._doubtful.pop(fetch, None) and self._refused:
            self._reopen(next(iter(self._refused)))

    def _reopen(self, slot: str) -> None:
        del self._refused[slot]
        self._release(slot)

    def _others_may_be_quick(self, slot: str) -> bool:
        now = monotonic()
        _, time = self._other_quick if self._last_quick[0] == slot else self._last_quick
        return now - time < _RECENT_SECONDS or any(
            each.slot != slot
            and each.slot in self._being_tried
            and now - began < self._slow_seconds
            for each, began in self._doubtful.items()
        )

    def _half_is_overdue(self) -> bool:
        began = next(islice(self._doubtful.values(), self._concurrency // 2, None), None)
        return began is not None and monotonic() - began > self._slow_seconds
