"""The private parts of the chain of spider middlewares, and of the one that limits depth."""

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware

from scrapy_strategies.compat.check import known_method


def output_chain(crawler: Crawler) -> list[object | None]:
    """Return the spider middlewares, nearest the spider first; None for those without output."""
    manager = crawler.engine.scraper.spidermw
    methods = zip(
        reversed(manager.middlewares),
        manager.methods["process_spider_output"],
        manager.methods["process_spider_exception"],
        strict=True,
    )
    return [each if output or exception else None for each, output, exception in methods]


def insert_spider_middleware(crawler: Crawler, index: int, middleware: Any) -> None:
    """Add a middleware at *index* of ``output_chain``."""
    manager = crawler.engine.scraper.spidermw
    known_method(manager, "_add_middleware")(middleware)
    for name in "process_spider_output", "process_spider_exception":
        manager.methods[name].insert(index, manager.methods[name].popleft())
    middlewares = list(manager.middlewares)
    middlewares.insert(len(middlewares) - index, middleware)
    manager.middlewares = tuple(middlewares)


def let_deep_requests_through(crawler: Crawler, is_wanted: Callable[[], bool]) -> int | None:
    """Have requests beyond DEPTH_LIMIT reach the scheduler while *is_wanted*, to stop them there.

    Return the limit; or None if there is none, or if a middleware of the user's sees to it.
    """
    middleware: Any = crawler.get_spider_middleware(DepthMiddleware)
    if type(middleware) is not DepthMiddleware or middleware.maxdepth <= 0:
        return None
    process = known_method(middleware, "get_processed_request")

    def process_and_keep(request: Request, response: Response | None) -> Request | None:
        return process(request, response) or (request if is_wanted() else None)

    middleware.get_processed_request = process_and_keep  # type: ignore[method-assign]
    return middleware.maxdepth
