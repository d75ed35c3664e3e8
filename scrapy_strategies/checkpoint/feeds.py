"""Keeping a job's items: feeds are flushed before each commit, and a resume adds to them."""

from __future__ import annotations

import hashlib
import json
import logging
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from filelock import BaseFileLock, FileLock, Timeout
from scrapy.crawler import Crawler
from scrapy.exporters import CsvItemExporter, JsonLinesItemExporter
from scrapy.extensions.feedexport import FeedExporter, FileFeedStorage, StdoutFeedStorage

from scrapy_strategies.checkpoint.feed_files import (
    FeedFile,
    csv_header,
    cut_torn_record,
    record_quote,
)
from scrapy_strategies.compat.feeds import feed_storage, feed_uri, watch_feed_storages
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.urls import without_credentials

logger = logging.getLogger(__name__)


@dataclass
class _Feed:
    uri: str
    #: Scrapy's own dictionary, which it reads again after opening each file.
    options: dict[str, Any]
    #: What the user set.
    given: dict[str, Any]
    #: Its first file, if it is a local one.
    path: Path | None
    appends: bool
    is_csv: bool
    #: It is local JSON Lines or CSV, which can be continued after any stop.
    continues: bool
    #: The name of the note which says that the job has begun it.
    note: str
    begun: bool


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _size(path: Path | None) -> int:
    return path.stat().st_size if path is not None and path.is_file() else 0


