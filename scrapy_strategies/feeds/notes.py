"""What a job remembers about its feeds."""

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path

from scrapy_strategies.feeds.proof import PendingWrite, Proof

_BEGUN, _LOCAL, _UNPROVEN = "feed:", "feed-local:", "feed-file:"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def of_earlier_crawl(notes: dict[str, bytes]) -> dict[str, bytes]:
    """Return what a new round needs of a job's notes: enough to complete and add to its files."""
    return {name: note for name, note in notes.items() if name.startswith((_LOCAL, _UNPROVEN))}


@dataclass
class LocalNote:
    """About one local feed on one machine."""

    machine: str
    #: The absolute path of the feed's first file.
    path: str
    #: A digest of the feed's name in ``FEEDS``, which stays the same when the project is moved.
    template: str
    token: str = field(default_factory=lambda: secrets.token_hex(16))
    #: The last batch that was opened.
    batch: int = 0
    #: The folder of the last file that was opened; relative if the feed's name is.
    folder: str = "."
    proof: Proof | None = None


class FeedNotes:
    """The notes of earlier runs and other workers, and those that this run has to commit."""

    def __init__(self, notes: dict[str, bytes], machine: str) -> None:
        self._machine = machine
        self._stored = {name: note for name, note in notes.items() if name.startswith("feed")}
        self._committed: dict[str, bytes] = {}
        self._begun: set[str] = set()
        self._own: dict[str, LocalNote] = {}
        self.earlier = {
            name: LocalNote(**json.loads(note))
            for name, note in self._stored.items()
            if name.startswith(_LOCAL)
        }

    @property
    def is_first_run(self) -> bool:
        return not any(name.startswith(_BEGUN) for name in self._stored)

    def has_begun(self, names: list[str]) -> bool:
        return any(_BEGUN + digest(name) in self._stored for name in names)

    def begin(self, names: list[str]) -> None:
        self._begun.update(_BEGUN + digest(name) for name in names)

    def own_note(self, path: Path, template: str) -> LocalNote:
        """Return this run's note on a feed. Changes to it are committed."""
        name = f"{_LOCAL}{self._machine}:{path}"
        note = self._own[name] = LocalNote(self._machine, str(path), digest(template))
        if name in self.earlier:
            note.token, note.folder = self.earlier[name].token, self.earlier[name].folder
        related = (each for each in self.earlier.values() if each.template == note.template)
        note.batch = max((each.batch for each in related), default=0)
        return note

    def changes(self) -> dict[str, bytes]:
        notes = dict.fromkeys(self._begun, b"")
        notes |= {name: json.dumps(asdict(note)).encode() for name, note in self._own.items()}
        changed = {name: note for name, note in notes.items() if self._committed.get(name) != note}
        self._committed |= changed
        return changed

    def pending_write(self, path: Path) -> PendingWrite | None:
        """Return the latest write to *path*, if this job made it."""
        pending = PendingWrite.load(path)
        tokens = {note.token for note in self.earlier.values()}
        return pending if pending is not None and pending.token in tokens else None

    def proof_for(self, path: Path) -> Proof | None:
        """Return the part of *path* that the job wrote, whatever the file was called then."""
        proofs = [Proof(*note.proof) for note in self.earlier.values() if note.proof]
        proofs += [note.proof for note in self._own.values() if note.proof]
        with path.open("rb") as file:
            pending = self.pending_write(path)
            if pending is not None and pending.went_to(path):
                proofs.append(Proof.of(file, pending.before.start, pending.end))
            proofs.sort(key=lambda proof: proof.end, reverse=True)
            return next((p for p in proofs if p.end > p.start and p.holds_for(file)), None)

    def unproven_parts(self, path: Path) -> list[tuple[int, int]]:
        """Return where release 0.1 noted that its records lie in files of this name."""
        parts = []
        for name, text in self._stored.items():
            place = name.removeprefix(_UNPROVEN)
            is_current = name.startswith(_UNPROVEN) and _LOCAL + place not in self._stored
            if is_current and Path(place.partition(":")[2]).name == path.name:
                note = json.loads(text)
                parts.append((note["start"], note["size"]))
        return sorted(parts, key=lambda part: part[1], reverse=True)

    def has_written(self, path: Path) -> bool:
        """Whether items were committed to a file at *path*, or to one of its name elsewhere."""
        notes = (note for note in self.earlier.values() if note.proof)
        return any(Path(note.path).name == path.name for note in notes) or any(
            end > start for start, end in self.unproven_parts(path)
        )
