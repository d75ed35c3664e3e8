"""Text tables on disk."""

from __future__ import annotations

import csv
import gzip
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO

from scrapy_strategies.errors import StrategyError

_SEPARATORS = "\t;,| "
_SAMPLE_LINES = 200
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
#: A line number and that line's cells.
Row = tuple[int, list[str]]


def _open(path: Path, mode: str, encoding: str, name: str) -> IO[str]:
    opener = gzip.open if name.lower().endswith(".gz") else open
    return opener(path, mode, encoding=encoding, newline="")  # type: ignore[return-value]


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a table, without comment lines and empty rows."""
    reader = csv.reader([])
    try:
        with _open(path, "rt", "utf-8-sig", path.name) as file:
            sample = list(islice(file, _SAMPLE_LINES))
            separator = _separator([line for line in sample if _is_content(line)])
            lines = chain(sample, file)
            if separator is None:
                yield from (
                    (n, line.split()) for n, line in enumerate(lines, 1) if _is_content(line)
                )
                return
            # Inside a quoted cell, a line that starts with # is no comment.
            ended_at = 0
            records = (
                line if reader.line_num > ended_at or _is_content(line) else "" for line in lines
            )
            reader = csv.reader(records, delimiter=separator, skipinitialspace=True, strict=True)
            for cells in reader:
                ended_at = reader.line_num
                if any(cells := [cell.strip() for cell in cells]):
                    yield ended_at, cells
    except UnicodeDecodeError:
        raise StrategyError(
            f"{path} is not UTF-8 text. Save it as UTF-8, or if it is gzipped, end its name in .gz."
        ) from None
    except csv.Error as error:
        raise StrategyError(
            f"{path}, line {reader.line_num}: bad quoting ({error}). The file must be TSV or CSV."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise StrategyError(f"{path} cannot be read: {cause}.") from None


def _is_content(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#", "%")


def _separator(lines: list[str]) -> str | None:
    """Return the separator that cuts most lines into equally many cells; None for spaces."""

    def agreeing(separator: str) -> int:
        rows = map(str.split, lines) if separator == " " else csv.reader(lines, delimiter=separator)
        widths = [len(cells) for cells in rows if len(cells) > 1]
        return max(map(widths.count, set(widths)), default=0)

    if any("\0" in line for line in lines):
        raise UnicodeDecodeError("utf-8", b"", 0, 0, "")
    best = max(_SEPARATORS, key=agreeing)
    return None if best == " " else best


def find_column(header: Sequence[str], names: Iterable[str]) -> int | None:
    """Return the column with the first of *names*, whatever its case and punctuation."""
    plain = ["".join(filter(str.isalnum, cell.lower())) for cell in header]
    return next((plain.index(name) for name in names if name in plain), None)


def write_rows(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write TSV or CSV, by extension. The file is replaced only once it is whole."""
    separator = "," if path.name.lower().removesuffix(".gz").endswith(".csv") else "\t"
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _open(draft, "wt", "utf-8", path.name) as file:
            csv.writer(file, delimiter=separator, lineterminator="\n").writerows(rows)
        draft.replace(path)
    except OSError as error:
        if draft.is_file():
            draft.unlink()
        raise StrategyError(f"{path} cannot be written: {error.strerror}.") from None


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running crawled text as a formula."""
    return "'" + cell if cell.startswith(_FORMULA_STARTS) else cell
