"""Read a site's history, and measure how well rounds of crawling keep up with it."""

import gzip
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple


class Page(NamedTuple):
    hash: str
    links: tuple[str, ...]
    is_item: bool


Version = dict[str, Page]


def read_versions(path: Path) -> Iterator[Version]:
    """Yield each version's pages by URL. The first URL of the first version is the start page."""
    pages: Version = {}
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for _, rows in groupby(map(json.loads, lines), key=lambda row: row["version"]):
            for row in rows:
                if row["hash"] is None:
                    del pages[row["url"]]
                else:
                    pages[row["url"]] = Page(row["hash"], tuple(row["links"]), bool(row["items"]))
            yield dict(pages)


@dataclass
class Measures:
    """The two measures. Call `add_round` after the crawl of each version but the first."""

    new_items: int = 0
    found_in_time: int = 0
    fresh_shares: list[float] = field(default_factory=list)

    def add_round(self, before: Version, now: Version, held: Mapping[str, str]) -> None:
        """*held* gives the hash last fetched for each URL, in this round or an earlier one."""
        items = [url for url, page in now.items() if page.is_item]
        fresh = {url for url in items if held.get(url) == now[url].hash}
        new = {url for url in items if url not in before}
        self.new_items += len(new)
        self.found_in_time += sum(url in held for url in new)
        self.fresh_shares.append(len(fresh) / len(items))

    @property
    def new(self) -> float:
        """The share of new items that were found in the round of their appearance."""
        return self.found_in_time / self.new_items if self.new_items else 1.0

    @property
    def fresh(self) -> float:
        """The share of items that are up to date after a round, averaged over rounds."""
        return fmean(self.fresh_shares)


@dataclass
class Known:
    """What a simple policy knows of a page."""

    depth: int
    last_visit: int = -1
    is_item: bool = False


Policy = Callable[[dict[str, Known]], Iterable[str]]


def skip_items(known: dict[str, Known]) -> list[str]:
    """Revisit only pages that gave no item, as scrapy-deltafetch does. It takes no budget."""
    return [url for url, page in known.items() if not page.is_item]


def nearest_first(known: dict[str, Known]) -> list[str]:
    return sorted(known, key=lambda url: known[url].depth)


def longest_unvisited_first(known: dict[str, Known]) -> list[str]:
    return sorted(known, key=lambda url: known[url].last_visit)


def replay(versions: Iterable[Version], policy: Policy, share: float | None = 0.2) -> Measures:
    """Crawl the first version whole, and each later one with requests for *share* of its pages."""
    measures = Measures()
    known: dict[str, Known] = {}
    held: dict[str, str] = {}
    waiting: deque[str] = deque()
    before: Version = {}
    for number, pages in enumerate(versions):
        revisits = deque(url for url in policy(known) if known[url].last_visit >= 0)
        if not number:
            start = next(iter(pages))
            known[start] = Known(depth=0)
            waiting.append(start)
        budget = int(share * len(pages)) if number and share is not None else float("inf")
        while budget > 0 and (waiting or revisits):
            url = (waiting or revisits).popleft()
            budget -= 1
            page = pages.get(url)
            if page is None:
                del known[url]
                continue
            known[url].last_visit, known[url].is_item = number, page.is_item
            held[url] = page.hash
            for link in page.links:
                if link not in known:
                    known[link] = Known(known[url].depth + 1)
                    waiting.append(link)
        if number:
            measures.add_round(before, pages, held)
        before = pages
    return measures
