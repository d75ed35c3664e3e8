"""Keeping a job's items: feeds are flushed before each commit, and a resume adds to them."""

import logging
import sys
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FileFeedStorage, StdoutFeedStorage

from scrapy_strategies.compat.closing import show_failure
from scrapy_strategies.compat.feeds import Slot, SlotHook, appends, feed_storage, feed_uri
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.feeds.files import FeedFile
from scrapy_strategies.feeds.local import NEW_NAME, LocalFeed
from scrapy_strategies.feeds.notes import FeedNotes, LocalNote, digest
from scrapy_strategies.feeds.proof import (
    discard_pending,
    draft_path,
    files_with_pending_writes,
)
from scrapy_strategies.urls import without_credentials

logger = logging.getLogger(__name__)


class Feeds:
    """The feeds of one run of a saved job, or of one worker.

    The job calls ``check`` and ``begin`` at its start, ``flush`` and ``sync`` before each commit,
    and ``close`` after the last. A failure that comes later, while Scrapy closes the feeds, is put
    in the stats that give the finish reason and the exit code.
    """

    def __init__(
        self, crawler: Crawler, notes: dict[str, bytes], machine: str = "", *, has_rounds: bool
    ) -> None:
        """*notes* are the job's. Paths mean something only on one *machine*."""
        self._crawler, self._machine, self._has_rounds = crawler, machine, has_rounds
        self._exporter = crawler.get_extension(FeedExporter)
        self._notes = FeedNotes(notes, machine)
        # Both are keyed by the feed's name in FEEDS.
        self._local: dict[str, LocalFeed] = {}
        self._remote: dict[str, str] = {}
        self._storage_names: set[str] = set()
        self._uses_stdout = False
        self._hook: SlotHook | None = None
        self._files: list[FeedFile] = []
        self._unreleased: list[FeedFile] = []
        self._locks: dict[Path, BaseFileLock] = {}
        self._failure: Exception | None = None
        if self._exporter:
            for template in self._exporter.feeds:
                self._add_feed(self._exporter, template)

    def check(self, *, resumed: bool) -> None:
        """Refuse a run that would harm a file or discard items."""
        for feed in self._local.values():
            self._lock(feed.path)
            try:
                feed.check(resumed=resumed, has_rounds=self._has_rounds)
            except OSError as error:
                raise StrategyError(f"A feed cannot be read: {error}.") from None
        for template, uri in self._remote.items():
            assert self._exporter is not None
            if not appends(self._exporter, template, uri) and self._notes.has_begun([uri]):
                raise StrategyError(
                    f"Resuming would replace or discard the items of {without_credentials(uri)}. "
                    + NEW_NAME
                )

    def begin(self) -> None:
        """Complete the writes that earlier runs left, and take charge of this run's files."""
        self._complete_pending_writes()
        fragile = list(self._remote.values())
        self._notes.begin(fragile)
        for feed in self._local.values():
            feed.begin()
            self._notes.begin(feed.names)
            if not feed.survives_any_stop:
                fragile.append(str(feed.path))
        for uri in fragile:
            logger.warning(
                "The feed %s is complete only after a clean stop. A local JSON Lines or CSV "
                "feed survives any stop.",
                without_credentials(uri),
            )
        if self._exporter:
            stored = {name for name, feed in self._local.items() if feed.has_earlier_batches}
            self._hook = SlotHook(self._exporter, stored, self._open, self._fail)
            self._crawler.signals.connect(self._report_failure, signals.feed_exporter_closed)
            self._crawler.signals.connect(self._discard_pending_writes, signals.engine_stopped)

    def flush(self) -> dict[str, bytes]:
        """Write out every item so far, and return the notes to commit with their pages."""
        self._raise_failure()
        if self._uses_stdout and sys.__stdout__:
            sys.__stdout__.buffer.flush()
        for file in [file for file in self._files if file.finished]:  # and synced since
            self._files.remove(file)
            self._unreleased.remove(file)
            file.release()
        for file in self._files:
            file.flush()
        for feed in self._local.values():
            feed.update_note()
        return self._notes.changes()

    def sync(self) -> None:
        """Make what ``flush`` wrote survive a power cut. Blocks."""
        for file in list(self._unreleased):
            file.sync()

    def close(self) -> None:
        while self._unreleased:
            self._unreleased.pop().release()

    def unlock(self) -> None:
        while self._locks:
            self._locks.popitem()[1].release()

    def _add_feed(self, exporter: FeedExporter, template: str) -> None:
        options = exporter.feeds[template]
        try:
            uri = feed_uri(exporter, template)
        except KeyError as error:
            raise StrategyError(
                f"The feed {without_credentials(template)} has a placeholder for {error}, "
                "which the spider lacks, so its items would be lost."
            ) from None
        storage = feed_storage(exporter, uri, options)
        self._storage_names.add(type(storage).__name__)
        is_local = type(storage) is FileFeedStorage
        if isinstance(storage, StdoutFeedStorage) or (is_local and _is_device(Path(storage.path))):
            self._uses_stdout = True
        elif is_local:
            item_exporter = exporter.exporters[options["format"]]
            feed = LocalFeed(template, options, storage, item_exporter, self._notes)
            self._local[template] = feed
        else:
            self._remote[template] = uri

    def _open(self, slot: Slot) -> None:
        feed = self._local.get(slot.template)
        if feed is not None:
            if not feed.has_batches:  # %(time)s may have moved on since the check
                self._lock(Path(slot.storage.path))
            file = feed.open(slot)
            self._files.append(file)
            self._unreleased.append(file)

    def _complete_pending_writes(self) -> None:
        continued = {feed.path.resolve() for feed in self._local.values() if feed.is_continued}
        folders = {feed.path.resolve().parent for feed in self._local.values()}
        folders |= {Path(note.folder).resolve() for note in self._notes.earlier.values()}
        idle = {note.token for note in self._notes.earlier.values() if not self._is_in_use(note)}
        for folder in filter(Path.is_dir, folders):
            for token in idle:
                draft_path(folder, token).unlink(missing_ok=True)
            for path in files_with_pending_writes(folder):
                pending = self._notes.pending_write(path)
                if pending is None or pending.token not in idle:
                    continue
                if pending.went_to(path):
                    pending.complete(path)
                if path not in continued:  # there it may be the only proof until the next commit
                    discard_pending(path)

    def _discard_pending_writes(self) -> None:
        if not self._crawler.stats.get_value("finish_reason_error"):
            paths = [feed.path.resolve() for feed in self._local.values() if feed.is_continued]
            for path in paths + [file.path for file in self._files]:
                discard_pending(path)

    def _is_in_use(self, note: LocalNote) -> bool:
        """Whether another worker may still be writing the feed of *note*."""
        path = Path(note.path).resolve()
        if not self._machine or path in self._locks:
            return False
        try:
            with _feed_lock(path).acquire(timeout=0):
                return note.machine != self._machine
        except Timeout:
            return True

    def _lock(self, path: Path) -> None:
        """Two workers on one machine that wrote to one file would tear each other's records."""
        path = path.resolve()
        if self._machine and path not in self._locks:
            lock = _feed_lock(path)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise StrategyError(
                    f"Another worker is writing to {path}. Give each worker a feed of its own."
                ) from None
            self._locks[path] = lock

    def _fail(self, error: Exception) -> None:
        """Scrapy would only log it, and go on without the items."""
        self._failure = self._failure or error

    def _raise_failure(self) -> None:
        if isinstance(self._failure, StrategyError):
            raise self._failure
        for failure in (self._failure, *(file.failure for file in self._files)):
            if failure is not None:
                raise OSError(f"A feed cannot be written: {failure}")
        for name in self._storage_names:
            for stat in (f"feedexport/failed_count/{name}", f"feedexport/conflicts/{name}"):
                if self._crawler.stats.get_value(stat):
                    raise OSError(f"{name} could not store a feed")
        if self._hook is not None:
            self._hook.verify()

    def _report_failure(self) -> None:
        """Scrapy has closed the feeds, and has already put the finish reason in the stats."""
        try:
            self._raise_failure()
            for file in self._files:
                if not file.file.closed:
                    raise OSError(f"The exporter could not finish {file.path}")
        except (OSError, StrategyError) as error:
            logger.error("Not every item is in the feeds: %s", error)
            show_failure(self._crawler, "job_not_saved")


def _feed_lock(path: Path) -> BaseFileLock:
    name = f"scrapy-feed-{digest(str(path))}.lock"
    return FileLock(Path(tempfile.gettempdir(), name), thread_local=False)


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()
