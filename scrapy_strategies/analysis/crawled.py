"""The graph that a crawl has seen, and its export."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from scrapy_strategies.analysis.rows import as_text, write_rows
from scrapy_strategies.analysis.web import FetchedPage, Numbers, Web, tidy_links
from scrapy_strategies.frontier.failures import Failures
from scrapy_strategies.graph.graph import FETCHED, REQUESTED, SEED, Graph
from scrapy_strategies.graph.state import State, view
from scrapy_strategies.urls import comparable_url, public_text, public_url

PAGE_COLUMNS = ["url", "pagerank", "depth", "in_links", "position", "status", "redirect", "items"]
PAGE_COLUMNS += ["error", "last_visit", "last_change", "link_text"]


def crawled_web(states: list[State]) -> Web:
    """Join the graphs of a job's shards.

    Requests for one URL become one page, and a redirect a link from the old URL to the new.
    """
    numbers: dict[str, int] = {}
    urls: list[str] = []
    links = [np.empty((2, 0), np.intp)]
    starts: list[int] = []
    redirects: dict[int, int] = {}
    exits: dict[int, str] = {}
    texts: dict[int, str] = {}
    log: list[tuple[float, int, int, int]] = []
    shards = []
    for state in states:
        graph = Graph(state)
        flags = view(graph.flags)[: len(graph)]
        moves = {
            old: new for old, new in graph.last_redirects().items() if not flags[old] & FETCHED
        }
        own_exits = graph.exits()
        number = np.full(len(graph), -1, np.intp)
        own_urls = graph.urls()
        for page in _listed_pages(graph, moves):
            number[page] = numbers.setdefault(comparable_url(own_urls[page]), len(numbers))
            if len(numbers) > len(urls):
                urls.append(public_url(own_urls[page]))
        exits |= {int(number[page]): public_url(url) for page, url in own_exits.items()}
        for page, text in graph.texts().items():
            texts.setdefault(int(number[page]), text)
        moved = number[np.array([[*moves], [*moves.values()]], np.intp)]
        linking = np.repeat(view(graph.sources), view(graph.degrees))
        links += [number[np.stack([linking, view(graph.targets)])], moved]
        redirects.update(zip(*moved.tolist(), strict=True))
        starts += number[(flags & SEED > 0) & ~graph.stand_ins()].tolist()
        own = list(graph.fetches())
        # Shards keep no common clock, so each is taken to have fetched at an even pace.
        for at, (page, status, count) in enumerate(own):
            log.append((at / len(own), int(number[page]), status, count))
        shards.append((graph, number))

    fetches: dict[int, FetchedPage] = {}
    for _, page, status, count in sorted(log):
        fetch = fetches.setdefault(page, FetchedPage(len(fetches) + 1, status, 0))
        fetch.status, fetch.items = status or fetch.status, fetch.items + count
    for shard in shards:
        _add_errors_and_rounds(*shard, fetches)
    items = np.zeros(len(urls), dtype=np.int64)
    items[list(fetches)] = [fetch.items for fetch in fetches.values()]
    sources, targets = tidy_links(*np.concatenate(links, axis=1))
    degrees = np.bincount(sources, minlength=len(urls))
    redirects = {old: new for old, new in redirects.items() if old != new and degrees[old] == 1}
    return Web(urls, sources, targets, starts, redirects, fetches, items, exits, first_texts=texts)


def _listed_pages(graph: Graph, moves: dict[int, int]) -> list[int]:
    """Leave out the pages that are known only through links beyond DEPTH_LIMIT."""
    is_listed = view(graph.flags)[: len(graph)] & (REQUESTED | FETCHED | SEED) > 0
    is_listed[view(graph.targets)] = is_listed[[*moves, *moves.values()]] = True
    pages: list[int] = np.flatnonzero(is_listed).tolist()
    return pages


def _add_errors_and_rounds(graph: Graph, number: Numbers, fetches: dict[int, FetchedPage]) -> None:
    for page, labels in graph.state.visits.items():
        if fetch := fetches.get(number[page]):
            fetch.last_visit, fetch.last_change = labels
    for page, error in Failures(graph).by_page().items():
        if number[page] in fetches:
            fetches[number[page]].error = error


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
                *map(
                    as_text,
                    (fetch.error, fetch.last_visit, fetch.last_change) if fetch else [""] * 3,
                ),
                as_text(public_text(web.first_texts.get(page, ""))),
            ]

    write_rows(path, rows())
