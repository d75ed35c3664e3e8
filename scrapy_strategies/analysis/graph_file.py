"""Reading an edge list, as people and SEO crawlers write them."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from scrapy_strategies.analysis.rows import Row, find_column, read_rows
from scrapy_strategies.analysis.web import Web, tidy_links
from scrapy_strategies.errors import StrategyError

_ENDINGS = ("", "url", "page", "address", "id", "node", "nodeid", "pageurl")
_SOURCES = [name + end for name in ("source", "from", "src", "referring") for end in _ENDINGS]
_TARGETS = [
    name + end for name in ("target", "destination", "to", "dst", "dest") for end in _ENDINGS
]
# An SEO crawler's export also lists images, scripts and the like, which no spider follows.
_NOT_LINKS = re.compile(r"image|img|css|javascript|js|font|swf|misc|canonical|hreflang", re.I)
_URL_OR_NUMBER = re.compile(r"[0-9]+$|/|[A-Za-z][\w+.\-]*:\S").match
_HEAD_ROWS = 20


def _is_title(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) == 1 and (len(cells) == 1 or not _URL_OR_NUMBER(filled[0]))


def _layout(path: Path, head: list[Row]) -> tuple[int, int, int, int | None]:
    """Return how many rows come before the links, and the source, target and type columns."""
    for count, (_, cells) in enumerate(head, 1):
        source, target = find_column(cells, _SOURCES), find_column(cells, _TARGETS)
        if source is not None and target is not None:
            return count, source, target, find_column(cells, ["type", "linktype"])
        if all(find_column(cells, [name]) is not None for name in ("url", "pagerank", "inlinks")):
            raise StrategyError(
                f"{path} is a table of pages. Give the link graph, as STRATEGY_GRAPH_EXPORT "
                "writes it; a page table goes with --pages."
            )
    # Without a header that names the columns, only lines too short for a link can be titles.
    count = next((at for at, (_, cells) in enumerate(head) if not _is_title(cells)), -1)
    if count < 0:
        raise StrategyError(f"{path} has no links. Each line needs a source and a target.")
    page_like = [
        {index for index, cell in enumerate(cells) if _URL_OR_NUMBER(cell)} for _, cells in head
    ]
    rest = page_like[count + 1 :]
    if not page_like[count] and rest and len(set.intersection(*rest)) >= 2:
        count += 1  # a header in other words
    line, cells = head[count]
    addresses = sorted(index for index in page_like[count] if not cells[index].isdigit())
    if len(addresses) > 2:
        raise StrategyError(
            f"{path}, line {line}: more than two columns hold URLs. Name the two to use "
            '"source" and "target" in a header.'
        )
    columns = addresses if len(addresses) == 2 else [i for i, cell in enumerate(cells) if cell]
    source, target = columns[:2] if len(columns) > 1 else (0, 1)
    return count, source, target, None


def _links(path: Path) -> Iterator[tuple[str, str]]:
    rows = read_rows(path)
    head = list(islice(rows, _HEAD_ROWS))
    skipped, source, target, kind = _layout(path, head)
    header = head[skipped - 1][1] if skipped else None
    width = max(source, target)
    for line, cells in chain(head[skipped:], rows):
        if len(cells) <= width or not cells[source] or not cells[target]:
            raise StrategyError(f"{path}, line {line}: a link needs a source and a target.")
        if cells != header and not (
            kind is not None and kind < len(cells) and _NOT_LINKS.search(cells[kind])
        ):
            yield cells[source], cells[target]


def read_graph(path: Path) -> Web:
    """The start page is the first link's source."""
    numbers: dict[str, int] = {}
    ends = array("q")
    for name in chain.from_iterable(_links(path)):
        number = numbers.get(name)
        if number is None:
            page = name.partition("#")[0] if "://" in name else name
            number = numbers.setdefault(page, len(numbers))
        ends.append(number)
    if not ends:
        raise StrategyError(f"{path} has no links. Each line needs a source and a target.")
    return Web(list(numbers), *tidy_links(ends[::2], ends[1::2]), starts=[0])
