"""A job's rounds, and what each has come to."""

import json
from dataclasses import asdict, dataclass, field

from scrapy_strategies.errors import StrategyError
from scrapy_strategies.rounds.tables import REPORTS, Rows, Tables

ROUND_FAILED = "round_failed"
#: The finish reasons of a round that has run to its end.
ENDS = "finished", "budget_reached"
MOST_ROUNDS = 65_000
SHOWN_ROUNDS = 10
_SUMMARIES = b"summaries"


@dataclass
class Summary:
    """Of all runs of one round."""

    number: int
    label: str
    #: The finish reason of its last run.
    state: str = "unfinished"
    #: Items: how many the job knows of, and how they have changed.
    items: int = 0
    new: int = 0
    changed: int = 0
    removed: int = 0
    unconfirmed: int = 0
    #: Requests, and the age in rounds of the oldest saved response among them.
    downloaded: int = 0
    saved: int = 0
    oldest: int = 0
    #: A budget for all lists and new pages, if the one given was too small; or 0.
    needed: int = 0
    #: How many pages gave items or requests.
    giving: int = 0
    #: See ``Evidence.moving``.
    moving: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        text = (
            f"{self.new:,} items new, {self.changed:,} changed, {self.removed:,} removed, "
            f"{self.unconfirmed:,} unconfirmed; {self.downloaded:,} requests downloaded, "
            f"{self.saved:,} answered from saved responses"
        )
        if self.oldest:
            text += f", the oldest {self.oldest} round{'s' * (self.oldest > 1)} old"
        return f"{text}. {self.advice}".strip()

    @property
    def advice(self) -> str:
        if not self.needed:
            return ""
        return (
            "The budget did not cover the lists and new pages, which is what confirms removals. "
            f"They need a STRATEGY_BUDGET of at least {self.needed:,}."
        )


def read_summaries(tables: Tables) -> list[Summary]:
    (data,) = tables.find(REPORTS, [_SUMMARIES])
    return [Summary(**each) for each in json.loads(data or b"[]")]


def summary_rows(summaries: list[Summary]) -> Rows:
    """Keep the last ones, and the last that has ended, however many have failed since."""
    ended = [each for each in summaries if each.state in ENDS][-1:]
    kept = [each for each in summaries if each in ended or each in summaries[-SHOWN_ROUNDS:]]
    return {REPORTS: {_SUMMARIES: json.dumps([*map(asdict, kept)]).encode()}}


@dataclass
class Rounds:
    """The labels of a job's rounds, the present one last; and the summaries of the latest."""

    labels: list[str]
    summaries: list[Summary]

    @property
    def number(self) -> int:
        return len(self.labels)

    @property
    def last_ended(self) -> Summary:
        """The last earlier round that ran to its end, or a blank first one."""
        earlier = (each for each in reversed(self.summaries) if each.number < self.number)
        return next((each for each in earlier if each.state in ENDS), Summary(1, ""))

    def summary(self, number: int) -> Summary:
        found = (each for each in self.summaries if each.number == number)
        return next(found, Summary(number, self.labels[number - 1] if number else ""))

    def has_failed(self, number: int) -> bool:
        return self.summary(number).state == ROUND_FAILED

    def has_ended(self, number: int) -> bool:
        return self.summary(number).state in ENDS

    def with_label(self, label: str | None) -> Rounds:
        """Any label but the present one begins a round. So does that of a round that has failed."""
        if self.has_failed(self.number):
            label = label or self.labels[-1]
        elif label is None or self.labels[-1:] == [label]:
            return self
        if self.number == MOST_ROUNDS:
            raise StrategyError(f"A job can have {MOST_ROUNDS:,} rounds. Begin a new job.")
        return Rounds([*self.labels, label], self.summaries)

    def reminder(self) -> str:
        return (
            f"Round {self.labels[-1]} has already finished, so only its failed pages are fetched. "
            "To crawl again, give STRATEGY_ROUND a new label."
        )

    def greeting(self) -> str:
        if self.number > 1:
            return f"Round {self.labels[-1]} begins, after {self.labels[-2]}."
        return (
            f"Round {self.labels[-1]} begins. The job has no earlier round, so all items are new."
        )
