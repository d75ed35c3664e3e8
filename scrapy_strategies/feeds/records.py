"""Reading the header and the last record of a JSON Lines or CSV file that will be added to."""

import codecs
import csv
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_DIALECT = ("dialect", "delimiter", "quotechar", "escapechar", "doublequote", "quoting")


class Records:
    """The layout of the records of a feed with these Scrapy *options*."""

    def __init__(self, options: dict[str, Any], *, is_csv: bool) -> None:
        settings = options["item_export_kwargs"]
        self.is_csv = is_csv
        self.has_header = is_csv and settings.get("include_headers_line", True)
        fields = options["fields"] or ()
        #: The header that the user has asked for, if any.
        self.columns = list(fields.values() if isinstance(fields, Mapping) else fields)
        self._encoding = options["encoding"] or "utf-8"
        self._dialect = {key: settings[key] for key in _DIALECT if key in settings}
        self._ending, self._quote = "\n", None
        self._has_lines = self._encode("\n") == b"\n"
        if is_csv:
            dialect = csv.writer(io.StringIO(), **self._dialect).dialect
            self._ending = settings.get("lineterminator", dialect.lineterminator)
            self._quote = dialect.quotechar
            self._has_lines &= self._ending.endswith("\n") and not dialect.escapechar

    def header(self, path: Path, start: int) -> list[str]:
        with path.open("rb") as file:
            file.seek(start)
            text = io.TextIOWrapper(file, self._encoding, errors="replace", newline="")
            return [str(name) for name in next(csv.reader(text, **self._dialect), [])]

    def missing_line_break(self, path: Path, end: int) -> bytes:
        """Return what must follow the first *end* bytes, before another record can."""
        last = self._encode(self._ending[-1:])
        with path.open("rb") as file:
            file.seek(max(end - len(last), 0))
            return self._encode(self._ending) if end and file.read(len(last)) != last else b""

    def unfinished_record(self, path: Path, start: int, whole: int) -> int | None:
        """Return where the last record begins, if it lacks more than its line break.

        The records begin at *start*, and one of them is known to end at *whole*.
        """
        if not self._has_lines:
            return None
        with path.open("rb") as file:
            end, quotes = file.seek(whole), 0
            for line in file:
                quotes += line.count(self._encode(self._quote)) if self._quote else 0
                if line.endswith(b"\n") and not quotes % 2:
                    end = file.tell()
            if end == file.seek(0, os.SEEK_END):
                return None
            if quotes % 2:
                return end
            file.seek(end)
            last = file.read().decode(self._encoding, errors="replace")
        try:
            if self.is_csv:
                row = next(csv.reader(io.StringIO(last, newline=""), **self._dialect), [])
                return end if len(row) < len(self.header(path, start)) else None
            json.loads(last)
        except ValueError, csv.Error:
            return end
        return None

    def _encode(self, text: str) -> bytes:
        encoder = codecs.getincrementalencoder(self._encoding)()
        encoder.encode("")  # gets the BOM out of the way
        return encoder.encode(text)
