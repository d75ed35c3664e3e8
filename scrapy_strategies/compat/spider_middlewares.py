"""The private parts of the chain of spider middlewares."""

from typing import Any

from scrapy.crawler import Crawler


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
    manager.methods["process_spider_output"].insert(index, middleware.process_spider_output)
    manager.methods["process_spider_exception"].insert(index, None)
    middlewares = list(manager.middlewares)
    middlewares.insert(len(middlewares) - index, middleware)
    manager.middlewares = tuple(middlewares)
