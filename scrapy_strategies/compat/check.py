"""Noticing a Scrapy whose private parts are not the ones that this release knows."""

import inspect
from collections.abc import Callable
from typing import Any

import scrapy

from scrapy_strategies.errors import StrategyError


def incompatible(what: str) -> StrategyError:
    return StrategyError(
        f"scrapy-strategies does not work with this Scrapy {scrapy.__version__}: {what}. Upgrade "
        "scrapy-strategies, or install the Scrapy release that it asks for."
    )


def known_method(owner: object, name: str, *, is_async: bool = False) -> Callable[..., Any]:
    """Return a method that is about to be replaced, if it is still of the expected kind."""
    method: Callable[..., Any] | None = getattr(owner, name, None)
    if method is None or inspect.iscoroutinefunction(method) != is_async:
        raise incompatible(f"{type(owner).__name__}.{name} is missing or has changed")
    return method
