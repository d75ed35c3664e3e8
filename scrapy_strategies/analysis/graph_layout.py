"""Telling from the first rows of a graph file where its links are, and which way they go."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass

from scrapy_strategies.analysis.rows import Row, RowReader, find_column, is_address, plain_names
from scrapy_strategies.errors import StrategyError

logger = logging.getLogger(__name__)

_ENDINGS = "(?:page|node)?(?:url|uri|address|id)?"
_SOURCE = re.compile(
    f"(?:source|from|src|origin|parent|referring|referr?er|linking|linkedfrom|foundon){_ENDINGS}"
)
_TARGET = re.compile(f"(?:target|destination|to|dst|dest|child|linked|linksto){_ENDINGS}|linkurl")
#: What Gephi writes in the row of a link that goes both ways.
BOTH_WAYS = frozenset({"undirected", "mutual"})
NAME_THE_COLUMNS = 'Name the two columns to use "source" and "target" in a header.'

# Each is matched against the first line, or against the first that is no comment.
_OTHER_FORMATS = {
    "XML or HTML, such as GraphML or GEXF": r"<(?:[?!]|\w+[\s>])",
    "JSON": r'[\[{]\s*(?:$|[\[{"\d])',
    "GML": r'graph\s*(?:\[|$)|Creator\s+"',
    "DOT": r'(?:strict\s+)?(?:di)?graph\s*(?:"[^"]*"|\w*)\s*\{|digraph(?: \w+)?$|/\*|//\s'
    r"|\S+\s+-[->]\s+\S+$",
    "Pajek": r"(?i:\*(?:vertices|network|arcs|edges)\b)",
    "GDF": r"nodedef>",
    "UCINET DL": r"(?i:dl(?:$|[\s,]+n\s*=))",
    "a Matrix Market array": r"(?i:%+MatrixMarket\s+\w+\s+array)",
    "a bipartite KONECT graph": r"%\s*bip\b",
}


@dataclass
class LinkColumns:
    """Where the links of a graph file are. Columns are counted from 0."""

    #: How many rows come before the first link.
    skipped: int
    source: int
    target: int
    #: How many cells a row should have.
    width: int
    header: list[str] | None = None
    #: The column that tells links from images and scripts.
    link_type: int | None = None
    #: The column that says whether a row's link goes both ways.
    direction: int | None = None
    #: The column with the text of the link.
    text: int | None = None
    undirected: bool = False
    #: How many rows the file says that it has.
    declared_rows: int | None = None


def kind_of(cell: str) -> str:
    return "number" if cell.isdecimal() else "address" if is_address(cell) else "name"


def refuse_other_formats(reader: RowReader) -> None:
    for line in reader.comments[:1] + reader.sample[:1]:
        for name, pattern in _OTHER_FORMATS.items():
            if re.match(pattern, line.strip()):
                raise StrategyError(
                    f"{reader.path} looks like {name}, which is not supported. Give an edge list: "
                    "TSV or CSV with a source and a target on each line."
                )


def find_layout(reader: RowReader, head: list[Row]) -> LinkColumns:
    banner = reader.comments[0].lower() if reader.comments else ""
    if head and re.match("%+matrixmarket", banner):
        return _matrix_market(reader, head[0], banner)
    layout = _by_header(reader, head) or _by_content(reader, head)
    # As KONECT and SNAP say it.
    layout.undirected = any(
        re.match(r"(?i)%\s*sym\b|[#%\s]+undirected\b", line) for line in reader.comments
    )
    for column in set(range(layout.width)) - {layout.source, layout.target}:
        words = {cell.lower() for cell in _column(head[layout.skipped :], column)}
        if words and words <= BOTH_WAYS | {"directed"}:
            layout.direction = column
    return layout


def _column(rows: list[Row], column: int) -> list[str]:
    return [cells[column] for _, cells in rows if column < len(cells) and cells[column]]


def _matrix_market(reader: RowReader, size_row: Row, banner: str) -> LinkColumns:
    line, size = size_row
    if len(size) != 3 or not all(map(str.isdecimal, size)) or size[0] != size[1]:
        raise reader.error(
            line, "a Matrix Market graph needs a size line for a square matrix, such as 4 4 3."
        )
    undirected = "symmetric" in banner or "hermitian" in banner
    return LinkColumns(1, 0, 1, width=4, undirected=undirected, declared_rows=int(size[2]))


def _possible_headers(reader: RowReader, head: list[Row]) -> Iterator[tuple[int, list[str]]]:
    """Yield rows and comments that may be the header, each with where the links would begin."""
    for count, (_, cells) in enumerate(head, 1):
        if not any(map(is_address, cells)):
            yield count, cells
    for comment in reversed(reader.comments if head else []):
        # The # is the name of a column of row numbers, or it marks the header as a comment.
        for cells in map(reader.split, (comment, comment.lstrip("#% \t"))):
            if len(cells) == len(head[0][1]):
                yield 0, cells


def _by_header(reader: RowReader, head: list[Row]) -> LinkColumns | None:
    for skipped, header in _possible_headers(reader, head):
        names, rows = plain_names(header), head[skipped:]
        if {"url", "pagerank", "inlinks"} <= set(names):
            raise StrategyError(
                f"{reader.path} is a table of pages. Give the link graph, as STRATEGY_GRAPH_EXPORT "
                "writes it; a page table goes with --pages."
            )
        source, target = (_named(reader, header, rows, name) for name in (_SOURCE, _TARGET))
        if source is None and target is None:
            continue
        if source is None or target is None:
            # One name is enough where just one other column holds URLs.
            known = target if source is None else source
            addresses = _columns_of("address", rows)
            if len(addresses) != 2 or known not in addresses:
                continue
            other = next(column for column in addresses if column != known)
            source, target = (other if end is None else end for end in (source, target))
        if _holds_links(head[: max(skipped - 1, 0)], rows, source, target):
            continue  # a link between pages with names such as Parent and Child
        # In a report of backlinks every row is a link, and "image" describes its anchor.
        is_backlinks = names[source] == "referringpageurl"
        link_type = None if is_backlinks else find_column(header, ["type", "linktype"])
        direction = find_column(header, ["type", "direction"])
        text = find_column(header, ["text", "anchor", "anchortext", "linktext"])
        return LinkColumns(skipped, source, target, len(header), header, link_type, direction, text)
    return None


def _holds_links(above: list[Row], below: list[Row], source: int, target: int) -> bool:
    """Whether a row above a supposed header links two pages, of which one comes up again."""
    pages = {*_column(below, source), *_column(below, target)}
    pairs = [
        (cells[source], cells[target]) for _, cells in above if len(cells) > max(source, target)
    ]
    return any(
        all(pair) and kind_of(pair[0]) == kind_of(pair[1]) and not pages.isdisjoint(pair)
        for pair in pairs
    )


def _named(
    reader: RowReader, header: list[str], rows: list[Row], name: re.Pattern[str]
) -> int | None:
    """Return the column of pages that has *name*. Of several, the one with URLs is taken."""
    merits = {}
    for column, plain in enumerate(plain_names(header)):
        if name.fullmatch(plain):
            # A column "Target" may hold the HTML attribute: empty, or a value such as _blank.
            cells = [cell for cell in _column(rows, column) if not re.match("_[a-z]+$", cell)]
            merits[column] = (any(map(is_address, cells)), bool(cells), not plain.endswith("id"))
    best = [column for column, merit in merits.items() if merit == max(merits.values())]
    if len({tuple(_column(rows, column)) for column in best}) > 1:
        rivals = " and ".join(f'"{header[column]}"' for column in best)
        raise StrategyError(
            f"{reader.path}: the columns {rivals} could be the same end of a link. Rename the one "
            "that is not."
        )
    if not best or (not merits[best[0]][1] and len(_columns_of("address", rows)) > 1):
        return None
    return best[0]


def _columns_of(kind: str, rows: list[Row]) -> list[int]:
    """Return the columns in which most rows have a cell of this kind."""
    width = max((len(cells) for _, cells in rows), default=0)
    return [
        column
        for column in range(width)
        if 2 * [*map(kind_of, _column(rows, column))].count(kind) > len(rows)
    ]


def _is_title(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    is_lone = len(filled) == 1 and (len(cells) == 1 or kind_of(filled[0]) == "name")
    return is_lone or filled[0].endswith(":")


def _by_content(reader: RowReader, head: list[Row]) -> LinkColumns:
    skipped = next((at for at, (_, cells) in enumerate(head) if not _is_title(cells)), None)
    if skipped is None:
        raise StrategyError(f"{reader.path} has no links. Each line needs a source and a target.")
    # Rows of mere words are titles and a header if all the rest are URLs or numbers.
    page_columns = [
        {column for column, cell in enumerate(cells) if kind_of(cell) != "name"}
        for _, cells in head
    ]
    first = next(
        (at for at in range(skipped, len(head)) if page_columns[at] and not _is_title(head[at][1])),
        skipped,
    )
    header = None
    if first > skipped and len(set.intersection(*page_columns[first:])) >= 2:
        skipped, header = first, head[first - 1][1]
    rows = head[skipped:]
    line, cells = rows[0]
    source, target = _first_two_columns(reader, rows)
    width = max(target + 1, min(len(cells) for _, cells in rows))
    layout = LinkColumns(skipped, source, target, width, header)
    if len(cells) <= target or not (cells[source] and cells[target]):
        return layout  # reading this row will report it
    others = {kind_of(cell) for end in (source, target) for cell in _column(rows[1:], end)}
    is_odd = len(rows) > 3 and len(others) == 1 and others != {"name"}
    is_odd = is_odd and others != {kind_of(cells[source]), kind_of(cells[target])}
    if header or is_odd or target > 1:
        logger.warning(
            "%s: no header names the source and the target, so line %d is read as the first link, "
            "from %r to %r. If that is wrong, start titles with #. %s",
            *(reader.path, line, cells[source], cells[target], NAME_THE_COLUMNS),
        )
    return layout


def _first_two_columns(reader: RowReader, rows: list[Row]) -> tuple[int, int]:
    """Return the two columns of URLs, or else the first two that are filled."""
    line, cells = rows[0]
    addresses = _columns_of("address", rows)
    if len(addresses) > 2:
        raise reader.error(line, f"more than two columns hold URLs. {NAME_THE_COLUMNS}")
    filled = [column for column in range(len(cells)) if _column(rows, column)]
    columns = addresses if len(addresses) == 2 else filled
    source, target = columns[:2] if len(columns) > 1 else (0, 1)
    kinds = [{*map(kind_of, _column(rows[-3:], column))} for column in (source, target)]
    values = {cell for _, cells in rows[1:] for cell in cells[1:]}
    numbers = _column(rows, source)
    if len(addresses) == 1 and {"number"} in kinds:
        problem = "this looks like a list of pages, with a number and a URL in each row"
    elif len(rows) > 2 and len(cells) > 3 and values <= {"0", "1", "0.0", "1.0"}:
        problem = "this looks like an adjacency matrix"
    elif (
        len(addresses) < 2
        and len(filled) > 2
        and len(rows) >= 10
        and any(numbers == [str(first + n) for n in range(len(rows))] for first in (0, 1))
    ):
        problem = "the first column may hold pages or row numbers"
    else:
        return source, target
    raise reader.error(line, f"{problem}. Each row must be one link. {NAME_THE_COLUMNS}")
