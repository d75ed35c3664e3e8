"""What a strategy gets to know of a request."""

from __future__ import annotations

from scrapy import Request

from scrapy_strategies.compat.extractor import rule_of
from scrapy_strategies.graph.records import Link


def describe(link: Link, request: Request) -> None:
    """Fill in the link's text and callback."""
    rule = rule_of(request)
    if rule is None:
        link.callback = getattr(request.callback, "__name__", "parse")
    else:
        link.callback, link.text = f"rule {rule}", str(request.meta.get("link_text", ""))
