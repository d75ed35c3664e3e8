"""What every worker learns of the whole job with each heartbeat."""

from dataclasses import dataclass, field
from typing import NamedTuple

from scrapy_strategies.rounds.tally import Tally


class Figures(NamedTuple):
    """What a shard tells every worker about itself."""

    unfinished: int
    #: Seeded rank, for the job's coverage.
    received: float
    passed_on: float
    is_complete: bool = False
    #: How many of the unfinished requests go after all others.
    going_last: int = 0
    #: How many requests wait for a later run, and the run and the round that it was last held in.
    for_next_run: int = 0
    run: int = 0
    round: int = 0
    tally: Tally | None = None


@dataclass
class Overview:
    """The whole job at one moment."""

    had_lease: bool = False
    #: Each live worker's state: "logging in", "starting", "holding" requests of its own, "ready"
    #: or "leaving".
    workers: dict[str, str] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)
    serials: dict[str, int] = field(default_factory=dict)
    figures: dict[str, Figures] = field(default_factory=dict)
    about: dict[str, str] = field(default_factory=dict)
    #: The shards whose inboxes are not empty.
    unread: set[str] = field(default_factory=set)

    def busy_shards(self) -> set[str]:
        unfinished = {shard for shard, figures in self.figures.items() if figures.unfinished}
        return unfinished | self.due_shards()

    def due_shards(self) -> set[str]:
        """Return the shards that have messages, or that a new run or round has work for."""
        run, round_ = self.count("runs"), self.count("round")
        behind = {
            shard
            for shard, each in self.figures.items()
            if each.round < round_ or (each.for_next_run and each.run < run)
        }
        return set(filter(str.isdigit, behind | self.unread))

    def count(self, name: str) -> int:
        return int(self.about.get(name, 0))

    def allowances(self) -> dict[str, int]:
        """Return how many downloads each live worker may make beyond those that it has reported."""
        return {worker: self.count(f"allowed:{worker}") for worker in self.workers}

    def downloads(self) -> int:
        """Count as made what a worker was allowed before it was killed."""
        allowed = sum(self.count(name) for name in self.about if name.startswith("allowed:"))
        lost = allowed - sum(self.allowances().values())
        return self.count("downloads") - self.count("earlier_downloads") + lost

    def has_work(self) -> bool:
        """Whether any request is left, apart from those that are held back."""
        return (
            any(each.unfinished > each.going_last for each in self.figures.values())
            or bool(self.due_shards())
            or "holding" in self.workers.values()
        )

    def known_pages(self) -> int:
        """Return how many pages the shards remember from round to round."""
        tallies = (each.tally for name, each in self.figures.items() if name.isdigit())
        return sum(tally["counts"]["known"] for tally in tallies if tally)

    def tallies(self) -> dict[str, Tally]:
        """Return those of the present round. A worker that has left has no requests waiting."""
        number = self.count("round")
        return {
            name: each.tally
            if name.isdigit() or name in self.workers
            else each.tally | {"counts": each.tally["counts"] | {"active": 0, "first": 0}}
            for name, each in self.figures.items()
            if each.tally and each.round == number
        }

    def is_logging_in(self) -> bool:
        return "logging in" in self.workers.values()

    def is_starting(self) -> bool:
        return self.is_logging_in() or "starting" in self.workers.values()

    def is_quiet(self) -> bool:
        """Whether no request is left anywhere, and start() has ended on every worker."""
        return not (self.busy_shards() or self.is_starting() or "holding" in self.workers.values())
