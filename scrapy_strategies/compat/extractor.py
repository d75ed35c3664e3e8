"""The private parts of link extractors and of a CrawlSpider's rules."""

import inspect
import operator
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from scrapy import Request, Spider
from scrapy.http import TextResponse
from scrapy.link import Link
from scrapy.linkextractors import lxmlhtml
from scrapy.linkextractors.lxmlhtml import LxmlLinkExtractor, LxmlParserLinkExtractor
from scrapy.spiders import CrawlSpider, Rule
from scrapy.utils import response as response_utils

_KNOWN_ARGUMENTS = {
    *("allow", "deny", "allow_domains", "deny_domains", "deny_extensions", "schemes"),
    *("tags", "attrs", "deny_tags", "deny_attrs", "restrict_xpaths", "restrict_css"),
    *("restrict_text", "canonicalize", "unique", "process_value", "strip"),
}


def unknown_arguments() -> set[str]:
    """Return the arguments of Scrapy's extractor that ours would ignore."""
    return inspect.signature(LxmlLinkExtractor).parameters.keys() - _KNOWN_ARGUMENTS


def base_url(response: TextResponse) -> str:
    has_property = hasattr(TextResponse, "base_url")
    return response.base_url if has_property else response_utils.get_base_url(response)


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
    return [
        *map(_names_of, [extractor.link_extractor.scan_tag, extractor.link_extractor.scan_attr])
    ]


def _names_of(scan: object) -> tuple[set[str], set[str]]:
    if isinstance(scan, partial) and scan.func is operator.contains:
        return scan.args[0], set()
    if isinstance(scan, partial) and scan.func is getattr(lxmlhtml, "_name_matches", None):
        return scan.args[0], scan.args[1]
    return {"*"}, set()


def value_processor(extractor: LxmlLinkExtractor) -> Callable[[str], Any] | None:
    process = extractor.link_extractor.process_attr
    return None if process is lxmlhtml._identity else process


def scan_hrefs(extractor: LxmlLinkExtractor, root: Any) -> list[tuple[Any, str]]:
    return [(element, value) for element, _, value in extractor.link_extractor._iter_links(root)]


def allowed_schemes(extractor: LxmlLinkExtractor) -> set[str] | None:
    return getattr(extractor, "schemes", None)


def passes_address_filters(extractor: LxmlLinkExtractor, url: str, page_scheme: str) -> bool:
    """Apply an extractor's filters on scheme, domain and file extension, and no others."""
    filters: Any = SimpleNamespace(
        allow_res=(),
        deny_res=(),
        restrict_text=(),
        allow_domains=extractor.allow_domains,
        deny_domains=extractor.deny_domains,
        deny_extensions=extractor.deny_extensions,
    )
    is_allowed: Any = LxmlLinkExtractor._link_allowed
    if not hasattr(extractor, "schemes"):
        return bool(is_allowed(filters, Link(url)))
    schemes = {"http", "https", page_scheme} if extractor.schemes is None else extractor.schemes
    return bool(is_allowed(filters, Link(url), schemes))


def rule_of(request: Request) -> int | None:
    """Return the number of the CrawlSpider rule that made a request."""
    # Meta alone cannot tell, since a callback may copy its page's meta into a request of its own.
    is_rules = getattr(request.callback, "__func__", None) is CrawlSpider._callback
    return request.meta.get("rule") if is_rules else None


def parsed_root(response: TextResponse) -> Any:
    """Return the page's lxml tree if the spider has parsed it, or else None."""
    selector = response._cached_selector
    return selector.root if selector is not None and hasattr(selector.root, "iter") else None
