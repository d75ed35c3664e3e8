"""The step of Scrapy's depth middleware that drops a request."""

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware

from scrapy_strategies.compat.check import known_method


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
