"""Scrapy's link extractor, without doing the same work for each link again."""

import logging
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import repeat
from typing import Any, Self
from urllib.parse import urljoin, urlsplit

from lxml import etree
from scrapy import Spider
from scrapy.http import HtmlResponse, TextResponse
from scrapy.link import Link
from scrapy.linkextractors.lxmlhtml import XHTML_NAMESPACE, LxmlLinkExtractor
from scrapy.utils.misc import rel_has_nofollow
from scrapy.utils.python import unique
from w3lib.url import canonicalize_url, safe_url_string

from scrapy_strategies.compat.extractor import (
    allowed_schemes,
    base_url,
    crawl_rules,
    extractor_is_customised,
    passes_address_filters,
    scan_hrefs,
    scanned_names,
    unknown_arguments,
    value_processor,
)
from scrapy_strategies.lifecycle.repeats import KnownLinks, known_links

logger = logging.getLogger(__name__)

CACHE_SIZE = 50_000
_SAMPLE = """<a href="c?b=1&a=2">one</a> <a href="c?a=2&b=1#x"><b>two</b></a> <a href="c?a=2&b=1">
    </a> <area href=" ../d é " rel="nofollow"> <a href="/e.pdf"></a> <a href="mailto:f"></a>"""
_HTML_SPACE = " \t\n\r\x0c"
_SEGMENT = r"(?!\.)[\w.~!$&()*+,=@\-]+"
# Joining and escaping leave these as they are, except for the leading "../". "#x" is the
# stand-in for a fragment.
_PLAIN_FRAGMENT = re.compile(r"[\w.~!$&'()*+,;=:@/?%\-]+", re.ASCII).fullmatch
_PLAIN_RELATIVE = re.compile(
    rf"((?:\.\./)*)((?:{_SEGMENT}/)*(?:{_SEGMENT})?)(?<!^)(#x)?", re.ASCII
).fullmatch
_PLAIN_FOLDER = re.compile(
    rf"(https?://[a-z0-9.\-]+(?::[0-9]+)?/)((?:{_SEGMENT}/)*)(?:{_SEGMENT})?(?:[?#].*)?", re.ASCII
).fullmatch
_PLAIN_URL = re.compile(
    rf"(https?://[a-z0-9.\-]+(?::[0-9]+)?/)(?:{_SEGMENT}/)*(?:{_SEGMENT})?(?:#x)?", re.ASCII
).fullmatch
_ABSOLUTE = re.compile(r"https?://[A-Za-z0-9]").match
# These resolve alike on every page of an origin.
_ROOTED = re.compile(r"(?:https?://|//?)[A-Za-z0-9]").match


