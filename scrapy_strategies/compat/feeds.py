"""The private parts of feed exports."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scrapy.extensions.feedexport import FeedExporter, apply_uri_params


def feed_uri(exporter: FeedExporter, template: str) -> str:
    """Return the URI that a feed would get if it were opened now."""
    assert exporter.crawler.spider is not None
    function = exporter.feeds[template]["uri_params"]
    return apply_uri_params(template, exporter._get_uri_params(exporter.crawler.spider, function))


def feed_storage(exporter: FeedExporter, uri: str, options: dict[str, Any]) -> Any:
    return exporter._get_storage(uri, options)


def watch_feed_storages(
    exporter: FeedExporter, created: Callable[[Any, dict[str, Any]], None]
) -> None:
    """Show *created* each storage that the feeds make from now on, with its feed's options."""
    get_storage = exporter._get_storage

    def get_and_show(uri: str, feed_options: dict[str, Any]) -> Any:
        storage = get_storage(uri, feed_options)
        created(storage, feed_options)
        return storage

    exporter._get_storage = get_and_show  # type: ignore[method-assign]
