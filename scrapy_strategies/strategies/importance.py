"""Importance: a guess at the PageRank that each page will have once the crawl is over.

    score = partial PageRank * (earned * seeded * novelty * folder / site) ** (1/4)

earned   the part of its partial PageRank that came through links
seeded   PageRank that enters at the start pages only, which no trap can inflate
novelty  how much of what its linking pages showed was new: hubs count for more than footers
folder   known pages in its folder, which will link to it when they are fetched
site     pages fetched from its site, whose navigation has had its say

An earlier crawl knows better than these signs: with a prior, partial PageRank alone decides.
A sitemap's priority and lastmod multiply the score.
"""

from collections.abc import Iterator, Sequence
from time import time
from typing import Any
from zlib import crc32

from scrapy_strategies.graph.graph import FETCHED, Graph
from scrapy_strategies.graph.records import Link, Visit
from scrapy_strategies.graph.state import edit, view
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import PREFIX
from scrapy_strategies.strategies.flow import PRIOR_WEIGHT, SLICE_PAGES, Flow
from scrapy_strategies.strategies.seeded import SeededRank

_FOLDERS = 1 << 16  # folders are counted by hash
#: A sitemap's <priority> of 1 multiplies a score by this much more than one of 0.
PRIORITY_RANGE = 100


def blend(partial: Any, seeded: Any, novelty: Any, links: Any, folder: Any, site: Any) -> Any:
    """Takes numbers or arrays."""
    evidence = (partial - 0.9999) * seeded * (novelty / (links + 1e-9) + 0.05) * folder / (site + 1)
    return partial * abs(evidence) ** 0.25


class Importance(SeededRank):
    """A score is the blend above."""

    guards_traps = True
    uses_prior = True

    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options)
        self.partial = Flow(graph, "pagerank", self.column("partial"), floor=1.0)
        self.novelty, self.in_links = self.column("novelty", "f"), self.column("in_links", "f")
        self.sitemap_bonus = graph.pages.column(PREFIX + "sitemap_bonus", "f")
        self.folder = graph.pages.column(PREFIX + "folder", "H")
        self.folders = graph.state.columns(PREFIX + "folders")
        self.folder_pages = self.folders.column("pages", "I")
        self.folders.resize(_FOLDERS)
        self.site_fetched = graph.site_columns.column(PREFIX + "fetched", "I")

    def discovered(self, page: int, url: str, source: Visit | None) -> None:
        self.partial.add(page, 1.0)
        folder = url.partition("?")[0].partition("#")[0][:-1].rpartition("/")[0]
        self.folder[page] = number = crc32(folder.encode(errors="replace")) % _FOLDERS
        self.folder_pages[number] += 1

    def started(self, page: int) -> None:
        super().started(page)
        self._score([page])

    def recalled(self, page: int, rank: float) -> None:
        self.memory["has_prior"] = True
        self.partial.add(page, rank * PRIOR_WEIGHT)
        self._score([page])

    def not_recalled(self, page: int, rank: float) -> None:
        if "has_prior" in self.memory:
            self.recalled(page, rank)

    def linked(self, link: Link) -> None:
        if link.sitemap_priority is None and link.lastmod is None:
            return
        factor = 1.0
        if link.sitemap_priority is not None:
            factor *= PRIORITY_RANGE ** (min(max(link.sitemap_priority, 0), 1) - 0.5)
        if link.lastmod is not None:
            factor *= 1 + 1 / (1 + self.days_since(link.lastmod) / 30)
        self.sitemap_bonus[link.page] = factor - 1
        self._score([link.page])

    def days_since(self, moment: float) -> float:
        """Count up to a saved time, so that a resumed job gives the same ages."""
        now: float = self.memory.setdefault("first_lastmod_at", time())
        return max(now - moment, 0) / 86400

    def visited(self, visit: Visit) -> None:
        super().visited(visit)
        self.partial.push(visit)
        site = self.graph.site[visit.page]
        self.site_fetched[site] += 1
        flags, novelty, in_links = self.graph.flags, self.novelty, self.in_links
        if unfetched := [page for page in visit.links if not flags[page] & FETCHED]:
            share_new = sum([not in_links[page] for page in unfetched]) / len(visit.links)
            for page in unfetched:
                novelty[page] += share_new
                in_links[page] += 1
            self._score(unfetched)

    def hand_over(self, page: int) -> Sequence[float]:
        share = (self.partial.withdraw(page), self.novelty[page], self.in_links[page])
        self.novelty[page], self.in_links[page] = 0, 1e-9  # no longer new
        return (*super().hand_over(page), *share)

    def receive(self, page: int, share: Sequence[float]) -> None:
        super().receive(page, share)
        self.partial.add(page, share[1])
        self.novelty[page] += share[2]
        self.in_links[page] += share[3]
        self._score([page])

    def refresh(self) -> Iterator[None]:
        yield from super().refresh()
        yield from self.partial.settle(tolerance=0.01)
        for start in range(0, len(self.graph), SLICE_PAGES):
            self._score_slice(slice(start, min(start + SLICE_PAGES, len(self.graph))))
            yield

    def _score(self, pages: list[int]) -> None:
        scores, partial, seeded = self.scores, self.partial.rank, self.flow.rank
        bonus = self.sitemap_bonus
        if "has_prior" in self.memory:
            for page in pages:
                scores[page] = (1 + bonus[page]) * partial[page]
            return
        novelty, in_links, folder, site = self.novelty, self.in_links, self.folder, self.graph.site
        folder_pages, site_fetched = self.folder_pages, self.site_fetched
        for page in pages:
            scores[page] = (1 + bonus[page]) * blend(
                partial[page],
                seeded[page],
                novelty[page],
                in_links[page],
                folder_pages[folder[page]],
                site_fetched[site[page]],
            )

    def _score_slice(self, pages: slice) -> None:
        partial = view(self.partial.rank)[pages]
        factor = 1 + view(self.sitemap_bonus)[pages].astype(float)
        if "has_prior" in self.memory:
            edit(self.scores)[pages] = factor * partial
            return
        edit(self.scores)[pages] = factor * blend(
            partial,
            view(self.flow.rank)[pages],
            view(self.novelty)[pages].astype(float),
            view(self.in_links)[pages].astype(float),
            view(self.folder_pages)[view(self.folder)[pages]],
            view(self.site_fetched)[view(self.graph.site)[pages]],
        )
