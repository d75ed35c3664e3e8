"""What a round needs from a storage back end."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from scrapy_strategies.rounds.tally import Tally

#: Saved responses by page, and their dictionaries.
RESPONSES = "responses"
#: The items that this round has given, and its pages that have failed or are gone.
GIVEN, OUTCOMES = "given", "outcomes"
#: The items as they were last reported; summaries of rounds, and events that are on their way.
REPORTED, REPORTS = "reported", "reports"
TABLES = RESPONSES, GIVEN, OUTCOMES, REPORTED, REPORTS
CLEARED_FOR_EACH_ROUND = GIVEN, OUTCOMES

#: Changes to tables. None deletes a row.
Rows = dict[str, dict[bytes, bytes | None]]


class Tables(Protocol):
    """Rows of bytes that all shards of a job share. Every call blocks."""

    def rows(self, table: str) -> Iterator[tuple[bytes, bytes]]: ...

    def find(self, table: str, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def write(self, rows: Rows) -> None:
        """Store all of the changes, or none."""


class RoundStore(Protocol):
    async def response_row(self, key: bytes) -> bytes | None: ...

    def locked_tables(self) -> AbstractContextManager[Tables]:
        """Wait until no other process is reporting. Use the tables in the calling thread only."""

    def other_tallies(self) -> list[Tally]:
        """Return those of the shards that this process does not hold."""

    def has_unread_requests(self) -> bool:
        """Whether requests may be on their way to a shard, which no tally counts yet."""
