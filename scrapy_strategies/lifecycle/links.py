"""What a strategy gets to know of a request."""

from __future__ import annotations

from scrapy import Request

from scrapy_strategies.graph.records import Link


def describe(link: Link, request: Request) -> None:
    """Fill in the link's text and callback."""
    meta = request.meta
    name = getattr(request.callback, "__name__", "parse")
    # All of a CrawlSpider's requests have one callback, which looks the rule up. A callback's own
    # request may carry a copy of the page's meta, whose rule and text are not about this link.
    if name == "_callback" and "rule" in meta:
        link.callback, link.text = f"rule {meta['rule']}", str(meta.get("link_text", ""))
    else:
        link.callback = name
