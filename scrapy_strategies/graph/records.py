"""What a strategy is told of a page: the link to it, its visit, and how that ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field

LONGEST_TEXT = 200


def short_text(text: str) -> str:
    """Return a link's text as strategies get it: on one line, and cut short."""
    return " ".join(text.split())[:LONGEST_TEXT]


@dataclass(slots=True, eq=False)
class Visit:
    """One fetch of a page, from the moment its request is handed out."""

    page: int
    #: The page's score when it was handed out.
    score: float = 0.0
    depth: int = 0
    url: str = ""
    #: The pages that it links to, in the order yielded, each with its weight.
    links: dict[int, float] = field(default_factory=dict)
    #: Whether any link has a weight other than 1.
    weighted: bool = False
    ticket: int = 0
    #: The pages that no earlier page linked to, with their URLs.
    found: list[tuple[int, str]] = field(default_factory=list)
    #: Whether the page asked for itself again, as a retry or a poll does.
    repeated: bool = False
    #: The pages that it links to beyond DEPTH_LIMIT, which are not among its links.
    too_deep: list[int] = field(default_factory=list)
    #: Whether a retry, or a redirect within the site, has been queued in its place.
    has_successor: bool = False
    #: The requests that it has queued in this frontier, for a strategy that learns.
    queued: list[Link] = field(default_factory=list)
    #: Whether the trap guard takes any of the new links for progress.
    leads_on: bool = False
    #: What has come of it so far, until it ends.
    outcome: Outcome | None = field(default=None, repr=False)


@dataclass(slots=True, eq=False)
class Link:
    """A request that has just been queued for a page."""

    page: int
    url: str
    #: The visit that yielded it or was redirected to it; None for a start request.
    source: Visit | None = None
    #: The text of the link, where that is known; see ``short_text``.
    text: str = ""
    #: The name of its callback, or "rule N" for the N-th rule of a CrawlSpider, from 0.
    callback: str = ""
    #: A sitemap's ``<priority>`` for the page, and its ``<lastmod>`` in seconds since 1970.
    sitemap_priority: float | None = None
    lastmod: float | None = None
    #: How many items the page gave in the crawl of ``STRATEGY_PRIOR``, if it was fetched there.
    earlier_items: int | None = None
    #: Whether there is such a crawl, and it did not know the page.
    is_new: bool = False
    #: Not for strategies: what a round needs to know of the request.
    clues: Sequence[int] = ()


@dataclass(slots=True, eq=False)
class Outcome:
    """How a visit ended, once its items have left the pipelines."""

    visit: Visit
    #: The HTTP status, or 0 if there was no response.
    status: int = 0
    #: How many items the callback yielded.
    items: int = 0
    #: How many of them were not dropped, and do not repeat an earlier item apart from its URL.
    useful_items: int = 0
    #: Why the page has failed, such as "HTTP 503"; empty if it has not.
    error: str = ""
    #: Whether a redirect or a retry takes its place.
    replaced: bool = False

    def __post_init__(self) -> None:
        self.visit.outcome = self

    @property
    def is_continued(self) -> bool:
        """Whether a retry, or a redirect to a new page, will tell what this page gives."""
        return self.replaced and (not self.status or bool(self.visit.found or self.visit.queued))
