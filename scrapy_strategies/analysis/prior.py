"""Reading a page table, for ``STRATEGY_PRIOR`` and for item counts."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from scrapy_strategies.analysis.rows import RowReader, find_column
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.urls import comparable_url

logger = logging.getLogger(__name__)


def read_page_column(path: Path, name: str) -> Iterator[tuple[str, float]]:
    """Yield each page that has a number in the column *name*."""
    rows = iter(RowReader(path))
    for _, header in islice(rows, 20):
        url, column = find_column(header, ["url", "address", "page"]), find_column(header, [name])
        if url is not None and column is not None:
            break
    else:
        raise StrategyError(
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
        if url >= len(cells) or not cells[url]:
            raise StrategyError(f"{path}, line {line}: the url is missing.")
        yield comparable_url(cells[url]), number


def load_prior(strategy: type[Strategy], options: Options) -> dict[str, float]:
    """Return the earlier PageRank of each page, on a scale where the mean is 1."""
    if not options.prior:
        return {}
    if not strategy.uses_prior:
        logger.warning("STRATEGY_PRIOR has no effect on the order %s.", strategy.__name__)
        return {}
    ranks: dict[str, float] = {}
    try:
        for url, rank in read_page_column(Path(options.prior), "pagerank"):
            ranks[url] = max(rank, ranks.get(url, 0))
        if not (total := sum(ranks.values())):
            raise StrategyError(f"{options.prior} has no page with a rank.")
    except StrategyError as error:
        raise StrategyError(f"STRATEGY_PRIOR: {error}") from None
    return {url: rank * len(ranks) / total for url, rank in ranks.items()}