class Feeds:
    def __init__(self, crawler: Crawler, notes: dict[str, bytes], machine: str = "") -> None:
        """*notes* are the job's. Paths mean something only on one *machine*."""
        self._exporter = crawler.get_extension(FeedExporter)
        self._machine = machine
        self._notes = dict(notes)
        self._changed: dict[str, bytes] = {}
        self._files: dict[FeedFile, dict[str, Any] | None] = {}
        self._uses_stdout = False
        self._locks: dict[Path, BaseFileLock] = {}
        self._failure: Exception | None = None
        self._feeds = list(self._survey(self._exporter)) if self._exporter else []

    def check(self, *, resumed: bool) -> None:
        """Refuse a run that would overwrite or discard items."""
        for feed in self._feeds:
            if feed.path is not None:
                self._lock(feed.path)
            if feed.appends or (feed.continues and feed.begun):
                continue
            uri = without_credentials(feed.uri)
            if feed.options["mode"] == "create" and feed.path is not None and feed.path.exists():
                harm = f"{uri} exists and its mode is 'create', so this run's items would be lost"
            elif _size(feed.path) and (resumed or feed.begun):
                harm = f"Resuming would overwrite the items in {uri}"
            elif feed.path is None and feed.begun:
                harm = f"Resuming would replace or discard the items of {uri}"
            else:
                continue
            raise StrategyError(
                f"{harm}. Give the feed a new name, or put %(time)s in it. A local JSON Lines or "
                "CSV feed that this job began is appended to."
            )

    def begin(self) -> None:
        """Repair what earlier runs left, and take charge of this run's files."""
        prefix = f"feed-file:{self._machine}:"
        for feed in self._feeds:
            if feed.continues and not feed.begun and feed.path is not None:
                # Emptied now, since after a crash the file would count as this job's.
                if not feed.appends and feed.path.is_file():
                    feed.path.write_bytes(b"")
                size = _size(feed.path)
                self._note(feed.path, {"start": size, "size": size, "quote": self._quote(feed)})
            elif not feed.continues:
                logger.warning(
                    "The feed %s is complete only after a clean stop. A local JSON Lines or CSV "
                    "feed survives any stop.",
                    without_credentials(feed.uri),
                )
            self._changed[feed.note] = b""
        if not self._machine:  # on a shared job, other workers are still writing theirs
            for name, note in self._notes.items():
                if name.startswith(prefix) and name not in self._changed:
                    self._repair(Path(name.removeprefix(prefix)), json.loads(note))
        if self._exporter:
            watch_feed_storages(self._exporter, self._adopt)

    def flush(self) -> dict[str, bytes]:
        """Write out every item so far, and return the notes to commit with their pages."""
        if self._failure is not None:
            raise OSError(self._failure)
        if self._uses_stdout and sys.__stdout__:
            sys.__stdout__.buffer.flush()
        for file, note in list(self._files.items()):
            if file.finished:
                file.release()
                del self._files[file]
                continue
            file.flush()
            if note is not None:
                self._note(file.path, note | {"size": file.size})
        changed, self._changed = self._changed, {}
        return changed

    def sync(self) -> None:
        for file in list(self._files):
            file.sync()

    def close(self) -> None:
        while self._files:
            self._files.popitem()[0].release()

    def unlock(self) -> None:
        while self._locks:
            self._locks.popitem()[1].release()

    def _lock(self, path: Path) -> None:
        """Two workers on one machine that wrote to one file would tear each other's records."""
        if self._machine and path not in self._locks:
            name = f"scrapy-feed-{_digest(str(path.resolve()))}.lock"
            lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise StrategyError(
                    f"Another worker is writing to {path}. Give each worker a feed of its own."
                ) from None
            self._locks[path] = lock

    def _survey(self, exporter: FeedExporter) -> Iterator[_Feed]:
        for template, options in exporter.feeds.items():
            try:
                uri = feed_uri(exporter, template)
            except KeyError as error:
                raise StrategyError(
                    f"The feed {without_credentials(template)} has a placeholder for {error}, "
                    "which the spider lacks, so its items would be lost."
                ) from None
            storage = feed_storage(exporter, uri, options)
            path = Path(storage.path).absolute() if type(storage) is FileFeedStorage else None
            if isinstance(storage, StdoutFeedStorage) or (path and _is_device(path)):
                self._uses_stdout = True
                continue
            cls = exporter.exporters[options["format"]]
            plain = (
                cls in (CsvItemExporter, JsonLinesItemExporter) and "postprocessing" not in options
            )
            # Without the machine: a container keeps its volume, but not its host name.
            note = "feed:" + _digest(str(path or uri))
            yield _Feed(
                uri,
                options,
                dict(options),
                path,
                appends=storage.write_mode == "ab" if path else options["mode"] == "append",
                is_csv=cls is CsvItemExporter,
                continues=plain and path is not None,
                note=note,
                begun=note in self._notes,
            )

    def _adopt(self, storage: Any, options: dict[str, Any]) -> None:
        for feed in self._feeds:
            if feed.options is options and feed.path is not None:
                storage.open = partial(self._open, feed, storage)

    def _open(self, feed: _Feed, storage: FileFeedStorage, spider: object) -> IO[bytes]:
        try:
            return self._open_file(feed, storage)
        except (OSError, StrategyError) as error:
            self._failure = error  # Scrapy would only log it, and go on without the items
            raise

    def _open_file(self, feed: _Feed, storage: FileFeedStorage) -> IO[bytes]:
        path = Path(storage.path).absolute()
        if not feed.options["batch_item_count"]:  # %(time)s may have moved on since the check
            self._lock(path)
        if not feed.continues:
            file = FeedFile(path, storage.write_mode)
            self._files[file] = None
            return file.file
        known = self._notes.get(self._note_name(path))
        # A later batch of a feed, which a crash may have left without a note.
        start = _size(path) if feed.appends and not feed.begun else 0
        note = json.loads(known) if known else {"start": start, "size": start}
        note["quote"] = self._quote(feed)
        keeps = bool(known or feed.begun or storage.write_mode != "wb")
        if keeps:
            self._repair(path, note)
        file = FeedFile(path, "ab" if keeps else "wb")
        self._files[file] = note
        feed.options.update(feed.given)
        settings = feed.given["item_export_kwargs"]
        if feed.is_csv and file.size > note["start"] and settings.get("include_headers_line", True):
            fields = feed.given["fields"] or csv_header(path, note["start"], feed.given)
            feed.options["fields"] = fields
            feed.options["item_export_kwargs"] = settings | {"include_headers_line": False}
        return file.file

    def _repair(self, path: Path, note: dict[str, Any]) -> None:
        if _size(path) < note["size"]:
            logger.warning("%s no longer holds all the items that this job wrote to it.", path)
            note["start"] = note["size"] = 0
            self._note(path, note)
        if path.is_file():
            cut_torn_record(path, note["size"], note["quote"])

    @staticmethod
    def _quote(feed: _Feed) -> str | None:
        return record_quote(feed.given, is_csv=feed.is_csv)

    def _note_name(self, path: Path) -> str:
        return f"feed-file:{self._machine}:{path}"

    def _note(self, path: Path, note: dict[str, Any]) -> None:
        name, text = self._note_name(path), json.dumps(note).encode()
        if self._notes.get(name) != text:
            self._notes[name] = self._changed[name] = text


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()
