"""Counting the items that are worth a request, for an order that learns from them."""

import re
from typing import Any
from zlib import crc32

from scrapy import signals

from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.item_values import safe_field_texts
from scrapy_strategies.lifecycle.plan import Plan

# Items are remembered by hash, and a new one displaces an old one. Those that repeat, such as
# the same product under many URLs or an empty result, are met again before that.
_REMEMBERED = 1 << 14
_SCHEME_AND_HOST = re.compile(r"^[^/?#]*//[^/?#]+")


class UsefulItems:
    """An item is useful unless it is dropped, or repeats an earlier one apart from its URL."""

    def __init__(self, plan: Plan, fetches: Fetches) -> None:
        self._ignored = plan.options.ignore_fields
        self._fetches = fetches
        plan.crawler.signals.connect(self._on_dropped, signals.item_dropped)

    def count(self, fetch: Fetch, item: Any) -> None:
        url = fetch.visit.url
        local = _SCHEME_AND_HOST.sub("", url)
        fields = safe_field_texts(item, self._ignored).items()
        texts = [f"{name}={text}" for name, text in fields if not _is_url(text, url, local)]
        # An item of nothing but its URL says that the page is wanted.
        if not texts or self._is_new(fetch, "\0".join(texts)):
            fetch.outcome.useful_items += 1
            fetch.useful.append(item)

    @staticmethod
    def _is_new(fetch: Fetch, text: str) -> bool:
        rows = fetch.shard.frontier.state.columns("recent_items")
        hashes = rows.column("hash", "I")
        rows.resize(_REMEMBERED)
        number = crc32(text.encode(errors="replace"))
        if hashes[number % _REMEMBERED] == number:
            return False
        hashes[number % _REMEMBERED] = number
        return True

    def _on_dropped(self, item: Any, response: object) -> None:
        fetch = self._fetches.of_result(response)
        if fetch is None:
            return
        # An earlier pipeline may have replaced the item, but the signal has the spider's own.
        if any(item is each for each in fetch.useful):
            fetch.outcome.useful_items -= 1


def _is_url(text: str, url: str, local: str) -> bool:
    return url in text or (len(local) > 1 and text.endswith(":" + local))
