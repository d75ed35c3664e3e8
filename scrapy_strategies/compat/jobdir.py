"""The private parts of what Scrapy itself keeps in JOBDIR: spider.state and fingerprints."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter, _read_fingerprints
from scrapy.extensions.spiderstate import SpiderState

from scrapy_strategies.compat.check import known_method


def is_scrapys_job(directory: Path) -> bool:
    return any((directory / name).exists() for name in ("requests.queue", "spider.state"))


def take_over_spider_state(
    crawler: Crawler, load: Callable[[], dict[str, Any]], save: Callable[[], None]
) -> bool:
    """Replace the file behind ``spider.state``. Return False if that extension is off."""
    extension: Any = crawler.get_extension(SpiderState)
    if extension is None:
        return False
    known_method(extension, "_load_state")
    known_method(extension, "_persist_state")
    extension._load_state = lambda spider: setattr(spider, "state", load())
    extension._persist_state = lambda spider: save()
    return True


class _FingerprintFile:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self.write = write

    def flush(self) -> None:
        pass

    close = flush


def take_over_fingerprints(
    dupefilter: RFPDupeFilter, saved: bytes, write: Callable[[bytes], None]
) -> None:
    """Replace a dupefilter's file with *write*, and give it back what it wrote in earlier runs."""
    if dupefilter.file is not None:
        dupefilter.file.close()
        Path(dupefilter.file.name).unlink(missing_ok=True)
        dupefilter._fingerprints.update(_read_fingerprints(saved))
        dupefilter.file = _FingerprintFile(write)  # type: ignore[assignment]
