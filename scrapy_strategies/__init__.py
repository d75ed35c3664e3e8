"""Crawl orders for Scrapy. Set ``SCHEDULER`` to one of the schedulers named here."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

from scrapy_strategies import signals

if TYPE_CHECKING:
    from scrapy_strategies.errors import StrategyError
    from scrapy_strategies.extractor import LinkExtractor, NewLinkExtractor
    from scrapy_strategies.graph.records import Link, Outcome, Visit
    from scrapy_strategies.middleware import LinkGraphMiddleware
    from scrapy_strategies.scheduler import (
        BreadthFirstScheduler,
        DepthFirstScheduler,
        ImportanceScheduler,
        ItemsFirstScheduler,
        LargeSiteFirstScheduler,
        OpicScheduler,
        PartialPageRankScheduler,
        StrategyScheduler,
    )
    from scrapy_strategies.strategies.base import Strategy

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

_HOMES = {
    "LinkExtractor": "extractor",
    "LinkGraphMiddleware": "middleware",
    "NewLinkExtractor": "extractor",
    "Strategy": "strategies.base",
    "StrategyError": "errors",
    "Link": "graph.records",
    "Outcome": "graph.records",
    "Visit": "graph.records",
}


def __getattr__(name: str) -> object:
    # Scrapy imports this package for every command it runs, and most have no need of NumPy.
    if name not in __all__:
        if name.endswith("Scheduler"):  # Scrapy replaces the error with one that offers no help
            names = ", ".join(
                each
                for each in __all__
                if each.endswith("Scheduler") and each != "StrategyScheduler"
            )
            logging.getLogger(__name__).error("There is no %s. Choose one of: %s.", name, names)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'scheduler')}"), name)
