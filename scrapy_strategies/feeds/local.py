"""One feed of a job, and the rules for which files it may write to."""

import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from scrapy.exporters import CsvItemExporter, JsonItemExporter, JsonLinesItemExporter

from scrapy_strategies.compat.feeds import Slot
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.feeds.files import FeedFile, RecordFile
from scrapy_strategies.feeds.notes import FeedNotes
from scrapy_strategies.feeds.proof import Proof
from scrapy_strategies.feeds.records import Records

logger = logging.getLogger(__name__)

NEW_NAME = "Give the feed a new name, or put %(time)s in it."


@dataclass
class _Opening:
    """How a file can be opened without harm."""

    mode: str
    #: Where the job's records begin. None if it has none there yet.
    start: int | None = None
    #: Where a torn record of release 0.1 begins.
    torn: int | None = None


class LocalFeed:
    """A feed of local files.

    A file that the job recognises is continued, if it is JSON Lines or CSV. Any other file is
    treated as the feed's mode says, except that only a feed's first run may overwrite it. Batches
    are never continued: each run takes numbers that are still free.
    """

    def __init__(
        self, template: str, options: dict[str, Any], storage: Any, exporter: type, notes: FeedNotes
    ) -> None:
        self._options, self._notes = options, notes
        self._name, self._mode = storage.path, storage.write_mode
        #: Its first file.
        self.path = Path(storage.path).absolute()
        self.has_batches = bool(options["batch_item_count"])
        # The relative name outlives a move of the project.
        self.names = [str(self.path), self._name]
        self._is_resumed = notes.has_begun(self.names)
        self._note = notes.own_note(self.path, template)
        is_plain = "postprocessing" not in options
        self._is_array = is_plain and exporter is JsonItemExporter
        self._records = None
        if is_plain and exporter in (CsvItemExporter, JsonLinesItemExporter):
            self._records = Records(options, is_csv=exporter is CsvItemExporter)
        self.is_continued = self._records is not None and not self.has_batches
        self.survives_any_stop = self._records is not None
        self._is_begun_anew = False
        self._file: RecordFile | None = None

    @property
    def has_earlier_batches(self) -> bool:
        return self.has_batches and self._is_resumed

    def check(self, *, resumed: bool, has_rounds: bool) -> None:
        """Refuse a run that would harm a file. Changes nothing."""
        # A worker cannot tell whether the batches that it finds are this job's.
        self._is_resumed |= resumed or (self.has_batches and not self._notes.is_first_run)
        if has_rounds and not self._is_resumed:  # to a feed, a new round is a new crawl
            self._note.batch, self._is_begun_anew = 0, self._mode == "wb"
        path = self.path.resolve()
        pending = self._notes.pending_write(path)
        is_torn = pending and pending.went_to(path) and path.stat().st_size < pending.end
        if not self.has_earlier_batches and not (is_torn and self.is_continued):
            self._opening(path)

    def begin(self) -> None:
        path = self.path.resolve()
        if not self.is_continued:
            return
        opening = self._opening(path)
        if opening.start is not None or opening.torn is not None:
            self._end_last_record(path, opening)
        if opening.start is not None:
            with path.open("rb") as file:
                self._note.proof = Proof.of(file, opening.start, _size(path))
        elif opening.mode == "wb" and _size(path):
            path.write_bytes(b"")  # now, because a resume could no longer overwrite it
        elif self._is_resumed and any(
            n.proof and n.token == self._note.token for n in self._notes.earlier.values()
        ):
            logger.warning("%s no longer holds all the items that this job wrote to it.", path)

    def open(self, slot: Slot) -> FeedFile:
        """Open the file of *slot*, and give it to Scrapy."""
        if self.has_batches:
            self._take_free_batch(slot)
        path = Path(slot.storage.path).resolve()
        opening = self._opening(path)
        options, records = self._options, self._records
        self._end_last_record(path, opening)
        if records and records.has_header and opening.start is not None:
            options = options | {
                "fields": options["fields"] or records.header(path, opening.start),
                "item_export_kwargs": options["item_export_kwargs"]
                | {"include_headers_line": False},
            }
        file = self._open_file(path, opening)
        self._note.batch = slot.batch
        self._note.folder = str(Path(slot.storage.path).parent)
        slot.write_to(file.file, options)
        return file

    def update_note(self) -> None:
        if self._file is not None and self._file.proof.end > self._file.proof.start:
            self._note.proof = self._file.proof

    def _open_file(self, path: Path, opening: _Opening) -> FeedFile:
        if self._records is None and not self._is_array:
            return FeedFile(path, opening.mode)
        start = opening.start
        if start is None:
            start = _size(path) if opening.mode == "ab" else 0
        kind = {"is_array": self._is_array, "is_continued": self.is_continued}
        file = RecordFile(path, opening.mode, start, self._note.token, **kind)
        if self.is_continued:
            self._file = file
        return file

    def _take_free_batch(self, slot: Slot) -> None:
        if self._is_resumed and slot.batch <= self._note.batch:
            slot.renumber(self._note.batch + 1)
        while (self._is_resumed or self._mode == "xb") and os.path.lexists(slot.storage.path):
            taken = slot.storage.path
            slot.renumber(slot.batch + 1)
            if slot.storage.path == taken:
                raise StrategyError(f"The next batch would replace {taken}. {NEW_NAME}")

    def _opening(self, path: Path) -> _Opening:
        if not path.exists():
            return _Opening("ab" if self._mode == "ab" else "xb")
        if self.is_continued and _size(path) and not self._is_begun_anew:
            opening = self._continuation(path)
            if opening is not None:
                return opening
        elif self._is_resumed and not _size(path):
            return _Opening("ab")
        if self._mode == "ab":
            has_header = self.is_continued and self._records and self._records.has_header
            if has_header and self._is_resumed and self._notes.has_written(self.path):
                self._refuse("has been changed or replaced, so new rows may not fit its columns")
            return _Opening("ab")
        if self._is_resumed and self.is_continued:
            self._refuse("is not as this job left it, and resuming would overwrite its items")
        if self._is_resumed:
            self._refuse("cannot be added to in its format, and resuming would overwrite its items")
        if self._mode == "xb":
            self._refuse("exists and its mode is 'create', so this run's items would be lost")
        return _Opening("wb")

    def _continuation(self, path: Path) -> _Opening | None:
        """Return how to add to *path*, or None if it is not the job's."""
        records = self._records
        assert records is not None
        proof = self._notes.proof_for(path)
        parts = [proof[:2]] if proof else self._notes.unproven_parts(self.path)
        for start, end in parts:
            if end <= _size(path) and (end == start or not records.missing_line_break(path, end)):
                break
        else:
            return None
        if start == _size(path):
            return None
        torn = records.unfinished_record(path, start, end)
        if torn is not None and proof:
            self._refuse(
                f"ends with an unfinished record, from byte {torn}, that this job cannot prove it "
                "wrote",
                f"Finish or remove that record. Or: {NEW_NAME}",
            )
        if records.has_header and records.columns and torn != start:
            header = records.header(path, start)
            if header != records.columns:
                self._refuse(f"has the columns {header}, but the feed now has {records.columns}")
        return _Opening("ab", None if torn == start else start, torn)

    def _end_last_record(self, path: Path, opening: _Opening) -> None:
        if self._records is None or opening.mode != "ab" or not _size(path):
            return
        if opening.torn is not None:
            _set_aside(path, opening.torn)
        if line_break := self._records.missing_line_break(path, _size(path)):
            with path.open("ab") as file:
                file.write(line_break)

    def _refuse(self, cause: str, way_out: str = NEW_NAME) -> NoReturn:
        raise StrategyError(f"The feed {self._name} {cause}. {way_out}")


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _set_aside(path: Path, torn: int) -> None:
    """Move a torn record to a new file: the notes of release 0.1 cannot prove whose it is."""
    descriptor, name = tempfile.mkstemp(".torn", f"{path.name}.", path.parent)
    with path.open("r+b") as file, open(descriptor, "wb") as copy:
        file.seek(torn)
        copy.write(file.read())
        copy.flush()
        os.fsync(descriptor)
        file.truncate(torn)
    logger.warning("%s ended with an unfinished record, which is now in %s.", path, name)
