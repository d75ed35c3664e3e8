"""Every order on one graph."""

from array import array
from contextlib import closing
from functools import partial

import numpy as np
from tqdm import tqdm

from scrapy_strategies.analysis.measures import GroundTruth, Measurement
from scrapy_strategies.analysis.parallel import run_crawls, usable_processes
from scrapy_strategies.analysis.reach import poor_start_warning
from scrapy_strategies.analysis.replayer import Crawl, Replayer
from scrapy_strategies.analysis.results import DEFAULT, ORACLE, Comparison
from scrapy_strategies.analysis.web import Web

# In a graph file, pages that were never fetched look like pages without links.
_MANY_DEAD_ENDS = 0.5
# A smaller graph is replayed in less time than it takes to spawn processes.
_PARALLEL_LINKS = 200_000


def compare(
    replayer: Replayer, schedulers: dict[str, Crawl], processes: int | None = None
) -> Comparison:
    """*schedulers* maps the path of each scheduler class to its replay."""
    web, budget = replayer.web, replayer.options.budget
    truth = GroundTruth(web)
    links = int(truth.reachable[web.sources].sum())
    items = int(truth.items.sum())
    processes = processes or (usable_processes() if links >= _PARALLEL_LINKS else 1)
    measurements = _measure(replayer, truth, schedulers, processes)

    notes = _partial_crawl_notes(web)
    warning = poor_start_warning(web, truth.reachable)
    if warning:
        notes.append(f"{warning} With so much left out, no order is recommended.")
    elif truth.pages < len(web):
        notes.append(
            f"{len(web) - truth.pages:,} pages cannot be reached from the start, and are left out. "
            "--start names other start pages."
        )
    if budget and budget >= truth.pages:
        notes.append(
            f"A budget of {budget:,} covers every page, so the orders are compared without it."
        )
        budget = None
    if not items:
        notes.append(
            "No page is known to give an item, and ItemsFirst learns from items. To compare by "
            "items, with ItemsFirst, give the JOBDIR of a crawl that has some, or --pages with a "
            "table from STRATEGY_PAGE_EXPORT."
        )
    summary = f"{truth.pages:,} pages and {links:,} links"
    return Comparison(
        summary + (f", with {items:,} items" if items else ""),
        notes,
        measurements,
        pages=truth.pages,
        items=items,
        budget=budget,
        by_time=bool(replayer.delay),
        is_conclusive=not warning,
    )


def _measure(
    replayer: Replayer, truth: GroundTruth, schedulers: dict[str, Crawl], processes: int
) -> list[Measurement]:
    crawls: dict[str, Crawl] = {
        **schedulers,
        DEFAULT: replayer.stack,
        ORACLE: partial(replayer.oracle, truth.ranks),
    }
    orders = {name: array("q") for name in crawls}
    times = {name: array("d") for name in crawls}
    total = min(truth.pages, replayer.options.budget or truth.pages) * len(crawls)
    with (
        tqdm(total=total, unit=" pages", leave=False, disable=None, miniters=1) as progress,
        closing(run_crawls(crawls, processes)) as batches,
    ):
        for name, batch in batches:
            orders[name].extend(batch.pages)
            times[name].extend(batch.times)
            progress.update(len(batch.pages))
    end = max((each[-1] for each in times.values() if each), default=None)
    return [
        truth.measure(
            name.rpartition(".")[2].removesuffix("Scheduler"),
            name if name in schedulers else None,
            orders[name],
            times[name],
            end,
        )
        for name in crawls
    ]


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
