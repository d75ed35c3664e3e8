"""Local feed files while Scrapy writes to them."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, cast

from scrapy_strategies.feeds.proof import PendingWrite, Proof, discard_pending

BUFFER_BYTES = 1 << 20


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
    """A feed file of any format, which can be flushed and synced for a commit."""

    def __init__(self, path: Path, mode: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._raw = _RawFile(path, mode)
        #: What Scrapy writes to.
        self.file = self._buffer()
        # Scrapy may close the file while it is being synced.
        self._descriptor = os.dup(self._raw.fileno())
        self._synced = self._size = os.fstat(self._descriptor).st_size
        self.finished = False

    @property
    def failure(self) -> OSError | None:
        return self._raw.failure and OSError(f"{self.path}: {self._raw.failure}")

    def flush(self) -> None:
        self.finished = self.file.closed
        if not self.finished:
            self.file.flush()
        if self.failure is not None:
            raise self.failure
        self._size = os.fstat(self._descriptor).st_size

    def sync(self) -> None:
        """Make what ``flush`` wrote survive a power cut. Blocks."""
        if self._synced != self._size:
            os.fsync(self._descriptor)
            self._synced = self._size

    def release(self) -> None:
        os.close(self._descriptor)

    def _buffer(self) -> IO[bytes]:
        return io.BufferedWriter(self._raw)


class RecordFile(FeedFile):
    """JSON Lines, CSV or JSON. Each write is of whole records, and is first saved as pending.

    The job's records begin at *start*. A file that *is_continued* by later runs keeps its pending
    write when it is closed, because the commit with its proof may yet fail.
    """

    def __init__(
        self, path: Path, mode: str, start: int, token: str, *, is_array: bool, is_continued: bool
    ) -> None:
        if is_array and not path.exists():  # an empty file would not be JSON
            path.parent.mkdir(parents=True, exist_ok=True)
            PendingWrite(token, Proof.of(io.BytesIO(), 0, 0), "[]", b"").save(path)
        super().__init__(path, mode + "+")
        self._token, self._is_array, self._is_continued = token, is_array, is_continued
        self.proof = Proof.of(self._raw, start, self._size)

    def _buffer(self) -> IO[bytes]:
        return cast("IO[bytes]", _RecordBuffer(self._raw, self._write))

    def _write(self, data: bytes, is_last: bool) -> None:
        raw = self._raw
        if raw.failure is not None:
            raise raw.failure  # the torn write must stay the pending one
        try:
            if data:
                closing = "]" if self._is_array and not is_last else ""
                PendingWrite(self._token, self._measure(), closing, data).save(self.path)
                raw.seek(0, os.SEEK_END)
                rest = memoryview(data)
                while rest:
                    rest = rest[raw.write(rest) :]
                self.proof = self._measure()
            if is_last and not self._is_continued:
                discard_pending(self.path)
        except OSError as error:
            raw.failure = error
            raise

    def _measure(self) -> Proof:
        end = self._raw.seek(0, os.SEEK_END)
        return Proof.of(self._raw, min(self.proof.start, end), end)


class _RecordBuffer(io.BufferedIOBase):
    """Unlike ``BufferedWriter``, it never splits what it was given in one call."""

    def __init__(self, raw: io.FileIO, write: Callable[[bytes, bool], None]) -> None:
        self._raw, self._write = raw, write
        self._data = bytearray()
        self.name = raw.name

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True  # so that TextIOWrapper asks for the position, and adds no second BOM

    def tell(self) -> int:
        return self._raw.seek(0, os.SEEK_END) + len(self._data)

    def write(self, data: Any, /) -> int:
        self._data += data
        # A single byte is the punctuation between two items of a JSON array.
        if len(self._data) >= BUFFER_BYTES and len(data) > 1:
            self.flush()
        return len(data)

    def flush(self, *, is_last: bool = False) -> None:
        if not self._raw.closed:
            data, self._data = bytes(self._data), bytearray()
            self._write(data, is_last)

    def close(self) -> None:
        try:
            self.flush(is_last=True)
        finally:
            self._raw.close()
            super().close()
