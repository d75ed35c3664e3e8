"""The graph that a crawl has seen, and its export."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from scrapy_strategies.analysis.rows import as_text, write_rows
from scrapy_strategies.analysis.web import Fetch, Web, tidy_links
from scrapy_strategies.graph.graph import FETCHED, SEED, Graph
from scrapy_strategies.graph.state import State, view
from scrapy_strategies.urls import comparable_url, public_url

PAGE_COLUMNS = ["url", "pagerank", "depth", "in_links", "position", "status", "redirect", "items"]


def crawled_web(states: list[State]) -> Web:
    """Join the graphs of a job's shards.

    Requests for one URL become one page, and a redirect a link from the old URL to the new.
    """
    numbers: dict[str, int] = {}
    urls: list[str] = []
    sources, targets = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
    starts: list[int] = []
    redirects: dict[int, int] = {}
    exits: dict[int, str] = {}
    log: list[tuple[float, int, int, int]] = []
    for state in states:
        graph = Graph(state)
        known = []
        for url in graph.urls():
            known.append(numbers.setdefault(comparable_url(url), len(numbers)))
            if len(numbers) > len(urls):
                urls.append(public_url(url))
        number = np.array(known, dtype=np.intp)
        flags = view(graph.flags)[: len(graph)]
        moves = graph.last_redirects()
        moves = {old: new for old, new in moves.items() if not flags[old] & FETCHED}
        exits |= {known[page]: public_url(url) for page, url in graph.exits().items()}
        old, new = number[list(moves)], number[list(moves.values())]
        sources += [number[np.repeat(view(graph.sources), view(graph.degrees))], old]
        targets += [number[view(graph.targets)], new]
        redirects.update(zip(old.tolist(), new.tolist(), strict=True))
        starts += number[flags & SEED > 0].tolist()
        own = list(graph.fetches())
        # Shards keep no common clock, so each is taken to have fetched at an even pace.
        for at, (page, status, count) in enumerate(own):
            log.append((at / len(own), int(number[page]), status, count))

    fetches: dict[int, Fetch] = {}
    items = np.zeros(len(urls), dtype=np.int64)
    for _, page, status, count in sorted(log):
        fetch = fetches.setdefault(page, Fetch(len(fetches) + 1, status, 0))
        fetch.status = status or fetch.status
        fetch.items = items[page] = fetch.items + count
    links = tidy_links(np.concatenate(sources), np.concatenate(targets))
    degrees = np.bincount(links[0], minlength=len(urls))
    redirects = {old: new for old, new in redirects.items() if old != new and degrees[old] == 1}
    return Web(urls, *links, starts, redirects, fetches, items, exits)


def write_graph(web: Web, path: Path) -> None:
    def rows() -> Iterator[tuple[str, str]]:
        urls = [as_text(url) for url in web.urls]
        yield "source", "target"
        # Readers take the first source for the start page.
        for page in dict.fromkeys([*web.starts, *(web.fetches or ()), *range(len(web))]):
            for target in web.links(page):
                yield urls[page], urls[target]
            if page in web.exits:
                yield urls[page], as_text(web.exits[page])

    write_rows(path, rows())


def write_pages(web: Web, path: Path) -> None:
    def rows() -> Iterator[list[object]]:
        ranks, depths = web.pagerank(), web.depths()
        in_links = np.bincount(web.targets, minlength=len(web))
        yield [*PAGE_COLUMNS]
        for page in np.argsort(-ranks, kind="stable").tolist():
            fetch, moved = (web.fetches or {}).get(page), web.redirects.get(page)
            yield [
                as_text(web.urls[page]),
                f"{ranks[page]:.6e}",
                depths[page] if depths[page] >= 0 else "",
                in_links[page],
                fetch.position if fetch else "",
                (fetch and fetch.status) or "",
                as_text(web.exits.get(page, "") if moved is None else web.urls[moved]),
                fetch.items if fetch else "",
            ]

    write_rows(path, rows())
