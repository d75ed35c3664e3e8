"""The step of Scrapy's depth middleware that drops a request."""

from __future__ import annotations

from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.spidermiddlewares.depth import DepthMiddleware

from scrapy_strategies.compat.check import known_method


def let_deep_requests_through(crawler: Crawler) -> int | None:
    """Have filtered requests beyond DEPTH_LIMIT reach the scheduler, which must then stop them.

    Return the limit; or None if there is none, or if a middleware of the user's sees to it.
    """
    middleware: Any = crawler.get_spider_middleware(DepthMiddleware)
    if type(middleware) is not DepthMiddleware or middleware.maxdepth <= 0:
        return None
    process = known_method(middleware, "get_processed_request")

    def process_and_keep(request: Request, response: Response | None) -> Request | None:
        return process(request, response) or (None if request.dont_filter else request)

    middleware.get_processed_request = process_and_keep  # type: ignore[method-assign]
    return middleware.maxdepth
