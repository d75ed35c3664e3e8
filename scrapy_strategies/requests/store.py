"""The contract between a shard and whatever keeps its requests."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from scrapy import Request

from scrapy_strategies.requests.packed import PackedRequests


class Encoded(NamedTuple):
    """A request as a store or another worker gets it."""

    #: Names its class and callbacks.
    kind: str
    data: bytes


class RequestStore(Protocol):
    """Requests by ticket. ``skip`` and ``remove`` return the tickets that are now done, each with
    the flags to rest with, or 0 to be closed.
    """

    def encode(self, request: Request) -> Encoded | None:
        """Return None if the request has to wait in memory."""

    def put(self, ticket: int, request: Request | Encoded, parent: int = 0) -> None:
        """*parent* is the ticket of the request whose callback made this one."""

    def take(self, ticket: int) -> Request:
        """Raises some exception if a saved request cannot be read."""

    def put_back(self, ticket: int, request: Request) -> None: ...

    def skip(self, ticket: int) -> Sequence[tuple[int, int]]:
        """A waiting request will not be fetched in this run."""

    def remove(self, ticket: int, rest: int = 0) -> Sequence[tuple[int, int]]:
        """A request is done. A store that outlasts the run keeps it if it is to *rest*."""

    def medium(self, ticket: int) -> str:
        """Return where a request waits, in the words of Scrapy's stats."""


class MemoryRequests(PackedRequests):
    """The ``RequestStore`` of a crawl that is not saved."""

    def encode(self, request: Request) -> None:
        return None

    def put_back(self, ticket: int, request: Request) -> None:
        self.put(ticket, request)

    def skip(self, ticket: int) -> Sequence[tuple[int, int]]:
        self.take(ticket)
        return self.remove(ticket)

    def remove(self, ticket: int, rest: int = 0) -> Sequence[tuple[int, int]]:
        return ((ticket, 0),)

    def medium(self, ticket: int) -> str:
        return "memory"
