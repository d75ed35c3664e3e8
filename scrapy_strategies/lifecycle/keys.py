"""Which page a request is for."""

from functools import lru_cache
from hashlib import blake2b

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.request import RequestFingerprinter

from scrapy_strategies.compat.dupefilters import FINGERPRINTS_HANDLER, FINGERPRINTS_VERBATIM_URL
from scrapy_strategies.graph.index import KEY_BYTES
from scrapy_strategies.urls import canonical_and_host, host_of

_new_hash = blake2b(digest_size=KEY_BYTES).copy


def _digest(data: bytes) -> bytes:
    state = _new_hash()
    state.update(data)
    return state.digest()


@lru_cache(maxsize=4096)
def url_key(url: str) -> tuple[bytes, str]:
    """Return the key and the host of a plain GET of *url*."""
    canonical, host = canonical_and_host(url)
    return _digest(canonical.encode()), host


def default_key(request: Request) -> tuple[bytes, str]:
    """Two requests get the same key exactly if Scrapy's own fingerprints of them are equal."""
    meta, url = request.meta, request.url
    verbatim = FINGERPRINTS_VERBATIM_URL and meta.get("verbatim_url")
    handler = meta.get("download_handler") if FINGERPRINTS_HANDLER else None
    if request.method == "GET" and not (request.body or verbatim or handler is not None):
        return url_key(url)
    text, host = (url, host_of(url)) if verbatim else canonical_and_host(url)
    if handler == url.partition(":")[0].lower():
        handler = None
    if request.method != "GET" or request.body or handler is not None:
        text = f"\0{text!r} {request.method!r} {handler!r}\0"
    return _digest(text.encode(errors="surrogatepass") + request.body), host


class Keys:
    """Gives a request the key of its page: 128 bits of its fingerprint."""

    def __init__(self, crawler: Crawler) -> None:
        self._fingerprinter = crawler.request_fingerprinter
        self.custom = type(self._fingerprinter) is not RequestFingerprinter
        self.key_and_host = self._custom_key if self.custom else default_key

    def _custom_key(self, request: Request) -> tuple[bytes, str]:
        return _digest(self._fingerprinter.fingerprint(request)), host_of(request.url)
