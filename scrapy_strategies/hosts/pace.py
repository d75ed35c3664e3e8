"""Sending no faster than a host with a rate limit serves."""

from collections import deque

# A host is limiting if so many of its last answers were 429s.
_WINDOW, _LIMITED = 16, 5
_LEAST_SERVED, _LEAST_SECONDS = 4, 1.0
_MARGIN = 1.1
# The interval shrinks with each success, faster after a long run of them, and grows with a 429.
_FASTER, _MUCH_FASTER, _LONG_RUN, _SLOWER = 0.99, 0.9, 40, 1.25
# A pace that twice leaves this share of 429s does not help, as behind a pool of proxies.
_USELESS_SHARE, _TRIAL = 0.2, 40


class Pace:
    """Measures how fast a limiting host serves, and then spaces the requests by that much.

    It is hardly slower than that rate, so 429s that come at random cannot bring a crawl to a halt.
    """

    def __init__(self) -> None:
        #: The seconds between two requests, or 0.
        self.interval = 0.0
        self._longest = self._slowed_at = 0.0
        self._recent: deque[bool] = deque(maxlen=_WINDOW)
        self._needed = _LEAST_SERVED
        self._was_useless = False
        self._since: float | None = None
        self._served = self._limited = self._run = 0

    @property
    def is_limiting(self) -> bool:
        return self.interval > 0 or sum(self._recent) >= _LIMITED

    def answered(self, sent_at: float, now: float, *, is_limited: bool) -> None:
        if sent_at < self._slowed_at:  # it says nothing about the present pace
            return
        self._recent.append(is_limited)
        self._served += not is_limited
        self._limited += is_limited
        self._run = 0 if is_limited else self._run + 1
        if self.interval:
            self._adjust(now, is_limited)
        elif self._since is None or not self.is_limiting:
            self._begin(now if self.is_limiting else None)
        elif is_limited and self._served >= self._needed and now - self._since >= _LEAST_SECONDS:
            self.interval = self._longest = _MARGIN * (now - self._since) / self._served
            self._slowed_at = now
            self._begin(None)

    def forget_measure(self) -> None:
        """The host was away, which says nothing about its rate."""
        self._since = None

    def _adjust(self, now: float, is_limited: bool) -> None:
        if is_limited:
            self._slowed_at = now
        factor = _SLOWER if is_limited else _MUCH_FASTER if self._run > _LONG_RUN else _FASTER
        self.interval = min(self.interval * factor, self._longest)
        if self._run > 2 * _LONG_RUN:
            self.interval = 0.0
        elif self._served + self._limited >= _TRIAL:
            is_useless = self._limited > _USELESS_SHARE * _TRIAL
            if is_useless and self._was_useless:
                self.interval, self._needed = 0.0, self._needed * 8
            elif is_useless:  # a burst may have flattered the rate
                self.interval = self._longest = 2 * self._longest
            self._was_useless = is_useless and not self._was_useless
            self._begin(None)

    def _begin(self, now: float | None) -> None:
        self._since, self._served, self._limited = now, 0, 0
