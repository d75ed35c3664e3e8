"""What a shard needs to know of a request, apart from the request."""

from typing import NamedTuple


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
    #: In a job with rounds: a hash of what it gives its callback, and how many values that is.
    work: int = 0
    carries: int = 0
    is_get: bool = True
    #: Hashes of the callback that has made it, and of its own.
    maker: int = 0
    callback: int = 0
    is_redirect: bool = False
    #: It is the redirect of a page that was fetched as new or changed, and no mere revisit.
    is_due: bool = False
    #: It has a token or a session id of the spider's own.
    has_token: bool = False
    #: Its source is being fetched for the second time in this round, with newer values.
    is_correction: bool = False
    #: The number of the round that it was made in.
    round: int = 0
