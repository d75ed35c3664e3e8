"""A job directory: one SQLite database, and a lock."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scrapy_strategies.checkpoint.store import FORMAT_VERSION, STATE, Batch
from scrapy_strategies.compat.jobdir import is_scrapys_job
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.rounds.tables import CLEARED_FOR_EACH_ROUND, TABLES, Rows

DATABASE = "strategies.sqlite3"
LOCK = "strategies.lock"
_APPLICATION_ID = 0x53535452
_ROUND_TABLES = [
    f"CREATE TABLE {name} (key BLOB PRIMARY KEY, data BLOB NOT NULL);" for name in TABLES
]
_SCHEMA = f"""
    PRAGMA page_size = 8192;  -- a saved response would leave much of a smaller page empty
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE frames (id INTEGER PRIMARY KEY, stream TEXT NOT NULL, data BLOB NOT NULL);
    CREATE INDEX frames_by_stream ON frames (stream, id);
    CREATE TABLE requests (ticket INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE notes (name TEXT PRIMARY KEY, data BLOB NOT NULL);
    {" ".join(_ROUND_TABLES)}
    PRAGMA journal_mode = WAL;
"""
# After each statement the writing thread waits its turn for the GIL, so statements are few.
_ROWS_AT_ONCE = 2000
_NO_ROOM = "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN"
_CHECKSUM_OF_SEALED = zlib.crc32(bytes(4))


def _seal(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")


def _unseal(sealed: bytes) -> bytes:
    if type(sealed) is not bytes or zlib.crc32(sealed) != _CHECKSUM_OF_SEALED:
        raise sqlite3.DatabaseError("a checksum does not match")
    return sealed[:-4]


class SqliteStore:
    """A job directory's ``Store`` and ``Tables``. It changes nothing until ``begin_writing``."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / DATABASE
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._lock: FileLock | None = None
        self._made_lock = False
        self._version = FORMAT_VERSION

    def lock(self) -> None:
        if not self.path.exists() and is_scrapys_job(self.directory):
            raise StrategyError(
                f"JOBDIR {self.directory} holds a job of Scrapy's own scheduler. Finish it with "
                "that scheduler, or choose a new directory."
            )
        path = self.directory / LOCK
        made = not path.exists()
        lock = FileLock(path, mode=0o600, thread_local=False)
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.3)  # ``status`` takes it for a moment
        except Timeout:
            raise StrategyError(
                f"JOBDIR {self.directory} is in use by another process. Stop that one first, or "
                "choose another directory. With %(name)s in JOBDIR, each spider has its own."
            ) from None
        except FileExistsError:
            raise StrategyError(f"JOBDIR {self.directory} is a file, not a directory.") from None
        except OSError as error:
            raise StrategyError(f"JOBDIR {self.directory} cannot be used: {error}.") from None
        self._lock, self._made_lock = lock, made

    def is_locked(self) -> bool:
        """Whether a crawl is running on this job."""
        path = self.directory / LOCK
        try:
            with FileLock(path, mode=0o600).acquire(timeout=0) if path.exists() else nullcontext():
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Read one consistent version of the job, even while another process writes to it."""
        mode = "mode=ro"
        if not Path(f"{self.path}-wal").exists():
            # Reading must leave no write-ahead log behind, which only "rw" can remove. Without
            # the lock a run may begin at any time, and "immutable" would then mix two versions.
            may_change = self._lock is None and os.access(self.directory, os.W_OK)
            mode = "mode=rw" if may_change and os.access(self.path, os.W_OK) else "immutable=1"
        uri = f"{self.path.absolute().as_uri()}?{mode}"
        try:
            with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as self._reader:
                self._reader.execute("BEGIN")
                self._check_format(self._reader)
                yield
        except (sqlite3.DatabaseError, zlib.error, UnicodeDecodeError) as error:
            if not os.access(self.path, os.R_OK):
                raise StrategyError(f"{self.path} can be read only by its owner.") from None
            if getattr(error, "sqlite_errorname", "").startswith(_NO_ROOM):
                raise StrategyError(
                    f"{self.path} cannot be opened: {error}. If the disk is full, free some space."
                ) from None
            raise self.damaged(str(error)) from None
        finally:
            self._reader = None

    def damaged(self, cause: str) -> StrategyError:
        return StrategyError(
            f"{self.path} is damaged ({cause}). Restore a copy, or choose a new JOBDIR."
        )

    def verify(self) -> tuple[int, int]:
        """Check what a resume does not load. Return the requests' number and sum of tickets."""
        (answer,) = self._query("PRAGMA integrity_check(frames)").fetchone()
        if answer != "ok":
            raise sqlite3.DatabaseError(answer.splitlines()[-1])
        for (data,) in self._query("SELECT data FROM frames WHERE stream != ?", STATE):
            _unseal(data)
        # One pass, since a large job does not fit in the file cache.
        count = total = 0
        cursor = self._query(
            "SELECT ticket, ifnull(CAST(data AS BLOB), x'') FROM requests ORDER BY ticket"
        )
        while rows := cursor.fetchmany(50):
            tickets, blobs = zip(*rows, strict=True)
            if set(map(zlib.crc32, blobs)) != {_CHECKSUM_OF_SEALED}:
                raise sqlite3.DatabaseError("a checksum does not match")
            requests = tickets if tickets[0] > 0 else [each for each in tickets if each > 0]
            count, total = count + len(requests), total + sum(requests)
        return count, total

    def frames(self, stream: str) -> Iterator[bytes]:
        for (data,) in self._query("SELECT data FROM frames WHERE stream = ? ORDER BY id", stream):
            yield zlib.decompress(_unseal(data))

    def request(self, ticket: int) -> bytes:
        rows = self._query("SELECT data FROM requests WHERE ticket = ?", ticket).fetchall()
        if not rows:
            raise KeyError(ticket)
        return _unseal(rows[0][0])

    def records(self) -> Iterator[tuple[int, bytes]]:
        for key, data in self._query("SELECT ticket, data FROM requests WHERE ticket < 0"):
            yield key, _unseal(data)

    def notes(self) -> dict[str, bytes]:
        return {name: _unseal(data) for name, data in self._query("SELECT name, data FROM notes")}

    def rows(self, table: str) -> Iterator[tuple[bytes, bytes]]:
        for key, data in self._query(f"SELECT key, data FROM {table}") if self._has_tables else ():
            yield key, _unseal(data)

    def find(self, table: str, keys: Sequence[bytes]) -> list[bytes | None]:
        found: dict[bytes, bytes] = {}
        for start in range(0, len(keys) if self._has_tables else 0, 500):
            some = keys[start : start + 500]
            marks = ",".join("?" * len(some))
            found.update(
                self._query(f"SELECT key, data FROM {table} WHERE key IN ({marks})", *some)
            )
        return [_unseal(found[key]) if key in found else None for key in keys]

    def write(self, rows: Rows) -> None:
        self.commit(Batch(rows=rows))

    @property
    def _has_tables(self) -> bool:
        return self._version >= 3

    def begin_writing(self) -> None:
        if not self.path.exists():
            # Built aside, so that a database without its tables can only be a damaged one.
            new = self.path.with_suffix(".new")
            new.unlink(missing_ok=True)
            new.touch(mode=0o600)
            with closing(sqlite3.connect(new)) as connection:
                connection.executescript(_SCHEMA)
            new.replace(self.path)
        # A cached statement would hold on to thousands of rows.
        self._writer = sqlite3.connect(
            self.path,
            timeout=60,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=0,
        )
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.execute(f"PRAGMA journal_size_limit = {64 << 20}")
        self._reader = sqlite3.connect(self.path, isolation_level=None)
        self._made_lock = False

    def commit(self, batch: Batch) -> None:
        assert self._writer is not None
        frames = [
            (stream, zlib.compress(frame, 1))
            for stream, each in batch.frames.items()
            for frame in each
        ]
        with self._writer as writer:
            writer.execute("BEGIN IMMEDIATE")
            if self._version < FORMAT_VERSION:
                for statement in _ROUND_TABLES:
                    writer.execute(statement)
                writer.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                self._version = FORMAT_VERSION
            if batch.begins_round:
                for table in ("frames", "requests", "notes", *CLEARED_FOR_EACH_ROUND):
                    writer.execute(f"DELETE FROM {table}")
            if batch.obsolete:
                oldest = "SELECT id FROM frames WHERE stream = ? ORDER BY id LIMIT ?"
                writer.execute(
                    f"DELETE FROM frames WHERE id IN ({oldest})", (STATE, batch.obsolete)
                )
            self._insert("frames (stream, data)", frames)
            self._insert("requests", list(batch.added.items()))
            self._insert("notes", list(batch.notes.items()))
            self._delete("requests", "ticket", batch.removed)
            for table, rows in batch.rows.items():
                self._delete(table, "key", [key for key, data in rows.items() if data is None])
                self._insert(table, [(key, data) for key, data in rows.items() if data is not None])

    def close(self) -> None:
        for connection in (self._reader, self._writer):
            if connection is not None:
                connection.close()
        self._reader = self._writer = None
        if self._lock is not None:
            self._lock.release()
            if self._made_lock:
                (self.directory / LOCK).unlink(missing_ok=True)
            self._lock = None

    def _query(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        assert self._reader is not None
        return self._reader.execute(sql, parameters)

    def _insert(self, table: str, rows: list[tuple[Any, bytes]]) -> None:
        assert self._writer is not None
        for some in self._statements(rows):
            self._writer.execute(
                f"INSERT OR REPLACE INTO {table} VALUES {','.join(['(?,?)'] * len(some))}",
                [value for name, data in some for value in (name, _seal(data))],
            )

    def _delete(self, table: str, column: str, keys: list[Any]) -> None:
        assert self._writer is not None
        for some in self._statements(keys):
            marks = ",".join("?" * len(some))
            self._writer.execute(f"DELETE FROM {table} WHERE {column} IN ({marks})", some)

    def _statements(self, rows: list[Any]) -> Iterator[list[Any]]:
        """Split rows of up to two values. Before 3.32, SQLite takes 999 in a statement."""
        assert self._writer is not None
        size = min(_ROWS_AT_ONCE, self._writer.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // 2)
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _check_format(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not a job database")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        self._version = version
        if not 1 <= version <= FORMAT_VERSION:
            raise StrategyError(
                f"JOBDIR {self.directory} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade scrapy-strategies, or choose a new directory."
            )
