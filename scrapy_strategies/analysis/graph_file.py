"""Reading an edge list, as people, SEO crawlers and graph collections write them."""

import re
from array import array
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from scrapy_strategies.analysis.graph_layout import (
    BOTH_WAYS,
    NAME_THE_COLUMNS,
    LinkColumns,
    find_layout,
    kind_of,
    refuse_other_formats,
)
from scrapy_strategies.analysis.rows import Row, RowReader
from scrapy_strategies.analysis.web import Web, tidy_links
from scrapy_strategies.errors import StrategyError

_HEAD_ROWS = 100
_NOT_LINKS = re.compile(r"image|img|css|stylesheet|script|\bjs\b|font|swf|misc|canonical|hreflang")
_LINKS = re.compile(r"hyperlink|redirect|image link")


def read_graph(path: Path, *, with_texts: bool = False) -> Web:
    """The start page is the first link's source. Link texts cost time, so ask only if needed."""
    reader = RowReader(path)
    refuse_other_formats(reader)
    rows = iter(reader)
    head = list(islice(rows, _HEAD_ROWS))
    layout = find_layout(reader, head)
    source, target, width = layout.source, layout.target, layout.width
    link_type, direction, undirected = layout.link_type, layout.direction, layout.undirected
    text = layout.text if with_texts else None
    texts: dict[tuple[int, int], str] = {}
    numbers: dict[str, int] = {}
    sources, targets = array("q"), array("q")
    for line, cells in chain(head[layout.skipped :], rows):
        if len(cells) != width:
            cells = _fit_to_width(reader, layout, line, cells)
        if link_type is not None and not _is_followed(cells[link_type]):
            continue
        try:
            start, end = numbers[cells[source]], numbers[cells[target]]
        except KeyError:
            if cells == layout.header or _is_total(cells, layout, head):
                continue
            if not (cells[source] and cells[target]):
                raise reader.error(line, "a link needs a source and a target.") from None
            start = numbers.setdefault(_page(cells[source]), len(numbers))
            end = numbers.setdefault(_page(cells[target]), len(numbers))
        sources.append(start)
        targets.append(end)
        if text is not None:
            texts.setdefault((start, end), cells[text])
        if undirected or (direction is not None and cells[direction].lower() in BOTH_WAYS):
            sources.append(end)
            targets.append(start)
    if not sources:
        raise StrategyError(f"{path} has no links. Each line needs a source and a target.")
    _check_size_line(reader, layout, head[0], len(numbers), len(sources) // (1 + undirected))
    return Web(list(numbers), *tidy_links(sources, targets), starts=[0], texts=texts)


def _page(name: str) -> str:
    return name.partition("#")[0] if "://" in name else name


@lru_cache(maxsize=256)
def _is_followed(link_type: str) -> bool:
    """An SEO crawler's export also lists images, scripts and the like, which no spider follows."""
    link_type = link_type.lower()
    return bool(_LINKS.search(link_type) or not _NOT_LINKS.search(link_type))


def _is_total(cells: list[str], layout: LinkColumns, head: list[Row]) -> bool:
    """Whether this is a spreadsheet's row of sums, in a file whose pages are not words."""
    if cells[0].lower().rstrip(":") not in ("total", "totals", "sum", "grand total"):
        return False
    first = head[layout.skipped][1]
    return layout.source > 0 or kind_of(first[layout.source]) != "name"


def _fit_to_width(reader: RowReader, layout: LinkColumns, line: int, cells: list[str]) -> list[str]:
    """Fill up a short row. Refuse a long one if its further cells may be pages, or parts of one."""
    extra = [cell for cell in cells[layout.width :] if cell]
    if extra and not extra[0].startswith("{"):  # NetworkX appends a dict of attributes
        kinds = {*map(kind_of, extra)}
        if reader.separator in ",;|" or kinds == {kind_of(cells[layout.target])}:
            raise reader.error(
                line,
                f"{len(cells)} cells where {layout.width} are expected. Each row must be one link. "
                "Put quotes round a cell that holds the separator, or name all columns in a "
                "header, or start the line with # to skip it.",
            )
    return cells + [""] * (layout.width - len(cells))


def _check_size_line(
    reader: RowReader, layout: LinkColumns, first: Row, pages: int, rows: int
) -> None:
    line, cells = first
    if layout.declared_rows is not None:
        if layout.declared_rows != rows:
            raise reader.error(
                line, f"{layout.declared_rows:,} entries are announced, but {rows:,} follow."
            )
    elif not (layout.skipped or layout.header) and rows > 3 and all(map(str.isdecimal, cells)):
        # Read as a link, a size line adds up to two pages of its own.
        is_square = len(cells) == 2 or cells[0] == cells[1]
        if is_square and cells[-1] == str(rows - 1) and float(cells[0]) >= pages - 2:
            raise reader.error(
                line,
                "this may be a link, or the numbers of pages and links. If it is no link, start it "
                f"with #. If it is one: {NAME_THE_COLUMNS}",
            )
