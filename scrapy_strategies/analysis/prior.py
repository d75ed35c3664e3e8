"""Reading a page table, for ``STRATEGY_PRIOR`` and for item counts."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from scrapy_strategies.analysis.rows import RowReader, find_column
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.strategies.items_first import ItemsFirst
from scrapy_strategies.strategies.prior import Prior
from scrapy_strategies.urls import comparable_url

logger = logging.getLogger(__name__)


class MissingColumn(StrategyError):
    """A page table has no header that names the column asked for."""


def _cells(path: Path, name: str) -> Iterator[tuple[int, str, str]]:
    """Yield the line, the page and the cell, for each page that has one in the column *name*."""
    rows = iter(RowReader(path))
    for _, header in islice(rows, 20):
        url, column = find_column(header, ["url", "address", "page"]), find_column(header, [name])
        if url is not None and column is not None:
            break
    else:
        raise MissingColumn(
            f'{path} needs a header with the columns "url" and "{name}", as a table from '
            "STRATEGY_PAGE_EXPORT has."
        )
    for line, cells in rows:
        text = cells[column] if column < len(cells) else ""
        if not text or cells == header or cells[0].lower() in ("total", "sum"):
            continue
        if any(cells[len(header) :]):
            raise StrategyError(
                f"{path}, line {line}: more cells than the header has. Put quotes round a URL or "
                "a number that holds the separator."
            )
        if url >= len(cells) or not cells[url]:
            raise StrategyError(f"{path}, line {line}: the url is missing.")
        yield line, comparable_url(cells[url]), text


def read_link_texts(path: Path) -> dict[str, str]:
    """Return the text of the first link to each page. A table need not have them."""
    try:
        return {url: text for _, url, text in _cells(path, "linktext")}
    except MissingColumn:
        return {}


def read_page_column(path: Path, name: str) -> Iterator[tuple[str, float]]:
    """Yield each page that has a number in the column *name*."""
    for line, url, text in _cells(path, name):
        # In a column with empty cells, pandas writes 12 as 12.0.
        if name == "items" and not text.removesuffix(".0").isdecimal():
            raise StrategyError(f"{path}, line {line}: items {text!r} is not a plain whole number.")
        try:
            # Ranks have no thousands to separate, so a comma can only be a decimal one.
            number = float(text.replace(",", "."))
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise StrategyError(f"{path}, line {line}: {name} {text!r} is not a number, 0 or more.")
        yield url, number


def load_prior(strategy: type[Strategy], options: Options) -> Prior:
    if not options.prior:
        return Prior({})
    if not strategy.uses_prior:
        logger.warning("STRATEGY_PRIOR has no effect on the order %s.", strategy.__name__)
        return Prior({})
    try:
        return _read_prior(Path(options.prior), issubclass(strategy, ItemsFirst))
    except StrategyError as error:
        raise StrategyError(f"STRATEGY_PRIOR: {error}") from None


def _read_prior(path: Path, with_items: bool) -> Prior:
    """With items, either of the two columns is enough."""
    items: dict[str, int] = {}
    if with_items:
        with suppress(MissingColumn):
            items = {url: int(count) for url, count in _largest(path, "items").items()}
    try:
        ranks = _largest(path, "pagerank")
    except MissingColumn:
        if not items:
            raise
        ranks = dict.fromkeys(items, 1.0)
    total = sum(ranks.values())
    if not total:
        raise StrategyError(f"{path} has no page with a rank.")
    return Prior({url: rank * len(ranks) / total for url, rank in ranks.items()}, items)


def _largest(path: Path, column: str) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for url, number in read_page_column(path, column):
        numbers[url] = max(number, numbers.get(url, 0))
    return numbers