@lru_cache(maxsize=CACHE_SIZE // 4)
def _climb_and_rest(href: str) -> tuple[int, str] | None:
    """Return how many folders a plain relative href goes up, and where it goes from there."""
    plain = _PLAIN_RELATIVE(href)
    return (len(plain[1]) // 3, href[len(plain[1]) :]) if plain else None


class _Joiner:
    """Resolves the hrefs of one page as ``urljoin`` does."""

    def __init__(self, base: str, shared: dict[tuple[str, str], str | None]) -> None:
        self._base = base
        self._shared = shared
        self._origin, self._folders = base, []
        if plain := _PLAIN_FOLDER(base):
            self._origin, folder = plain[1], plain[1]
            self._folders = [folder := folder + name + "/" for name in plain[2].split("/")[:-1]]
            self._folders = [*self._folders[::-1], self._origin]

    def join(self, href: str) -> str | None:
        folders = self._folders
        if folders and (plain := _climb_and_rest(href)):
            return (folders[plain[0]] if plain[0] < len(folders) else self._origin) + plain[1]
        key = self._origin if _ROOTED(href) else self._base, href
        if key not in self._shared:
            if len(self._shared) >= CACHE_SIZE:
                self._shared.clear()
            try:
                self._shared[key] = urljoin(self._base, href)
            except ValueError:
                self._shared[key] = None
        return self._shared[key]


class LinkExtractor(LxmlLinkExtractor):
    """Takes the same arguments as Scrapy's, and gives the same links in the same order."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not obstacle():
            self._prepare()

    @classmethod
    def standing_in_for(cls, stock: LxmlLinkExtractor) -> Self:
        """The two share their attributes, so that a later change to one is a change to both."""
        extractor = cls.__new__(cls)
        extractor.__dict__ = stock.__dict__
        extractor._prepare()
        return extractor

    def _prepare(self) -> None:
        self._tags, attributes = (_only(*names) for names in scanned_names(self))
        self._attribute = attributes[0] if attributes and len(attributes) == 1 else None
        self._joined: dict[tuple[str, str], str | None] = {}
        self._checked: dict[tuple[str, str], dict[str, str | None]] = {}
        self._filters: list[object] = []

    def extract_links(self, response: TextResponse) -> list[Link]:
        return self._links(response, None)

    def _links(self, response: TextResponse, known: KnownLinks | None) -> list[Link]:
        if obstacle() or extractor_is_customised(self):
            links = super().extract_links(response)
            return [link for link in links if not (known and known.record_url(link.url))]
        return self._find_links(response, known)

    def _find_links(self, response: TextResponse, known: KnownLinks | None) -> list[Link]:
        if self.restrict_xpaths:
            parts = [part for xpath in self.restrict_xpaths for part in response.xpath(xpath)]
        else:
            parts = [response.selector]
        links = [link for part in parts for link in self._links_in(part.root, response, known)]
        if self.link_extractor.unique and (len(parts) > 1 or self.canonicalize):
            return unique(links, key=lambda link: link.url)
        return links

    def _links_in(
        self, root: Any, response: TextResponse, known: KnownLinks | None
    ) -> Iterator[Link]:
        scheme = urlsplit(response.url).scheme
        checked = self._cache(scheme, response.encoding)
        join = _Joiner(base_url(response), self._joined).join
        strip, once = self.link_extractor.strip, self.link_extractor.unique
        process, allow, deny = value_processor(self), self.allow_res, self.deny_res
        seen_hrefs: set[str] = set()
        seen_urls: set[str] = set()
        stems: dict[str, str | None] = {}
        known_heads: set[str] = set()

        def resolve(href: str) -> str | None:
            absolute = join(href)
            if absolute is not None and process:
                absolute = process(absolute)
            if absolute is None:
                return None
            if absolute in checked:
                return checked[absolute]
            result = self._check(absolute, response, scheme)
            if isinstance(absolute, str) and _ABSOLUTE(absolute):
                if len(checked) >= CACHE_SIZE:
                    checked.clear()
                checked[absolute] = result
            return result

        for element, href in self._hrefs(root):
            if href is None or href in seen_hrefs:
                continue
            if once and not process:
                seen_hrefs.add(href)
            if strip:
                href = href.strip(_HTML_SPACE)
            head, _, fragment = href.partition("#")
            # Links that differ only in a plain fragment share the work, through a stand-in.
            stem = None
            if fragment and not process and _PLAIN_FRAGMENT(fragment):
                if known and head in known_heads:
                    known.count += 1
                    continue
                if head not in stems:
                    url = resolve(head + "#x")
                    stems[head] = url[:-1] if url and url.endswith("#x") else None
                stem = stems[head]
            url = stem + fragment if stem else resolve(href)
            if url is None or url in seen_urls:
                continue
            if once:
                seen_urls.add(url)
            if (allow and not _matches(allow, url)) or (deny and _matches(deny, url)):
                continue
            if self.restrict_text and not _matches(self.restrict_text, _text(element)):
                continue
            if self.canonicalize:
                url = canonicalize_url(url)
            if not (known and known.record_url(url)):
                rel = element.get("rel")
                yield Link(url, _text(element), "", rel is not None and rel_has_nofollow(rel))
            elif stem:
                known_heads.add(head)

    def _hrefs(self, root: Any) -> Iterable[tuple[Any, str | None]]:
        if not self._tags or not self._attribute:
            return scan_hrefs(self, root)
        tags = [*self._tags, *[f"{{{XHTML_NAMESPACE}}}{tag}" for tag in self._tags]]
        elements = list(root.iter(*tags))
        hrefs = map(etree._Element.get, elements, repeat(self._attribute.encode()))
        return zip(elements, hrefs, strict=False)

    def _cache(self, scheme: str, encoding: str) -> dict[str, str | None]:
        # Spiders do add to these sets while they crawl.
        filters = [
            self.allow_domains,
            self.deny_domains,
            self.deny_extensions,
            allowed_schemes(self),
        ]
        if filters != self._filters or len(self._checked) > 8:
            self._filters = [None if each is None else set(each) for each in filters]
            self._checked.clear()
        return self._checked.setdefault((scheme, encoding), {})

    def _check(self, url: str, response: TextResponse, scheme: str) -> str | None:
        """Return a link's final URL, if the filters that ignore fragments pass it."""
        # Fragments are escaped in the page's encoding, and UTF-16 changes even an x.
        if not (_is_final(url) and "x".encode(response.encoding) == b"x"):
            try:
                url = safe_url_string(url, encoding=response.encoding)
            except ValueError:
                return None
            url = urljoin(response.url, url)
        return url if passes_address_filters(self, url, scheme) else None


class NewLinkExtractor(LinkExtractor):
    """Leaves out the links to pages that the crawl already has, and still records them.

    Use it where each link becomes a plain GET request, as in a CrawlSpider rule.
    """

    def extract_links(self, response: TextResponse) -> list[Link]:
        known = known_links(response)
        if known is None or not known.takes_urls:
            return self._links(response, None)
        links = self._links(response, known)
        known.report()
        return links


def speed_up_rules(spider: Spider) -> bool:
    """Put our extractor behind each CrawlSpider rule that has Scrapy's. Return whether any has."""
    rules = [r for r in crawl_rules(spider) if type(r.link_extractor) is LxmlLinkExtractor]
    if not rules or obstacle():
        return False
    for rule in rules:
        rule.link_extractor = LinkExtractor.standing_in_for(rule.link_extractor)
    return True


@cache
def obstacle() -> str | None:
    """Compare our links with Scrapy's on a sample. Return why ours cannot be used, and log it."""
    page = HtmlResponse("http://example.com/a/b", body=_SAMPLE, encoding="utf-8")
    try:
        cause = ", ".join(sorted(unknown_arguments())) or None
        cause = cause and f"it has the unknown arguments {cause}"
        for stock in LxmlLinkExtractor(), LxmlLinkExtractor(deny="d", canonicalize=True):
            ours = LinkExtractor.standing_in_for(stock)
            if ours._find_links(page, None) != stock.extract_links(page):
                cause = "it finds other links"
    except Exception as error:
        cause = f"it has changed: {error!r}"
    if cause:
        logger.info("The faster link extractor is off. Scrapy's is used, since %s.", cause)
    return cause


@lru_cache(maxsize=1024)
def _is_safe_origin(origin: str) -> bool:
    try:
        return safe_url_string(origin) == origin
    except ValueError:
        return False


def _is_final(url: object) -> bool:
    """Whether escaping and joining would leave *url* as it is."""
    plain = _PLAIN_URL(url) if type(url) is str else None
    return plain is not None and _is_safe_origin(plain[1])


def _text(element: Any) -> str:
    if len(element):
        return etree.tostring(element, method="text", encoding=str, with_tail=False)
    return element.text or ""


def _matches(patterns: list[re.Pattern[str]], text: str) -> bool:
    if len(patterns) == 1:
        return patterns[0].search(text) is not None
    return any(pattern.search(text) for pattern in patterns)


def _only(allowed: set[str], denied: set[str]) -> list[str] | None:
    """Return the names to look for, if they are few and plain enough for lxml to find."""
    names = allowed - denied
    plain = all(isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w\-]*", name) for name in names)
    return sorted(names) if plain and "*" not in allowed else None
