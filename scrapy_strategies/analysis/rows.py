"""Text tables on disk."""

import csv
import gzip
import os
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice, repeat
from pathlib import Path
from typing import IO

from scrapy_strategies.errors import StrategyError

#: The most characters in a line, and in a quoted cell. The csv module has the same limit.
LONGEST_LINE = 131_072
_SEPARATORS = "\t;,| "
_SAMPLE_LINES = 200
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A name such as %C3%85land or %22Heroes%22 is percent-encoded, and starts no comment.
_is_comment = re.compile(r"\s*(?:#|%(?![C-F][0-9A-F]%[89AB]|2[0-9A-F][A-Za-z%]))").match
_holds_a_tsv_row = re.compile(r"\n.*\S\t\S").search
#: Whether a cell is a URL or an absolute path.
is_address = re.compile(r"/|[A-Za-z][\w+.\-]*:\S").match
#: A line number and that line's cells.
Row = tuple[int, list[str]]


def _open(path: Path, mode: str, encoding: str, name: str, newline: str | None = "") -> IO[str]:
    opener = gzip.open if name.lower().endswith(".gz") else open
    return opener(path, mode, encoding=encoding, newline=newline)  # type: ignore[return-value]


class RowReader:
    """A TSV or CSV file. Iterating gives its rows once, without comments and empty rows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._blocks = _blocks_of_lines(path)
        self._unread: deque[str] = deque()
        self._lines_read = 0
        #: The comment lines above the first row.
        self.comments: list[str] = []
        #: The first lines that are neither empty nor comments.
        self.sample: list[str] = []
        for line in islice(filter(str.strip, self._look_ahead()), 50 * _SAMPLE_LINES):
            if not _is_comment(line):
                self.sample.append(line)
            elif not self.sample:
                self.comments.append(line.strip())
            if len(self.sample) == _SAMPLE_LINES:
                break
        #: A space stands for any run of spaces and tabs.
        self.separator = max(_SEPARATORS, key=self._fit)

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self._blocks_of_rows())

    def split(self, line: str) -> list[str]:
        return _split(line, self.separator)

    def error(self, line: int, problem: str) -> StrategyError:
        return StrategyError(f"{self.path}, line {line}: {problem}")

    def _blocks_of_rows(self) -> Iterator[Iterable[Row]]:
        separator = None if self.separator == " " else self.separator
        while self._unread or self._read_on():
            lines = list(self._unread)
            if _are_plain(lines, self.separator):
                yield enumerate(map(str.split, lines, repeat(separator)), self._lines_read + 1)
                self._lines_read += len(lines)
                self._unread.clear()
            else:
                yield self._clean_rows(separator)

    def _clean_rows(self, separator: str | None) -> Iterator[Row]:
        while self._unread:
            line = self._unread.popleft()
            self._lines_read = number = self._lines_read + 1
            if not _is_comment(line):
                cells = self._quoted(line) if '"' in line else line.split(separator)
                cells = [*map(str.strip, cells)]
                if any(cells):
                    yield number, cells

    def _read_on(self) -> bool:
        block = next(self._blocks, [])
        self._unread.extend(block)
        return bool(block)

    def _look_ahead(self) -> Iterator[str]:
        for index in count():
            if index == len(self._unread) and not self._read_on():
                return
            yield self._unread[index]

    def _fit(self, separator: str) -> tuple[int, int]:
        """Return how many lines are cut into equally many cells, and how many URLs come out."""
        rows = [_split(line, separator) for line in self.sample]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        addresses = sum(min(2, sum(bool(is_address(cell)) for cell in cells)) for cells in rows)
        return max(widths.values(), default=0), addresses

    def _quoted(self, line: str) -> list[str]:
        """Return the cells of a row that holds a quotation mark. It may take further lines."""
        if self.separator == " ":
            return self.split(line)

        def lines() -> Iterator[str]:
            yield line + "\n"
            yield from (following + "\n" for following in self._look_ahead())

        reader = csv.reader(lines(), delimiter=self.separator, skipinitialspace=True, strict=True)
        # Many programs write TSV without quoting, so there a stray quotation mark is just text.
        is_tsv = self.separator == "\t"
        try:
            cells = next(reader)
        except csv.Error as error:
            if is_tsv:
                return line.split("\t")
            if "limit" in str(error):
                problem = f"a quote is not closed within the limit of {LONGEST_LINE:,} characters."
            else:
                problem = f'bad quoting ({error}). Inside quotes, write a quotation mark as "".'
            raise self.error(self._lines_read, problem) from None
        if is_tsv and reader.line_num > 1 and any(map(_holds_a_tsv_row, cells)):
            return line.split("\t")
        for _ in range(reader.line_num - 1):
            self._unread.popleft()
            self._lines_read += 1
        return cells


def _are_plain(lines: list[str], separator: str) -> bool:
    """Whether there are no quotes, padding, comments or empty rows, so that splitting is enough."""
    text = "".join(lines)
    marks = {'"', " ", "\t"} - {separator}
    # Comments, empty lines and lines that start with a tab, space or comma all sort before "/".
    is_dense = separator in "\t ," and min(lines) >= "/"
    return is_dense and text.isascii() and not any(mark in text for mark in marks)


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _blocks_of_lines(path: Path) -> Iterator[list[str]]:
    """Read a bounded piece at a time, so that a huge line never reaches memory."""
    not_text = StrategyError(
        f"{path} is not UTF-8 text. Save it as TSV or CSV in UTF-8, or if it is gzipped, end its "
        "name in .gz."
    )
    lines_read, unfinished = 0, ""
    try:
        with _open(path, "rt", "utf-8-sig", path.name, newline=None) as file:
            while text := file.read(LONGEST_LINE):
                if "\0" in text:
                    raise not_text
                lines = (unfinished + text).split("\n")
                if len(lines[0]) > LONGEST_LINE:  # the others fit into one piece
                    raise StrategyError(
                        f"{path}, line {lines_read + 1}: longer than the limit of "
                        f"{LONGEST_LINE:,} characters. The file must be TSV or CSV, a row a line."
                    )
                unfinished = lines.pop()
                lines_read += len(lines)
                if lines:
                    yield lines
    except UnicodeDecodeError:
        raise not_text from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise StrategyError(f"{path} cannot be read: {cause}.") from None
    yield [unfinished]


def plain_names(header: Sequence[str]) -> list[str]:
    """Return the names of columns without their case and punctuation."""
    return ["".join(filter(str.isalnum, cell.lower())) for cell in header]


def find_column(header: Sequence[str], names: Iterable[str]) -> int | None:
    """Return the column with the first of *names*."""
    plain = plain_names(header)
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
