"""Every order on one graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from scrapy_strategies.analysis.baselines import Stack, oracle
from scrapy_strategies.analysis.measures import BUDGETS, Outcome, Yardstick, at_budgets, recommend
from scrapy_strategies.analysis.web import Web
from scrapy_strategies.strategies.base import Strategy

# In a graph file, pages that were never fetched look like pages without links.
_MANY_DEAD_ENDS = 0.5


@dataclass
class Comparison:
    summary: str
    notes: list[str]
    outcomes: list[Outcome]

    def table(self) -> list[list[str]]:
        shares = [f"{budget:.0%}" for budget in BUDGETS]
        rows = [["Order", *(f"PageRank at {each}" for each in shares), "Top 1% at"]]
        if self.outcomes[0].item_curve is not None:
            rows[0] += [f"Items at {each}" for each in shares]
        for outcome in self.outcomes:
            row = [outcome.name, *(f"{share:.1%}" for share in at_budgets(outcome.rank_curve))]
            row.append(f"{outcome.top_position:,.0f}")
            if outcome.item_curve is not None:
                row += [f"{share:.1%}" for share in at_budgets(outcome.item_curve)]
            rows.append(row)
        return rows

    def advice(self) -> list[tuple[str, str]]:
        """Return reasons, each with its line of settings."""
        best, for_items = recommend(self.outcomes)
        reasons = [("Recommended, for the most PageRank early", best)]
        if for_items:
            reasons.append(("If items matter more than PageRank", for_items))
        return [(reason, f'SCHEDULER = "{outcome.scheduler}"') for reason, outcome in reasons]


def compare(
    web: Web,
    schedulers: dict[str, type[Strategy]],
    replay: Callable[[type[Strategy]], Iterable[int]],
) -> Comparison:
    """*schedulers* maps the path of each scheduler class to its strategy."""
    yardstick = Yardstick(web)
    entrants: list[tuple[str, str | None, type[Strategy]]] = [
        (path.rpartition(".")[2].removesuffix("Scheduler"), path, strategy)
        for path, strategy in schedulers.items()
    ]
    entrants.append(("Scrapy's default", None, Stack))
    entrants.append(("Oracle", None, oracle(dict(zip(web.urls, yardstick.ranks, strict=True)))))
    outcomes = []
    total = yardstick.pages * len(entrants)
    with tqdm(total=total, unit=" pages", leave=False, disable=None) as progress:
        for name, path, strategy in entrants:
            progress.set_description(name)
            order = []
            for page in replay(strategy):
                order.append(page)
                progress.update()
            outcomes.append(yardstick.measure(name, path, order))
    summary = f"{yardstick.pages:,} pages and {len(web.targets):,} links"
    return Comparison(summary, _notes(web, yardstick.pages), outcomes)


def _notes(web: Web, reachable: int) -> list[str]:
    notes = []
    bias = "A partial crawl favours the order that made it."
    if web.fetches is not None:
        if missing := len(web) - len(web.fetches):
            notes.append(
                f"This is a partial crawl: {missing:,} known pages were not fetched. {bias}"
            )
    elif (dead_ends := float(np.mean(np.diff(web.offsets) == 0))) > _MANY_DEAD_ENDS:
        notes.append(
            f"{dead_ends:.0%} of the pages have no links, so this may be a partial crawl. {bias}"
        )
    if reachable < len(web):
        notes.append(
            f"{len(web) - reachable:,} pages cannot be reached from the start, and are left out. "
            "--start names other start pages."
        )
    return notes
