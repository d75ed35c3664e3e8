"""The private parts of feed exports."""

import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from scrapy.extensions import feedexport
from scrapy.extensions.feedexport import FeedExporter, FeedSlot

from scrapy_strategies.compat.check import incompatible


@contextmanager
def _private_parts() -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        raise incompatible(str(error)) from None


def feed_uri(exporter: FeedExporter, template: str, batch: int = 1) -> str:
    """Return the URI that a feed's *batch* would get if it were opened now."""
    assert exporter.crawler.spider is not None
    # Scrapy numbers a batch after the slot before it, and reads nothing else of that slot.
    previous = FeedSlot.__new__(FeedSlot)
    previous.batch_id = batch - 1
    with _private_parts():
        function = exporter.feeds[template]["uri_params"]
        params = exporter._get_uri_params(exporter.crawler.spider, function, previous)
    return str(getattr(feedexport, "apply_uri_params", operator.mod)(template, params))


def feed_storage(exporter: FeedExporter, uri: str, options: dict[str, Any]) -> Any:
    with _private_parts():
        return exporter._get_storage(uri, options)


def appends(exporter: FeedExporter, template: str, uri: str) -> bool:
    """Whether a remote feed adds to what is stored at *uri*."""
    options = exporter.feeds[template]
    if "mode" in options:
        return bool(options["mode"] == "append")
    return getattr(feed_storage(exporter, uri, options), "overwrite", True) is False


class Slot:
    """One file of a feed, just before Scrapy opens it."""

    def __init__(self, exporter: FeedExporter, slot: FeedSlot) -> None:
        self._exporter, self._slot = exporter, slot
        self.template = slot.uri_template
        self.has_unused_file = False

    @property
    def batch(self) -> int:
        return self._slot.batch_id

    @property
    def storage(self) -> Any:
        return self._slot.storage

    def renumber(self, batch: int) -> None:
        slot = self._slot
        slot.batch_id, slot.uri = batch, feed_uri(self._exporter, self.template, batch)
        slot.storage = feed_storage(self._exporter, slot.uri, slot.feed_options)

    def write_to(self, file: IO[bytes], options: dict[str, Any]) -> None:
        """Have Scrapy export to *file*, with these feed *options*."""

        def give_file(spider: object) -> IO[bytes]:
            self.has_unused_file = False
            return file

        self.has_unused_file = True
        self._slot.feed_options = options
        self.storage.open = give_file


class SlotHook:
    """Calls *opening* before Scrapy opens each file of a feed, and *failed* if that goes wrong.

    ``FEED_STORAGES`` cannot do this: settings are frozen by the time that a scheduler is built,
    and a storage cannot change its batch number. Of the *stored* feeds, given by their templates,
    no empty file is stored again.
    """

    def __init__(
        self,
        exporter: FeedExporter,
        stored: set[str],
        opening: Callable[[Slot], None],
        failed: Callable[[Exception], None],
    ) -> None:
        self._exporter, self._opening, self._failed = exporter, opening, failed
        self._unopened: set[FeedSlot] = set()
        self._was_called = False
        new_slot = getattr(exporter, "_start_new_batch", None)
        self._is_missing = new_slot is None

        def new_watched_slot(*args: Any, **kwargs: Any) -> FeedSlot:
            assert new_slot is not None
            slot: FeedSlot = new_slot(*args, **kwargs)
            slot.store_empty = slot.store_empty and slot.uri_template not in stored
            self._watch(slot)
            return slot

        exporter._start_new_batch = new_watched_slot  # type: ignore[method-assign]

    def verify(self) -> None:
        """Raise StrategyError if an item may have gone to a file that the hook has not seen."""
        with _private_parts():
            has_items = self._exporter.crawler.stats.get_value("item_scraped_count")
            is_due = has_items or self._exporter.slots
            if self._is_missing or (is_due and not self._was_called):
                raise incompatible("FeedExporter._start_new_batch is not called")
            if any(slot.itemcount for slot in self._unopened):
                raise incompatible("FeedSlot.start_exporting is not called")

    def _watch(self, slot: Any) -> None:
        @contextmanager
        def opening() -> Iterator[None]:
            try:
                with _private_parts():
                    view = Slot(self._exporter, slot)
                    self._opening(view)
                del slot.start_exporting  # later items go straight to Scrapy's method
                self._unopened.remove(slot)
                yield
                if view.has_unused_file:
                    raise incompatible("the storage's open method is not called")
            except Exception as error:
                self._failed(error)
                raise

        def start() -> None:
            with opening():
                slot.start_exporting()

        async def start_async() -> None:
            with opening():
                await slot.start_exporting()

        self._was_called = True
        self._unopened.add(slot)
        is_async = inspect.iscoroutinefunction(slot.start_exporting)
        slot.start_exporting = start_async if is_async else start
