"""What a shard needs to know of a request, apart from the request."""

from typing import NamedTuple

from scrapy_strategies.frontier.tickets import TOO_DEEP


class Placement(NamedTuple):
    """How a request enters the frontier; see ``Frontier.add_ticket``. It travels as a list."""

    slot: str
    priority: float
    depth: int
    flags: int
    takes_turns: bool
    paused: bool
    #: It goes through the dupefilter, and so makes its page seen.
    filtered: bool
    #: No page links to it, so that it counts as a start page.
    seeds: bool

    @property
    def is_held(self) -> bool:
        """Whether something other than the order decides when it goes out."""
        return self.paused or bool(self.flags & TOO_DEEP)
