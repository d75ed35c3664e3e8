"""A whole link graph in memory."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scrapy_strategies.graph.records import short_text
from scrapy_strategies.strategies.flow import DAMPING

Numbers = NDArray[np.intp]


@dataclass
class FetchedPage:
    position: int
    status: int
    items: int
    error: str = ""
    #: The labels of rounds.
    last_visit: str = ""
    last_change: str = ""


@dataclass
class Web:
    """The pages and links of a graph file or of a job, for exports and replays."""

    urls: list[str]
    #: The links, grouped by source, and for each source in their order on the page.
    sources: Numbers
    targets: Numbers
    starts: list[int]
    redirects: dict[int, int] = field(default_factory=dict)
    #: What became of each fetched page, if the graph comes from a job.
    fetches: dict[int, FetchedPage] | None = None
    #: How many items each page gave, if that is known.
    items: NDArray[np.int64] | None = None
    #: The URLs of redirects that the crawl was not allowed to follow, by the page that redirects.
    exits: dict[int, str] = field(default_factory=dict)
    #: The text of each link, by its source and target, if that is known.
    texts: dict[tuple[int, int], str] = field(default_factory=dict)
    #: The text of the first link that a crawl found to each page. It stands in for the others.
    first_texts: dict[int, str] = field(default_factory=dict)

    def text(self, source: int, target: int) -> str:
        return short_text(self.texts.get((source, target)) or self.first_texts.get(target, ""))

    def __len__(self) -> int:
        return len(self.urls)

    @cached_property
    def offsets(self) -> Numbers:
        return np.searchsorted(self.sources, np.arange(len(self) + 1))

    def links(self, page: int) -> list[int]:
        offsets, targets = self._views
        return targets[offsets[page] : offsets[page + 1]].tolist()

    @cached_property
    def _views(self) -> tuple[memoryview, memoryview]:
        """Quicker than NumPy for a few numbers at a time."""
        return self.offsets.data, self.targets.data

    def depths(self) -> Numbers:
        """Return the fewest links from a start page to each page, or -1. Redirects are free."""
        depths = [-1] * len(self)
        level, depth = list(self.starts), 0
        while level:
            following: list[int] = []
            for page in level:  # grows by the targets of redirects
                if depths[page] < 0:
                    depths[page] = depth
                    (level if page in self.redirects else following).extend(self.links(page))
            level, depth = [page for page in following if depths[page] < 0], depth + 1
        return np.array(depths, dtype=np.intp)

    def pagerank(self, among: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
        """Return each page's PageRank, in the part of the graph that *among* selects."""
        entering = np.ones(len(self)) if among is None else among.astype(float)
        share = DAMPING / np.maximum(np.diff(self.offsets), 1)
        rank, fresh = entering.copy(), entering
        while fresh.sum() > 1e-10 * entering.sum():
            passed = np.repeat(fresh * share, np.diff(self.offsets))
            fresh = np.bincount(self.targets, passed, len(self)).astype(float)
            rank += fresh
        return rank / (rank.sum() or 1)


def tidy_links(sources: ArrayLike, targets: ArrayLike) -> tuple[Numbers, Numbers]:
    """Group links by source, without repeats and links to the page itself."""
    left, right = np.asarray(sources, dtype=np.intp), np.asarray(targets, dtype=np.intp)
    kept = np.sort(np.unique(left << 32 | right, return_index=True)[1])
    kept = kept[left[kept] != right[kept]]
    kept = kept[np.argsort(left[kept], kind="stable")]
    return left[kept], right[kept]
