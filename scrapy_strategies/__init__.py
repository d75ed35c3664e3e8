"""Crawl orders for Scrapy. Set ``SCHEDULER`` to one of the schedulers named here."""

import logging

from scrapy_strategies import signals

# Scrapy imports this package for every command it runs, and most have no need of NumPy.
lazy from scrapy_strategies.errors import StrategyError
lazy from scrapy_strategies.extractor import LinkExtractor, NewLinkExtractor
lazy from scrapy_strategies.graph.records import Link, Outcome, Visit
lazy from scrapy_strategies.middleware import LinkGraphMiddleware
lazy from scrapy_strategies.scheduler import (
    BreadthFirstScheduler,
    DepthFirstScheduler,
    ImportanceScheduler,
    ItemsFirstScheduler,
    LargeSiteFirstScheduler,
    OpicScheduler,
    PartialPageRankScheduler,
    StrategyScheduler,
)
lazy from scrapy_strategies.strategies.base import Strategy

__all__ = [
    "BreadthFirstScheduler",
    "DepthFirstScheduler",
    "ImportanceScheduler",
    "ItemsFirstScheduler",
    "LargeSiteFirstScheduler",
    "Link",
    "LinkExtractor",
    "LinkGraphMiddleware",
    "NewLinkExtractor",
    "OpicScheduler",
    "Outcome",
    "PartialPageRankScheduler",
    "Strategy",
    "StrategyError",
    "StrategyScheduler",
    "Visit",
    "signals",
]


def __getattr__(name: str) -> object:
    if name.endswith("Scheduler"):  # Scrapy replaces the error with one that offers no help
        names = [each for each in __all__ if each.endswith("Scheduler")]
        names.remove("StrategyScheduler")
        logging.getLogger(__name__).error(
            "There is no %s. Choose one of: %s.", name, ", ".join(names)
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
