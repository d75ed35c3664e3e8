"""What a strategy gets to know of a request: its callback, its link's text, a sitemap's hints."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from scrapy import Request, Spider
from scrapy.http import HtmlResponse
from scrapy.spiders import SitemapSpider

from scrapy_strategies.compat.extractor import parsed_root, rule_of
from scrapy_strategies.compat.sitemaps import Entry, watch_entries
from scrapy_strategies.graph.records import Link, short_text
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches

_MOST_ALIKE = 20


def callback_name(request: Request) -> str:
    rule = rule_of(request)
    return getattr(request.callback, "__name__", "parse") if rule is None else f"rule {rule}"


def describe(link: Link, request: Request, source: Fetch | None, *, finds_text: bool) -> None:
    link.callback = callback_name(request)
    is_rules = rule_of(request) is not None
    if is_rules:
        link.text = short_text(str(request.meta.get("link_text", "")))
    if source is None:
        return
    if source.sitemap_entries:
        priority, lastmod = source.sitemap_entries.get(request.url, (None, None))
        link.sitemap_priority, link.lastmod = _priority(priority), _seconds(lastmod)
    elif finds_text and not is_rules:
        texts = ("".join(anchor.itertext()).strip() for anchor in anchors_to(request.url, source))
        # A picture often links to the same page first.
        link.text = short_text(next(filter(None, texts), ""))


def watch_sitemaps(spider: Spider, fetches: Fetches) -> None:
    """Note the entry behind each request of a SitemapSpider, which leaves no trace on it."""

    def note(response: object, url: str, entry: Entry) -> None:
        if fetch := fetches.of_result(response):
            fetch.sitemap_entries[url] = entry.get("priority"), entry.get("lastmod")

    if isinstance(spider, SitemapSpider):
        watch_entries(spider, note)


def anchors_to(url: str, source: Fetch) -> Iterator[Any]:
    """Find a link by the end of its URL, which is far cheaper than resolving every href."""
    if source.anchors is None:
        source.anchors = defaultdict(list)
        root = parsed_root(source.result) if isinstance(source.result, HtmlResponse) else None
        for anchor in () if root is None else root.iter("a"):
            source.anchors[_last_segment(anchor.get("href", ""))].append(anchor)
    for anchor in source.anchors.get(_last_segment(url), [])[:_MOST_ALIKE]:
        if url.endswith(anchor.get("href", "").strip().lstrip("./")):
            yield anchor


def _last_segment(href: str) -> str:
    # An href may be nothing but a query.
    return href.strip().rstrip("/").rpartition("/")[2].rpartition("?")[2]


def _priority(text: Any) -> float | None:
    try:
        return float(text) if 0 <= float(text) <= 1 else None
    except TypeError, ValueError:
        return None


def _seconds(text: Any) -> float | None:
    """Read a date as sitemaps write it, from a bare year to a time with its zone."""
    try:
        text = str(text).strip()
        moment = datetime.fromisoformat(text + "-01-01"[len(text) - 4 :] if len(text) < 8 else text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return None
