"""The jars of Scrapy's cookie middleware."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from http.cookiejar import CookieJar as StandardJar
from typing import Any

from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http.cookies import CookieJar

from scrapy_strategies.compat.check import incompatible


class _WatchedJars(dict[Any, CookieJar]):
    def __init__(
        self, new_jar: Callable[[], CookieJar], watch: Callable[[Any, StandardJar], None]
    ) -> None:
        self._new_jar, self._watch = new_jar, watch

    def __missing__(self, key: Any) -> CookieJar:
        self[key] = self._new_jar()
        return self[key]

    def __setitem__(self, key: Any, jar: CookieJar) -> None:
        super().__setitem__(key, jar)
        self._watch(key, jar.jar)


def watch_jars(
    crawler: Crawler, watch: Callable[[Any, StandardJar], None]
) -> Callable[[Any], StandardJar] | None:
    """Show *watch* each jar with its ``meta["cookiejar"]``, and return a way to get a jar by that.

    Return None if cookies are off.
    """
    middleware: Any = crawler.get_downloader_middleware(CookiesMiddleware)
    if middleware is None:
        return None
    earlier = getattr(middleware, "jars", None)
    if not isinstance(earlier, defaultdict) or earlier.default_factory is None:
        if type(middleware) is CookiesMiddleware:
            raise incompatible("CookiesMiddleware.jars is missing or has changed")
        return None  # a subclass that keeps cookies in its own way
    jars = middleware.jars = _WatchedJars(earlier.default_factory, watch)
    for key, jar in earlier.items():
        jars[key] = jar
    return lambda key: jars[key].jar
