"""Reading the ``STRATEGY_*`` settings, which may arrive as strings."""

import difflib
import logging
import math
import os
import re
from collections.abc import Callable
from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from scrapy_strategies.errors import StrategyError
from scrapy_strategies.options import Options

logger = logging.getLogger(__name__)

REDIS_URL = "STRATEGY_REDIS_URL"
#: What a setting accepts, in words, and a function that raises ValueError for anything else.
Reader = tuple[str, Callable[[str], Any]]


def _choice(**values: object) -> Callable[[str], object]:
    def read(text: str) -> object:
        if text.lower() not in values:
            raise ValueError
        return values[text.lower()]

    return read


def _number(kind: type[int | float], low: float, high: float = math.inf) -> Callable[[str], float]:
    def read(text: str) -> float:
        number = kind(text)
        if not (low <= number <= high and math.isfinite(number)):
            raise ValueError
        return number

    return read


def _matching(pattern: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError
        return text

    return read


def _names(text: str) -> tuple[str, ...]:
    """Read names with commas between them, or a list of them as Python or JSON writes it."""
    names = (name.strip().strip("'\"") for name in text.strip("[](){}").split(","))
    return tuple(filter(None, names))


_BOOLEAN: Reader = "True or False", _choice(true=True, false=False, **{"1": True, "0": False})
_COUNT: Reader = "a whole number, 1 or more", _number(int, 1)
_LABEL: Reader = "a label of up to 100 characters", _matching(r"[^\x00-\x1f]{1,100}")
_TABLE: Reader = (
    "a path that ends in .tsv, .csv, .tsv.gz or .csv.gz",
    _matching(r"(?i).+\.[tc]sv(\.gz)?"),
)
READERS: dict[str, Reader] = {
    "STRATEGY_BFS_STRICT": _BOOLEAN,
    "STRATEGY_PAGERANK_EVERY": _COUNT,
    "STRATEGY_OPIC_NEW_PAGE_CASH": ("a number, 0 or more", _number(float, 0)),
    "STRATEGY_SITE": ('"host" or "domain"', _choice(host="host", domain="domain")),
    "STRATEGY_SITE_BUDGET": _COUNT,
    "STRATEGY_BUDGET": _COUNT,
    "STRATEGY_ROUND": _LABEL,
    "STRATEGY_ACCEPT_ROUND": _LABEL,
    "STRATEGY_REVISIT": ("a share from 0 to 1, such as 0.1", _number(float, 0, 1)),
    "STRATEGY_ITEM_KEY": ("a field name, or a list of them", _names),
    "STRATEGY_CHANGES": ("the path of a JSON Lines file", _matching(r"(?i).+(?<!\.gz)(?<!\.csv)")),
    "STRATEGY_IGNORE_FIELDS": ("a list of field names", _names),
    "STRATEGY_HOST_PATIENCE": ("a number of seconds, 0 or more", _number(float, 0)),
    "STRATEGY_TRAP_GUARD": _BOOLEAN,
    "STRATEGY_STOP_AT_COVERAGE": ("a number above 0, up to 1", _number(float, 1e-9, 1)),
    "STRATEGY_PRIOR": ("the path of a page table", str),
    "STRATEGY_GRAPH_EXPORT": _TABLE,
    "STRATEGY_PAGE_EXPORT": _TABLE,
    REDIS_URL: ("a redis://, rediss:// or unix:// URL", _matching(r"(rediss?|unix)://.+")),
    "STRATEGY_JOB": ("up to 100 letters, digits and . _ : -", _matching(r"[\w.:\-]{1,100}")),
    "STRATEGY_SHARD_BY": ('"site" or "url"', _choice(site="site", url="url")),
    "STRATEGY_SHARDS": ("a whole number from 1 to 1024", _number(int, 1, 1024)),
    "STRATEGY_LEASE_SECONDS": ("a number of seconds from 1 to 3600", _number(float, 1, 3600)),
}


def is_set(settings: BaseSettings, name: str) -> bool:
    """Whether *name* has a value other than its default."""
    return (settings.getpriority(name) or 0) > SETTINGS_PRIORITIES["default"]


def read_options(settings: BaseSettings) -> Options:
    values = {}
    for name, (accepts, read) in READERS.items():
        value = settings.get(name, os.environ.get(name) if name == REDIS_URL else None)
        if value is None or value == "":
            continue
        try:
            values[name.removeprefix("STRATEGY_").lower()] = read(str(value).strip())
        except ValueError:
            got = "" if name == REDIS_URL or "://" in str(value) else f", not {value!r}"
            raise StrategyError(f"{name} must be {accepts}{got}.") from None
    for name in map(str, settings):
        if name.startswith("STRATEGY_") and name not in READERS:
            nearest = difflib.get_close_matches(name, READERS, n=1, cutoff=0)[0]
            logger.warning("Unknown setting %s. Did you mean %s?", name, nearest)
    return Options(**values)


def read_table_path(name: str, value: str) -> str:
    """Check the path of an export that is given on the command line."""
    accepts, read = _TABLE
    try:
        return str(read(value))
    except ValueError:
        raise StrategyError(f"{name} must be {accepts}, not {value!r}.") from None


def warn_of_leftovers(settings: BaseSettings) -> None:
    """Warn of Scrapy settings that no longer do what they were set for."""
    for name in map(str, settings):
        if re.fullmatch(r"SCHEDULER_\w+_QUEUE", name) and is_set(settings, name):
            logger.warning("%s has no effect: SCHEDULER decides the order.", name)
    if settings.getint("DEPTH_PRIORITY"):
        logger.warning(
            "DEPTH_PRIORITY overrides the strategy, which now only orders pages of equal depth. "
            "Remove it to let the strategy decide."
        )
