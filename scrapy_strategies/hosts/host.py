"""One host that has had a failure: when it may be asked again, and who is at fault.

A failure is its page's fault if the host serves a request that was sent after it. Until that is
known, its result is kept from Scrapy. Failures in a row raise an alarm: the host gets one request
at a time, the *probe*. If that fails too, the host is away, and its pages lose no attempt.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from scrapy_strategies.hosts.failure import FailedDownload
from scrapy_strategies.hosts.pace import Pace

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 10.0
#: So many failures in a row raise an alarm. Each false alarm doubles that, up to the second number.
IN_A_ROW, MOST_IN_A_ROW = 3, 24
#: Fewer pages than IN_A_ROW may simply be broken, and are waited for no longer than this.
LONE_PATIENCE_SECONDS = 30.0
#: How long a failure waits for the host's next request, and an alarm for its probe.
EVIDENCE_SECONDS = 2.0
#: How often a page goes out again for free: under a rate limit, and where failures come and go.
_FREE_WHEN_LIMITED, _FREE_WHEN_UNSTEADY = 10, 4
# The seconds before the retries of a host's last page, if others of its section have worked.
_LAST_PAGE_PAUSES = 0.5, 4.0


def pause_after(failed_probes: int) -> float:
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(failed_probes, 30), LONGEST_PAUSE_SECONDS)


def patience_for(failing_pages: int, patience: float) -> float:
    return patience if failing_pages >= IN_A_ROW else min(patience, LONE_PATIENCE_SECONDS)


class Surroundings(Protocol):
    """What a ``Host`` asks of the crawl."""

    def is_busy(self) -> bool:
        """Whether a request to the host is in the downloader."""

    def has_waiting_pages(self) -> bool: ...

    def has_answered(self) -> bool:
        """Whether the host has served a page, in this run or an earlier one."""

    def choose_probe(self) -> bool:
        """Put a waiting page first. Return whether there is one that has not just failed."""

    def went_away(self, cause: str) -> None: ...

    def came_back(self, seconds: float) -> None: ...

    def gave_up(self, last: FailedDownload, seconds: float, *, is_told_to: bool) -> None: ...


@dataclass
class Alarm:
    began: float
    next_probe: float
    last: FailedDownload
    pages: set[object] = field(default_factory=set)
    #: The host is away: more than one round of requests has shown it.
    is_away: bool = False
    failed_probes: int = 0
    wants_probe: bool = False
    is_probing: bool = False


class Host:
    """It keeps no timer. ``review`` must be called at the time that ``due`` returns."""

    def __init__(self, around: Surroundings, patience: float) -> None:
        self._around, self._patience = around, patience
        self.alarm: Alarm | None = None
        self.is_given_up = False
        #: When Retry-After ends, and when the pace allows the next request.
        self.not_before = self._next_turn = 0.0
        self._undecided: list[FailedDownload] = []
        self._in_a_row: dict[object, FailedDownload] = {}
        self._threshold = IN_A_ROW
        self._has_obeyed = self._has_had_trial = False
        self._pace = Pace()
        self._pages_at_fault: dict[object, tuple[float, ...]] = {}
        #: The pages of the last outage. It was a real one if they are served now.
        self._excused: set[object] = set()
        #: The pages that have got a Retry-After beyond the patience since the host last served.
        self._turned_away: set[object] = set()
        self._section_faults = Counter[object]()
        #: The pages that have failed and not been served since, with their free attempts so far.
        self._failing: dict[object, int] = {}
        #: Pages that have failed and were served later, less those that have run out of attempts.
        self._recoveries = 0

    def can_start(self, now: float) -> bool:
        return self.alarm.wants_probe if self.alarm else now >= self._next_turn

    def due(self, now: float) -> float:
        """Return when to review. Whenever a request or a result is held back, that is finite."""
        times = [now + 0.05] if self._undecided else []
        if self.alarm and not (self.alarm.wants_probe or self.alarm.is_probing):
            times.append(self.alarm.next_probe)
        if not self.alarm and self._next_turn > now:
            times.append(self._next_turn)
        return min(times, default=math.inf)

    def handed_out(self, now: float) -> bool:
        """Return whether the request is the probe."""
        self._next_turn = now + self._pace.interval
        if not (self.alarm and self.alarm.wants_probe):
            return False
        self.alarm.wants_probe, self.alarm.is_probing = False, True
        return True

    def probe_was_lost(self) -> None:
        """It came from a cache, say, and so has shown nothing."""
        if self.alarm:
            self.alarm.is_probing = False

    def served(self, page: object, section: object, sent_at: float, now: float) -> None:
        self._recoveries += self._failing.pop(page, None) is not None
        self._in_a_row.clear()
        self._turned_away.clear()
        self._section_faults.pop(section, None)
        self._pace.answered(sent_at, now, is_limited=False)
        self.is_given_up = False
        alarm, enough = self.alarm, 2
        if alarm and (sent_at >= alarm.began or alarm.failed_probes == 0):
            self._end_alarm(alarm, now)
            enough = 1
        if page in self._excused:
            self._excused.clear()
            self._threshold = IN_A_ROW
        for failure in list(self._undecided):
            failure.served_since += sent_at >= failure.failed_at
            failure.has_served_sibling |= section == failure.section
            if failure.served_since >= enough:
                self._blame_page(failure)

    def failed(self, failure: FailedDownload, *, is_probe: bool) -> None:
        now, alarm = failure.failed_at, self.alarm
        if failure.page in self._excused and not (alarm or self._pace.is_limiting):
            self._pages_at_fault.setdefault(failure.page, ())
        is_evidence = self._is_evidence(failure)
        if self._around.has_answered():
            self._failing.setdefault(failure.page, 0)
        if failure.status == 429 and (is_evidence or self._pace.is_limiting):
            self._pace.answered(failure.sent_at, now, is_limited=True)
        if not (is_evidence or alarm or self._in_a_row):
            self._blame_page(failure)
            return
        if failure.is_repeatable and (alarm or failure.retry_after or not failure.is_due):
            self._undecided.append(failure)
        else:
            failure.settle(False, 0.0)
        if is_evidence:
            self._in_a_row[failure.page] = failure
        if alarm:
            self._fail_during(alarm, failure, is_probe)
        elif is_evidence:
            # Retry-After is the host's own word, so it counts threefold.
            weight = IN_A_ROW if failure.retry_after else 1
            if len(self._in_a_row) * weight >= self._threshold:
                self._raise_alarm(now)

    def review(self, now: float) -> None:
        alarm = self.alarm
        if alarm is None:
            if self._undecided and not self._around.is_busy():
                self._review_undecided(now)
        elif not (alarm.is_probing or alarm.wants_probe) and now >= alarm.next_probe:
            alarm.wants_probe = True
            if not self._around.choose_probe() and not alarm.is_away:
                self._judge_without_probe(alarm, now)
        elif (
            alarm.wants_probe and self._undecided and now > alarm.next_probe + 5 * EVIDENCE_SECONDS
        ):
            self._judge_without_probe(alarm, now)

    def settle_all(self) -> None:
        """No more requests will go out, so Scrapy gets the results as they are."""
        while self._undecided:
            self._undecided.pop(0).settle(False, 0.0)

    # Who is at fault

    def _is_evidence(self, failure: FailedDownload) -> bool:
        """Whether a failure may be the host's, and waiting for the host could help."""
        is_known = failure.is_suspect or failure.page in self._pages_at_fault
        if self.is_given_up or is_known or self._section_faults[failure.section] >= IN_A_ROW:
            return False
        # A mistyped name, or a site that bars us from the start, is not waited for.
        return (failure.status > 0 and failure.may_pass) or self._around.has_answered()

    def _blame_page(self, failure: FailedDownload) -> None:
        if failure in self._undecided:
            self._undecided.remove(failure)
        free = self._free_attempts(failure)
        if failure.served_since and not failure.has_served_sibling:
            self._section_faults[failure.section] += 1
        if self._failing.get(failure.page, free) < free:
            self._failing[failure.page] += 1
            failure.settle(True, failure.retry_after)
            return
        self._recoveries -= failure.is_last_attempt and failure.may_pass
        pause, *later = self._pages_at_fault.get(failure.page) or (0.0,)
        if self._around.has_answered():
            self._pages_at_fault[failure.page] = tuple(later)
        failure.settle(False, max(pause, failure.retry_after * (not self.is_given_up)))

    def _free_attempts(self, failure: FailedDownload) -> int:
        """On some hosts a failure amid successes says little about its page."""
        is_broken = failure.is_suspect or self._section_faults[failure.section] >= IN_A_ROW
        if is_broken or self.is_given_up or not (failure.is_repeatable and failure.may_pass):
            return 0
        if failure.status == 429 and self._pace.is_limiting:
            return _FREE_WHEN_LIMITED
        if not failure.is_last_attempt:
            return 0
        if self._recoveries > 0:
            return _FREE_WHEN_UNSTEADY
        # Scrapy does not retry a 521, so only a free attempt can show that such failures pass.
        is_trial = failure.is_first_attempt and not self._has_had_trial
        self._has_had_trial |= is_trial
        return int(is_trial)

    def _blame_host(self) -> None:
        while self._undecided:
            failure = self._undecided.pop(0)
            failure.settle(True, failure.retry_after)

    def _review_undecided(self, now: float) -> None:
        """Nothing is on its way that could tell who is at fault."""
        is_overdue = now - self._undecided[-1].failed_at > EVIDENCE_SECONDS
        if self._around.has_waiting_pages() and not is_overdue:
            return
        for failure in [each for each in self._undecided if each.served_since]:
            self._blame_page(failure)
        suspects = [each for each in self._undecided if self._is_evidence(each)]
        is_last = len(suspects) == 1 and not self._around.has_waiting_pages()
        if is_last and suspects[0].has_served_sibling:
            self._pages_at_fault[suspects.pop().page] = _LAST_PAGE_PAUSES
        self._in_a_row = {each.page: each for each in suspects}
        if suspects:
            self._raise_alarm(now)
        else:
            self._blame_pages()

    def _blame_pages(self) -> None:
        for failure in list(self._undecided):
            self._blame_page(failure)

    # Alarms

    def _raise_alarm(self, now: float) -> None:
        for failure in [each for each in self._undecided if each.served_since]:
            self._blame_page(failure)
        *_, last = self._in_a_row.values()
        self.alarm = alarm = Alarm(now, now, last, set(self._in_a_row))
        # The first Retry-After is obeyed unless a request on its way succeeds. Later ones are
        # put to the test, since a proxy or a single page may be sending them.
        if 0 < last.retry_after <= self._patience and not self._has_obeyed:
            self._has_obeyed = True
            self.not_before = alarm.next_probe = last.failed_at + last.retry_after
        self.review(now)

    def _fail_during(self, alarm: Alarm, failure: FailedDownload, is_probe: bool) -> None:
        alarm.pages.add(failure.page)
        if not is_probe:
            if alarm.is_away:
                self._blame_host()
            return
        alarm.is_probing, alarm.last = False, failure
        alarm.failed_probes += 1
        if self._is_worth_waiting(alarm):
            self._wait(alarm, failure.failed_at, failure.sent_at)
        else:
            alarm.next_probe = failure.failed_at

    def _judge_without_probe(self, alarm: Alarm, now: float) -> None:
        """Only the pages that have failed are left, so they will have to be the probes."""
        if self._recoveries > 0 and alarm.last.may_pass and not alarm.last.retry_after:
            self._blame_host()  # failures here come and go, so the first probe need not wait
        elif self._is_worth_waiting(alarm):
            self._wait(alarm, now, alarm.last.sent_at)
        else:
            self.alarm = None
            self._in_a_row.clear()
            self._blame_pages()

    @staticmethod
    def _is_worth_waiting(alarm: Alarm) -> bool:
        return alarm.is_away or alarm.last.may_pass or len(alarm.pages) >= IN_A_ROW

    def _wait(self, alarm: Alarm, now: float, last_sent_at: float) -> None:
        last, patience = alarm.last, self._patience
        if not last.retry_after:
            patience = patience_for(len(alarm.pages), patience)
        deadline, is_told_to = alarm.began + patience, last.retry_after > self._patience
        if is_told_to:
            self._turned_away |= alarm.pages
            is_one_page = len(self._turned_away) == 1
        else:
            is_one_page = len(alarm.pages) == 1 and self._around.has_waiting_pages()
        is_over = is_told_to or last_sent_at >= deadline
        if is_over and is_one_page:  # one failing page does not show that its host is away
            self._end_alarm(alarm, now)
            self._in_a_row.clear()
            self._blame_pages()
            return
        if is_over:
            self.alarm, self.is_given_up = None, True
            self._pages_at_fault.update(dict.fromkeys(alarm.pages, ()))
            self._around.gave_up(last, now - alarm.began, is_told_to=is_told_to)
            self._blame_host()
            self._in_a_row.clear()
            return
        if not alarm.is_away:
            alarm.is_away = True
            self._around.went_away(last.name)
        pause = pause_after(max(alarm.failed_probes - 1, 0))
        self.not_before = last.failed_at + last.retry_after
        alarm.next_probe = max(min(now + pause, deadline), self.not_before)
        alarm.wants_probe = False
        self._blame_host()

    def _end_alarm(self, alarm: Alarm, now: float) -> None:
        self.alarm, self.not_before = None, 0.0
        self._threshold = min(2 * self._threshold, MOST_IN_A_ROW)
        if alarm.failed_probes >= IN_A_ROW:
            self._pace.forget_measure()
        if alarm.is_away:
            self._excused = alarm.pages
            self._around.came_back(now - alarm.began)
        elif now - alarm.began >= alarm.last.retry_after > 0:  # the wait may be what has helped
            self._blame_host()
