"""What every worker learns of the whole job with each heartbeat."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class Figures(NamedTuple):
    """What a shard tells every worker about itself."""

    unfinished: int
    #: Seeded rank, for the job's coverage.
    received: float
    passed_on: float
    is_complete: bool = False
    #: How many of the unfinished requests go after all others.
    held_back: int = 0
    #: How many requests wait for a later run, and the run and the round that it was last held in.
    for_next_run: int = 0
    run: int = 0
    round: int = 0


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
        return unfinished | self._due_shards()

    def _due_shards(self) -> set[str]:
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

    def has_work(self) -> bool:
        """Whether any request is left, apart from those that are held back."""
        return (
            any(each.unfinished > each.held_back for each in self.figures.values())
            or bool(self._due_shards())
            or "holding" in self.workers.values()
        )

    def has_begun_round(self) -> bool:
        """Whether every shard has been loaded in the present round."""
        round_ = self.count("round")
        return all(each.round >= round_ for shard, each in self.figures.items() if shard.isdigit())

    def is_logging_in(self) -> bool:
        return "logging in" in self.workers.values()

    def is_starting(self) -> bool:
        return self.is_logging_in() or "starting" in self.workers.values()

    def is_quiet(self) -> bool:
        """Whether no request is left anywhere, and start() has ended on every worker."""
        return not (self.busy_shards() or self.is_starting() or "holding" in self.workers.values())
