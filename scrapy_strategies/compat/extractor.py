"""The private parts of link extractors and of a CrawlSpider's rules."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from scrapy import Request, Spider
from scrapy.http import TextResponse
from scrapy.link import Link
from scrapy.linkextractors.lxmlhtml import (
    LxmlLinkExtractor,
    LxmlParserLinkExtractor,
    _identity,
    _name_matches,
)
from scrapy.spiders import CrawlSpider, Rule


def extractor_is_customised(extractor: LxmlLinkExtractor) -> bool:
    """Whether the user has replaced a step of Scrapy's link extraction."""
    steps = ("_link_allowed", "_process_links", "_extract_links")
    cls, own = type(extractor), vars(extractor)
    return type(extractor.link_extractor) is not LxmlParserLinkExtractor or any(
        step in own or getattr(cls, step) is not getattr(LxmlLinkExtractor, step) for step in steps
    )


def crawl_rules(spider: Spider) -> list[Rule]:
    """Return a CrawlSpider's own copies of its rules."""
    return getattr(spider, "_rules", []) if isinstance(spider, CrawlSpider) else []


def scanned_names(extractor: LxmlLinkExtractor) -> list[tuple[set[str], set[str]]]:
    """Return the allowed and the denied names, of tags and then of attributes."""
    scans = extractor.link_extractor.scan_tag, extractor.link_extractor.scan_attr
    return [
        (scan.args[0], scan.args[1])
        if isinstance(scan, partial) and scan.func is _name_matches
        else ({"*"}, set())
        for scan in scans
    ]


def value_processor(extractor: LxmlLinkExtractor) -> Callable[[str], Any] | None:
    process = extractor.link_extractor.process_attr
    return None if process is _identity else process


def scan_hrefs(extractor: LxmlLinkExtractor, root: Any) -> list[tuple[Any, str]]:
    return [(element, value) for element, _, value in extractor.link_extractor._iter_links(root)]


def passes_address_filters(extractor: LxmlLinkExtractor, url: str, schemes: set[str]) -> bool:
    """Apply an extractor's filters on scheme, domain and file extension, and no others."""
    filters: Any = SimpleNamespace(
        allow_res=(),
        deny_res=(),
        restrict_text=(),
        allow_domains=extractor.allow_domains,
        deny_domains=extractor.deny_domains,
        deny_extensions=extractor.deny_extensions,
    )
    return LxmlLinkExtractor._link_allowed(filters, Link(url), schemes)


def rule_of(request: Request) -> int | None:
    """Return the number of the CrawlSpider rule that made a request."""
    # Meta alone cannot tell, since a callback may copy its page's meta into a request of its own.
    is_rules = getattr(request.callback, "__func__", None) is CrawlSpider._callback
    return request.meta.get("rule") if is_rules else None


def parsed_root(response: TextResponse) -> Any:
    """Return the page's lxml tree if the spider has parsed it, or else None."""
    selector = response._cached_selector
    return selector.root if selector is not None and hasattr(selector.root, "iter") else None
