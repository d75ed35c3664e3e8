"""How much of a graph its start pages reach."""

import shlex
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.analysis.web import Web

_CANDIDATES = 10


def poor_start_warning(web: Web, reachable: NDArray[np.bool_]) -> str | None:
    """Return a warning if the start pages reach less than half of the graph."""
    reached = int(reachable.sum())
    if 2 * reached >= len(web):
        return None
    warning = f"The start reaches only {reached:,} of {len(web):,} pages."
    page, its_reach = _better_start(web, reachable)
    if its_reach <= reached:
        return f"{warning} Repeat --start to name several start pages."
    option = "--start=" if web.urls[page].startswith("-") else "--start "
    return f"{warning} {option}{shlex.quote(web.urls[page])} reaches {its_reach:,}."


def _better_start(web: Web, reachable: NDArray[np.bool_]) -> tuple[int, int]:
    """Try a few pages, and return the one that reaches the most, with how many that is."""
    # With the links turned round, PageRank gathers at the pages from which much can be reached.
    by_target = np.argsort(web.targets, kind="stable")
    merit = Web(web.urls, web.targets[by_target], web.sources[by_target], []).pagerank()
    covered, best, most = reachable.copy(), 0, 0
    for _ in range(_CANDIDATES):
        if covered.all():
            break
        # A covered page reaches no more than the page that covered it.
        page = int(np.where(covered, -1, merit).argmax())
        reached = replace(web, starts=[page]).depths() >= 0
        covered |= reached
        if reached.sum() > most:
            best, most = page, int(reached.sum())
    return best, most
