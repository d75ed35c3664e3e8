"""What the crawl says about a page before fetching it. It travels with the page's request."""

from typing import NamedTuple
from zlib import crc32

from scrapy import Request
from scrapy.http import HtmlResponse, Response

from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.item_values import safe_field_texts
from scrapy_strategies.lifecycle.links import anchors_to
from scrapy_strategies.rounds.cards import HtmlCards, JsonCards

# Bits of Clues.bits. 2 and 4 are GAVE in history.py: what the page is expected to give.
NEEDS_DOWNLOAD = 1  # its response could not be rebuilt as it was
IS_RETRY = 8
IS_START = 16
IS_LINKED = 32  # an HTML link or a sitemap names it
IS_HINTED = 64  # it is downloaded because a hint has moved
IS_SAMPLED = 128  # it was drawn at random, to tell whether the round is failing

# These tell how a page was reached or is fetched, and not what it gives.
_SCRAPYS_META = {
    *("depth", "download_latency", "download_slot", "download_timeout", "is_start_request"),
    *("redirect_reasons", "redirect_times", "redirect_ttl", "redirect_urls", "retry_times"),
    *("link_weight", "proxy", "referrer_policy", "rule", "cookiejar", "delayed"),
    *("_download_slot_stamp", "_delay_deadline", "_auth_proxy", "_scheme_proxy"),
}
_NOT_REBUILT = "dont_cache", "body_file", "playwright", "splash"


class Clues(NamedTuple):
    """The first three are the hints, as hashes. A page that lacks one has 0."""

    lastmod: int = 0
    values: int = 0
    card: int = 0
    callback: int = 0
    bits: int = 0


def hint(text: object) -> int:
    if not text:
        return 0
    return crc32(text if isinstance(text, bytes) else str(text).encode(errors="replace")) or 1


def needs_download(request: Request) -> bool:
    return any(map(request.meta.get, _NOT_REBUILT))


def values_hint(request: Request, ignored: tuple[str, ...]) -> int:
    meta = {key: value for key, value in request.meta.items() if key not in _SCRAPYS_META}
    if not (meta or request.cb_kwargs):
        return 1
    return hint(safe_field_texts({"": [request.cb_kwargs, meta]}, ignored)[""])


class LinkReader:
    """Finds the hints that one page gives of the pages that it links to."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._html: HtmlCards | None = None
        self._json: JsonCards | None = None

    def read(self, url: str) -> tuple[int, int, int]:
        """Return the lastmod, the card and the bits."""
        fetch, response = self._fetch, self._fetch.result
        if url in fetch.sitemap_entries:
            return hint(fetch.sitemap_entries[url][1]), 0, IS_LINKED
        if isinstance(response, HtmlResponse):
            for anchor in anchors_to(url, fetch):
                self._html = self._html or HtmlCards(anchor.getroottree().getroot())
                return 0, hint(self._html.text(anchor)), IS_LINKED
        if not isinstance(response, Response):
            return 0, 0, 0
        self._json = self._json or JsonCards(response)
        return 0, hint(self._json.text(url)), 0
