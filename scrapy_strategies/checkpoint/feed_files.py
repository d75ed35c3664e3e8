"""Local feed files: flushing them, and making them whole again after a crash."""

from __future__ import annotations

import csv
import io
import os
from pathlib import Path
from typing import Any

_DIALECT = ("dialect", "delimiter", "quotechar", "escapechar", "doublequote", "quoting")


class _RawFile(io.FileIO):
    """Remembers a failed write: Scrapy only logs it, and the item's page must not count as done."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise


class FeedFile:
    def __init__(self, path: Path, mode: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._raw = _RawFile(path, mode)
        self.file = io.BufferedWriter(self._raw)
        # Scrapy may close the file while it is being synced.
        self._descriptor = os.dup(self._raw.fileno())
        self._synced = self.size = os.fstat(self._descriptor).st_size
        self.finished = False

    def flush(self) -> None:
        self.finished = self.file.closed
        if not self.finished:
            self.file.flush()
        if self._raw.failure is not None:
            raise OSError(f"{self.path}: {self._raw.failure}")
        self.size = os.fstat(self._descriptor).st_size

    def sync(self) -> None:
        """Make what ``flush`` wrote survive a power cut. Blocks."""
        if self._synced != self.size:
            os.fsync(self._descriptor)
            self._synced = self.size

    def release(self) -> None:
        os.close(self._descriptor)


def cut_torn_record(path: Path, whole: int, quote: str | None) -> None:
    """Drop an unfinished record. The first *whole* bytes are known to end with a finished one.

    *quote* is the character inside which a line break does not end a record: "" for none, and
    None if records cannot be told apart, so that nothing after *whole* is kept.
    """
    with path.open("r+b") as file:
        end = file.seek(whole)
        quotes = 0
        for line in file if quote is not None else ():
            quotes += line.count(quote.encode()) if quote else 0
            if line.endswith(b"\n") and not quotes % 2:
                end = file.tell()
        if end < file.seek(0, os.SEEK_END):
            file.truncate(end)


def record_quote(options: dict[str, Any], *, is_csv: bool) -> str | None:
    """Return the *quote* argument of ``cut_torn_record`` for a feed."""
    if not "\n".encode(options["encoding"] or "utf-8").endswith(b"\n"):
        return None
    if not is_csv:
        return ""
    dialect = csv.writer(io.StringIO(), **_dialect(options)).dialect
    ending = options["item_export_kwargs"].get("lineterminator", "\n")
    return None if dialect.escapechar or not ending.endswith("\n") else dialect.quotechar


def csv_header(path: Path, start: int, options: dict[str, Any]) -> list[str]:
    with path.open("rb") as file:
        file.seek(start)
        text = io.TextIOWrapper(file, encoding=options["encoding"] or "utf-8", newline="")
        return [str(name) for name in next(csv.reader(text, **_dialect(options)))]


def _dialect(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options["item_export_kwargs"].items() if key in _DIALECT}
