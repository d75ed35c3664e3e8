"""The private parts of the stats collector."""

from collections.abc import Callable
from typing import Any

from scrapy.crawler import Crawler
from scrapy.utils import decorators


def counter(crawler: Crawler) -> Callable[[str], None]:
    """Return ``stats.inc_value`` without the check of its arguments, which doubles its cost."""
    inc_value: Any = crawler.stats.inc_value
    is_scrapys = getattr(inc_value, "__globals__", None) is vars(decorators)
    return inc_value.__wrapped__ if is_scrapys else inc_value  # type: ignore[no-any-return]
