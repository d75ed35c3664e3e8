"""The jars of Scrapy's cookie middleware."""

from collections import UserDict, defaultdict
from collections.abc import Callable
from http.cookiejar import CookieJar as StandardJar
from typing import Any

from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http.cookies import CookieJar

from scrapy_strategies.compat.check import incompatible

Watch = Callable[[str, StandardJar], None]
Forget = Callable[[str | None], None]


class _WatchedJars(UserDict[Any, CookieJar]):
    def __init__(self, new_jar: Callable[[], CookieJar], watch: Watch, forget: Forget) -> None:
        super().__init__()
        self._new_jar, self._watch, self._forget = new_jar, watch, forget

    def __missing__(self, key: Any) -> CookieJar:
        self[key] = self._new_jar()
        return self[key]

    def __setitem__(self, key: Any, jar: CookieJar) -> None:
        if key in self.data:
            del self[key]
        self.data[key] = jar
        self._watch(repr(key), jar.jar)

    def __delitem__(self, key: Any) -> None:
        del self.data[key]
        self._forget(repr(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return self.data.get(key, default)

    def clear(self) -> None:
        self.data.clear()
        self._forget(None)


def watch_jars(crawler: Crawler, watch: Watch, forget: Forget) -> None:
    """Tell of each jar that comes or goes, by the ``repr`` of its ``meta["cookiejar"]``."""
    has_middlewares = hasattr(crawler.engine.downloader, "middleware")
    middleware: Any = (
        crawler.get_downloader_middleware(CookiesMiddleware) if has_middlewares else None
    )
    if middleware is None:
        return
    earlier = getattr(middleware, "jars", None)
    if not isinstance(earlier, defaultdict) or earlier.default_factory is None:
        if type(middleware) is CookiesMiddleware:
            raise incompatible("CookiesMiddleware.jars is missing or has changed")
        return  # a subclass that keeps cookies in its own way
    middleware.jars = _WatchedJars(earlier.default_factory, watch, forget)
    middleware.jars.update(earlier)
