"""Which entry of a sitemap each request of a SitemapSpider comes from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from scrapy import Request
from w3lib.url import safe_url_string

Entry = dict[str, Any]


def watch_entries(spider: Any, note: Callable[[object, str, Entry], None]) -> None:
    """Call *note* with a sitemap's response, a request's URL and its entry."""
    if hasattr(spider, "sitemap_request"):
        _watch_requests(spider, note)
    else:
        _watch_filter(spider, note)


def _watch_requests(spider: Any, note: Callable[[object, str, Entry], None]) -> None:
    make_request = spider.sitemap_request

    def make_and_note(loc: str, callback: Any, entry: Entry, **more: Any) -> Any:
        request = make_request(loc, callback, entry, **more)
        if isinstance(request, Request):
            note(more.get("response"), request.url, entry)
        return request

    spider.sitemap_request = make_and_note


def _watch_filter(spider: Any, note: Callable[[object, str, Entry], None]) -> None:
    """The filter is not told of the response, but is called right after its body is read."""
    get_body, filter_entries = spider._get_sitemap_body, spider.sitemap_filter
    reading: list[object] = []

    def get_and_remember(response: object) -> Any:
        body = get_body(response)
        reading[:] = [response] if body else []
        return body

    def noted(response: object, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            for loc in [entry["loc"], *entry.get("alternate", ())]:
                with suppress(ValueError, TypeError):
                    note(response, safe_url_string(loc), entry)
            yield entry

    spider._get_sitemap_body = get_and_remember
    spider.sitemap_filter = lambda entries: noted(
        reading and reading.pop(), filter_entries(entries)
    )
