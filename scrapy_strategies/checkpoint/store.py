"""The contract between a shard and whatever stores it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from scrapy_strategies.rounds.tables import Rows

#: Raised for any change that an earlier release could not read. See docs/job-format.md.
FORMAT_VERSION = 3

COMMIT_SECONDS = 0.25

#: Columns are in the state stream, whose oldest frames become obsolete. Logs are in the others.
STATE, LINKS, PAGES = STREAMS = "state", "links", "pages"


@dataclass
class Batch:
    """Changes that are stored together or not at all."""

    #: Frames to append to each stream.
    frames: dict[str, list[bytes]] = field(default_factory=dict)
    #: How many of the oldest state frames to drop.
    obsolete: int = 0
    added: dict[int, bytes] = field(default_factory=dict)
    removed: list[int] = field(default_factory=list)
    notes: dict[str, bytes] = field(default_factory=dict)
    rows: Rows = field(default_factory=dict)
    #: It begins a round, and replaces all that the shard has stored of the crawl so far.
    begins_round: bool = False

    def __bool__(self) -> bool:
        return bool(self.frames or self.added or self.removed or self.notes or self.rows)


class Store(Protocol):
    """One shard's frames and requests. tests/test_stores.py runs this contract on each."""

    def frames(self, stream: str) -> Iterator[bytes]:
        """Yield a stream's frames, oldest first."""

    def request(self, ticket: int) -> bytes:
        """Raises KeyError if none is stored."""

    def records(self) -> Iterator[tuple[int, bytes]]:
        """Yield format 2's page records, which are among the requests under negative numbers."""

    def notes(self) -> dict[str, bytes]: ...

    def commit(self, batch: Batch) -> None:
        """Blocks, and so is called off the event loop."""
