"""How a job recognises the bytes that it wrote to a feed file."""

import hashlib
import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

SAMPLE_BYTES = 32 * 1024
_SUFFIX = ".pending"


class Proof(NamedTuple):
    """The job's records lie from *start* to *end*. The digest covers the first and last of them.

    A sample is enough because a job only ever adds to a file that it recognises.
    """

    start: int
    end: int
    digest: str

    @classmethod
    def of(cls, file: IO[bytes], start: int, end: int) -> Proof:
        digest = hashlib.sha256()
        length = min(SAMPLE_BYTES, end - start)
        for offset in (start, end - length):
            file.seek(offset)
            digest.update(file.read(length))
        return cls(start, end, digest.hexdigest()[:32])

    def holds_for(self, file: IO[bytes]) -> bool:
        return self.end <= file.seek(0, os.SEEK_END) and self == self.of(file, *self[:2])


@dataclass
class PendingWrite:
    """A copy of the latest write to a feed file, put beside that file before the write begins.

    It proves what a run wrote after its last commit. A torn record is completed from it.
    """

    #: Ties it to a note of the job.
    token: str
    before: Proof
    #: What the file still needs after *data*, such as the bracket that ends a JSON array.
    closing: str
    data: bytes

    @property
    def end(self) -> int:
        return self.before.end + len(self.data)

    def save(self, path: Path) -> None:
        head = json.dumps([self.token, self.before, self.closing, zlib.crc32(self.data)])
        draft = draft_path(path.parent, self.token)
        try:
            file = open(draft, "xb", opener=_open_private)  # noqa: SIM115
        except PermissionError:
            return  # Scrapy can write to a file in a read-only folder, so a job must too
        with file:
            file.writelines([head.encode(), b"\n", self.data])
        draft.replace(_pending_path(path))

    @classmethod
    def load(cls, path: Path) -> PendingWrite | None:
        """Return the latest write to *path*, unless the copy of it is missing or torn."""
        try:
            head, _, data = _pending_path(path).read_bytes().partition(b"\n")
            token, before, closing, checksum = json.loads(head)
        except OSError, ValueError, TypeError:
            return None
        return cls(token, Proof(*before), closing, data) if zlib.crc32(data) == checksum else None

    def went_to(self, path: Path) -> bool:
        """Whether *path* holds what came before this write, and then all or the start of it."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            if not self.before.holds_for(file):
                return False
            file.seek(self.before.end)
            written = file.read(len(self.data))
        has_evidence = written or self.before.end > self.before.start
        is_empty_array = self.closing and not path.stat().st_size
        return self.data.startswith(written) and bool(has_evidence or is_empty_array)

    def complete(self, path: Path) -> None:
        """Add what is missing. If this is interrupted, it can be done again."""
        whole = self.data + self.closing.encode()
        written = path.stat().st_size - self.before.end
        if written <= len(self.data) and whole[written:]:
            with path.open("ab") as file:
                file.write(whole[written:])
                file.flush()
                os.fsync(file.fileno())


def files_with_pending_writes(directory: Path) -> list[Path]:
    names = (each.name[1:].removesuffix(_SUFFIX) for each in directory.glob(f".?*{_SUFFIX}"))
    return [directory / name for name in names]


def discard_pending(path: Path) -> None:
    _pending_path(path).unlink(missing_ok=True)


def draft_path(folder: Path, token: str) -> Path:
    """Return where a pending write is put together, so that it replaces the last one at once."""
    return folder / f".{token}.draft"


def _pending_path(path: Path) -> Path:
    return path.with_name(f".{path.name}{_SUFFIX}")


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
