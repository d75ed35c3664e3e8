"""What Scrapy itself does with JOBDIR: the setting, and the file behind ``spider.state``."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.spiderstate import SpiderState

from scrapy_strategies.compat.check import known_method
from scrapy_strategies.compat.signals import replace_listener


def is_scrapys_job(directory: Path) -> bool:
    return any((directory / name).exists() for name in ("requests.queue", "spider.state"))


def move_jobdir(crawler: Crawler, directory: Path | None) -> None:
    """Replace a JOBDIR with placeholders, and remove the empty folders that Scrapy made for it."""
    setting = crawler.settings.attributes["JOBDIR"]
    unused, setting.value = Path(setting.value), directory and str(directory)
    with suppress(OSError):
        while "%(" in str(unused):
            unused.rmdir()
            unused = unused.parent
    if directory and (extension := crawler.get_extension(SpiderState)):
        extension.jobdir = str(directory)


def take_over_spider_state(
    crawler: Crawler, load: Callable[[], dict[str, Any]], save: Callable[[], None]
) -> bool:
    """Replace the file behind ``spider.state``. Return False if Scrapy is not keeping one."""
    extension: Any = crawler.get_extension(SpiderState)
    if extension is None:
        return False

    def load_state(spider: Any) -> None:
        spider.state = load()

    if hasattr(extension, "_load_state"):
        known_method(extension, "_persist_state")
        extension._load_state, extension._persist_state = load_state, lambda spider: save()
    elif type(extension).spider_opened is SpiderState.spider_opened:
        replace_listener(crawler, signals.spider_opened, extension.spider_opened, load_state)
        replace_listener(crawler, signals.spider_closed, extension.spider_closed, save)
    else:
        return False
    return True
