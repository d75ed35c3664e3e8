"""Quick answers about URLs, equal to those of Scrapy's slower general functions."""

import re
from functools import cache, lru_cache
from urllib.parse import urlsplit

from w3lib.url import canonicalize_url
lazy from tldextract import TLDExtract

# This is neither an address nor Punycode, so canonicalize_url has nothing to change or check.
_PLAIN_HOST = r"(?:[a-z0-9]++[.\-])*+[a-z][a-z0-9]*+"
# An origin, then a path that canonicalize_url leaves as it is, then any fragment.
_PLAIN_URL = re.compile(
    rf"(https?://(?:({_PLAIN_HOST})|[A-Za-z0-9.\-]+(?::[0-9]+)?))"
    r"(/[\w./~!$&()*+,=:@\-]*+)(?:#[!-~]*)?",
    re.ASCII,
)
_AUTHORITY = re.compile(r"[^/]*//(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]*)")
_CREDENTIALS = re.compile(r"^([A-Za-z][\w+.\-]*://)[^/?#]*@")
_CREDENTIALS_IN_TEXT = re.compile(r"(?<=://)[^/?#\s]*@")


@lru_cache(maxsize=32768)
def _origin(origin: str) -> tuple[str, str]:
    return canonicalize_url(origin + "/")[:-1], host_of(origin)


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def host_of_name(name: str) -> str:
    """Return the host of a page in a graph file, where a name may be anything."""
    match = _AUTHORITY.match(name)
    return match[1].strip("[]").lower() if match else ""


def canonical_and_host(url: str) -> tuple[str, str]:
    if (match := _PLAIN_URL.fullmatch(url)) and "/." not in (path := match[3]):
        origin, host = match.group(1, 2) if match[2] else _origin(match[1])
        return origin + path, host
    return canonicalize_url(url), host_of(url)


@cache
def _suffix_list() -> TLDExtract:
    return TLDExtract(suffix_list_urls=(), cache_dir=None)


@lru_cache(maxsize=32768)
def domain_of(host: str) -> str:
    return _suffix_list()(host).top_domain_under_public_suffix or host


def site_of(host: str, kind: str) -> str:
    """Return the site that *host* belongs to when ``STRATEGY_SITE`` is *kind*."""
    return host if kind == "host" else domain_of(host)


def without_credentials(url: str) -> str:
    return _CREDENTIALS.sub(r"\1", url) if "@" in url else url


def public_text(text: str) -> str:
    """Return a link's text as exports show it. It may spell out a URL."""
    return _CREDENTIALS_IN_TEXT.sub("", text)


def public_url(url: str) -> str:
    """Return a page's URL as exports show it."""
    return without_credentials(url).partition("#")[0]


def comparable_url(url: str) -> str:
    """Return the form in which a page is looked up in another crawl's table."""
    if "://" not in url:
        return url
    try:
        return canonical_and_host(public_url(url))[0]
    except ValueError:
        return url
