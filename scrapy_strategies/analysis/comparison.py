"""Every order on one graph."""

from __future__ import annotations

from array import array
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
from tqdm import tqdm

from scrapy_strategies.analysis.measures import (
    BUDGETS,
    GroundTruth,
    Measurement,
    at_budgets,
    recommend,
)
from scrapy_strategies.analysis.parallel import Crawl, run_crawls, usable_processes
from scrapy_strategies.analysis.reach import poor_start_warning
from scrapy_strategies.analysis.replayer import Replayer
from scrapy_strategies.analysis.web import Web

# In a graph file, pages that were never fetched look like pages without links.
_MANY_DEAD_ENDS = 0.5
# A smaller graph is replayed in less time than it takes to spawn processes.
_PARALLEL_LINKS = 200_000


@dataclass
class Comparison:
    """What ``compare`` prints, and what its report shows."""

    summary: str
    notes: list[str]
    measurements: list[Measurement]
    #: Whether enough of the graph was replayed to recommend an order.
    is_conclusive: bool

    def table(self) -> list[list[str]]:
        shares = [f"{budget:.0%}" for budget in BUDGETS]
        rows = [["Order", *(f"PageRank at {each}" for each in shares), "Top 1% at"]]
        if self.measurements[0].item_curve is not None:
            rows[0] += [f"Items at {each}" for each in shares]
        for measurement in self.measurements:
            row = [
                measurement.name,
                *(f"{share:.1%}" for share in at_budgets(measurement.rank_curve)),
            ]
            row.append(f"{measurement.top_position:,.0f}")
            if measurement.item_curve is not None:
                row += [f"{share:.1%}" for share in at_budgets(measurement.item_curve)]
            rows.append(row)
        return rows

    def advice(self) -> list[tuple[str, str]]:
        """Return reasons, each with its line of settings."""
        if not self.is_conclusive:
            return []
        best, for_items = recommend(self.measurements)
        reasons = [("Recommended, for the most PageRank early", best)]
        if for_items:
            reasons.append(("If items matter more than PageRank", for_items))
        return [
            (reason, f'SCHEDULER = "{measurement.scheduler}"') for reason, measurement in reasons
        ]


def compare(
    replayer: Replayer, schedulers: dict[str, Crawl], processes: int | None = None
) -> Comparison:
    """*schedulers* maps the path of each scheduler class to its replay."""
    web = replayer.web
    truth = GroundTruth(web)
    links = int(truth.reachable[web.sources].sum())
    crawls: dict[str, Crawl] = {
        **schedulers,
        "Scrapy's default": replayer.stack,
        "Oracle": partial(replayer.oracle, truth.ranks),
    }
    processes = processes or (usable_processes() if links >= _PARALLEL_LINKS else 1)
    orders = {name: array("q") for name in crawls}
    total = truth.pages * len(crawls)
    with (
        tqdm(total=total, unit=" pages", leave=False, disable=None, miniters=1) as progress,
        closing(run_crawls(crawls, processes)) as batches,
    ):
        for name, pages in batches:
            orders[name].extend(pages)
            progress.update(len(pages))
    measurements = [
        truth.measure(
            name.rpartition(".")[2].removesuffix("Scheduler"),
            name if name in schedulers else None,
            orders[name],
        )
        for name in crawls
    ]
    notes = _partial_crawl_notes(web)
    warning = poor_start_warning(web, truth.reachable)
    if warning:
        notes.append(f"{warning} With so much left out, no order is recommended.")
    elif truth.pages < len(web):
        notes.append(
            f"{len(web) - truth.pages:,} pages cannot be reached from the start, and are left out. "
            "--start names other start pages."
        )
    summary = f"{truth.pages:,} pages and {links:,} links"
    return Comparison(summary, notes, measurements, is_conclusive=not warning)


def _partial_crawl_notes(web: Web) -> list[str]:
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
    return notes
