"""The link graph as far as the crawl has seen it."""

from array import array
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.graph.families import Families
from scrapy_strategies.graph.index import PageIndex
from scrapy_strategies.graph.kinds import Kinds
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.graph.state import Names, State, view

# Bits of Graph.flags.
SEEN = 1  # the dupefilter would drop another request for it
FETCHED = 2  # its links have been counted
SEED = 4  # a start page
FOREIGN = 8  # another shard of a shared crawl owns it
OFFSITE = 16  # let in by allow_offsite, so that a repeat needs Scrapy's own check
LOST = 32  # its request could not be saved, and is expected again
REQUESTED = 64  # it has had a ticket
FAILED = 128  # its last fetch failed

LINK_LOGS = frozenset({"sources", "degrees", "targets", "weights"})
ALL_LOGS = LINK_LOGS | {"urls", "fetches", "exits", "texts"}


def _line(text: str) -> bytes:
    return text.replace("\n", "%0A").encode(errors="replace") + b"\n"


def _lines(log: array[int]) -> list[str]:
    return log.tobytes().decode().split("\n")[:-1]


def _by_page(log: array[int]) -> list[tuple[int, str]]:
    return [(int(page), rest) for page, _, rest in (line.partition(" ") for line in _lines(log))]


class Graph:
    """The pages, sites, links and redirects that a crawl knows of.

    Pages are numbered from 0 in order of discovery, and so are sites. Strategies read the graph,
    and only the frontier changes it.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self.pages = state.columns("pages")
        self.flags = self.pages.column("flags", "B")
        #: The site of each page.
        self.site = self.pages.column("site", "I")
        self.sites = Names(state, "site_names")
        self.site_columns = state.columns("sites")
        #: How many pages of each site are waiting.
        self.waiting = self.site_columns.column(None, "I")
        #: How many pages have been fetched, and how many links they have.
        self.counts: dict[str, int] = state.values.setdefault("counts", {"fetched": 0, "links": 0})

        # Row n of sources and degrees is the n-th fetched page; its links follow in targets.
        self.sources = state.log("sources", "I")
        self.degrees = state.log("degrees", "I")
        self.targets = state.log("targets", "I")
        # From the first link with a weight on, each link's weight over its page's mean.
        self.weights = state.log("weights", "f")
        self._urls = state.log("urls", "B")
        self._fetches = state.log("fetches", "I")
        self._exits = state.log("exits", "B")
        self._texts = state.log("texts", "B")
        self._logs_links = state.saved or "targets" in state.kept
        self.logs_pages = state.saved or "urls" in state.kept

        self._moves = state.columns("redirects")
        self._moved_from = self._moves.column("page", "I")
        self._moved_to = self._moves.column("target", "I")
        moves = {self._moved_from[row]: self._moved_to[row] for row in range(self._moves.size)}
        self.redirects: dict[int, int] = {old: new for old, new in moves.items() if old != new}

    def __len__(self) -> int:
        return self.pages.size

    @cached_property
    def index(self) -> PageIndex:
        """Finds a page by its key. Built on demand, since a replay has no keys."""
        return PageIndex(self.pages)

    @cached_property
    def kinds(self) -> Kinds:
        return Kinds(self.state, self.pages)

    @cached_property
    def families(self) -> Families:
        return Families(self.state, self.pages)

    @property
    def pages_fetched(self) -> int:
        return self.counts["fetched"] - self.counts.get("stand_ins", 0)

    def stand_ins(self) -> NDArray[np.bool_]:
        """Return which pages only stand for a later fetch of another, to count its new links."""
        found: NDArray[np.bool_] = view(self.flags)[: len(self)] & (FETCHED | REQUESTED) == FETCHED
        return found

    def add_page(self, url: str, site: str) -> int:
        page = self.pages.add_row()
        number = self.site[page] = self.sites[site]
        if number == self.site_columns.size:
            self.site_columns.add_row()
        if self.logs_pages:
            self._urls.frombytes(_line(url))
        return page

    def add_links(self, visit: Visit) -> None:
        page, links = visit.page, visit.links
        self.flags[page] |= FETCHED
        if page in self.redirects:
            self.redirect(page, page)
        if self._logs_links:
            self.sources.append(page)
            self.degrees.append(len(links))
            self.targets.extend(links)
            if visit.weighted or "first_weighted" in self.counts:
                self.counts.setdefault("first_weighted", self.counts["links"])
                mean = sum(links.values()) / (len(links) or 1) or 1.0
                self.weights.extend([weight / mean for weight in links.values()])
        self.counts["fetched"] += 1
        self.counts["links"] += len(links)

    def add_fetch(self, page: int, status: int, items: int) -> None:
        if self.logs_pages:
            self._fetches.extend((page, status, items))

    def add_text(self, page: int, text: str) -> None:
        """Note the text of a link to *page*."""
        if self.logs_pages and text:
            self._texts.frombytes(_line(f"{page} {text}"))

    def add_exit(self, page: int, url: str) -> None:
        """Note a redirect that the crawl may not follow, as to another site."""
        if self.logs_pages:
            self._exits.frombytes(_line(f"{page} {url}"))

    def redirect(self, page: int, target: int) -> None:
        """Count later links to *page* for *target*; for itself again if they are the same."""
        row = self._moves.add_row()
        self._moved_from[row], self._moved_to[row] = page, target
        if page == target:
            del self.redirects[page]
        else:
            self.redirects[page] = target

    def resolve(self, page: int) -> int:
        while page in self.redirects:
            page = self.redirects[page]
        return page

    def path(self, page: int) -> Iterator[int]:
        """Yield *page* and each page that it redirects to in turn."""
        yield page
        while page in self.redirects:
            page = self.redirects[page]
            yield page

    def last_redirects(self) -> dict[int, int]:
        """Return where each page last redirected to. Unlike ``redirects``, this can have loops."""
        moves = zip(self._moved_from[: self._moves.size], self._moved_to, strict=False)
        return {old: new for old, new in moves if old != new}

    def exits(self) -> dict[int, str]:
        """Return the redirects that were not followed, if that log is kept."""
        return dict(_by_page(self._exits))

    def texts(self) -> dict[int, str]:
        """Return the text of the first link to each page, if that log is kept."""
        return dict(reversed(_by_page(self._texts)))

    def urls(self) -> list[str]:
        """Return the URL of each page, if that log is kept."""
        return _lines(self._urls)

    def fetches(self) -> Iterator[tuple[int, int, int]]:
        """Yield the page, HTTP status and item count of each fetch, if that log is kept."""
        numbers = iter(self._fetches)
        return zip(numbers, numbers, numbers, strict=True)

    def links(self) -> Iterator[tuple[int, dict[int, float]]]:
        """Yield each fetched page with its links, if those logs are kept."""
        start = 0
        first_weighted = self.counts.get("first_weighted", len(self.targets))
        for page, degree in zip(self.sources, self.degrees, strict=True):
            targets = self.targets[start : start + degree]
            if (offset := start - first_weighted) < 0:
                yield page, dict.fromkeys(targets, 1.0)
            else:
                yield page, dict(zip(targets, self.weights[offset : offset + degree], strict=True))
            start += degree
