"""How early each order finds the top pages: ``python -m benchmarks.orders [PART] GRAPH...``.

A gain is breadth-first's mean fetch position of the top 1% of pages, over the order's.
Under a delay it is their mean time of arrival instead.
The parts are gains, starts, prior, delay and speed. Without graphs, five documentation sites
from Debian are used.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import scrapy_strategies
from benchmarks.harness import ORDERS, heading, row
from benchmarks.sites import UNSEEN, graph_file
from scrapy_strategies.analysis.baselines import Stack, oracle
from scrapy_strategies.analysis.graph_file import read_graph
from scrapy_strategies.analysis.measures import GroundTruth
from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.analysis.web import Web
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.breadth_first import BreadthFirst
from scrapy_strategies.strategies.importance import Importance
from scrapy_strategies.urls import comparable_url, host_of_name

LATENCY = 0.2
STRATEGIES = {order: getattr(scrapy_strategies, f"{order}Scheduler").strategy for order in ORDERS}


def top_moment(truth, replay, by_time=False):
    """Return the mean fetch position of the top pages, or their mean time of arrival."""
    order, times, left = [], [], set(truth.top.tolist())
    for page in replay:
        order.append(page)
        times.append(replay.now + LATENCY)
        left.discard(page)
        if not left:
            break
    if by_time:
        return truth.measure("", None, order, times, times[-1]).top_moment
    return truth.measure("", None, order).top_moment


def gains_of(web, strategies, prior=None):
    truth = GroundTruth(web)
    baseline = top_moment(truth, Replay(web, BreadthFirst, Options()))
    return [
        baseline / top_moment(truth, Replay(web, each, Options(), prior)) for each in strategies
    ]


def table(title, columns, rows):
    heading(title, columns)
    printed = []
    for name, values in rows:
        row(name, values)
        printed.append(values)
    row("**Geometric mean**", map(geometric_mean, zip(*printed, strict=True)))
    row("**Worst graph**", map(min, zip(*printed, strict=True)))


def gains(webs):
    def of(web):
        ranks = dict(zip(web.urls, GroundTruth(web).ranks, strict=True))
        return gains_of(web, [*STRATEGIES.values(), Stack, oracle(ranks)])

    columns = [*STRATEGIES, "Scrapy's default", "Oracle"]
    table("Gain", columns, ((name, of(web)) for name, web in webs.items()))


def starts(webs):
    def of(web):
        rng = np.random.default_rng(2027)
        for _ in range(3):
            while True:
                moved = replace(web, starts=[int(rng.integers(len(web)))])
                if 2 * (moved.depths() >= 0).sum() > len(web):
                    break
            yield gains_of(moved, [Importance])[0]

    columns = ["Start 1", "Start 2", "Start 3"]
    table("Importance from random pages", columns, ((n, list(of(web))) for n, web in webs.items()))


def prior(webs):
    def of(web):
        kept = np.random.default_rng(2027).random(len(web)) >= 0.1
        links = kept[web.sources] & kept[web.targets]
        ranks = (
            Web(web.urls, web.sources[links], web.targets[links], []).pagerank(kept) * kept.sum()
        )
        known = {comparable_url(web.urls[page]): ranks[page] for page in np.flatnonzero(kept)}
        return gains_of(web, strategies.values(), known)

    strategies = {order: each for order, each in STRATEGIES.items() if each.uses_prior}
    title = "With a prior that lacks a tenth of the pages"
    table(title, list(strategies), ((name, of(web)) for name, web in webs.items()))


def delay(webs):
    broad = {n: web for n, web in webs.items() if len(set(map(host_of_name, web.urls))) > 1}
    crawls = {
        "BreadthFirst, loose": (BreadthFirst, Options(bfs_strict=False)),
        "BreadthFirst, strict": (BreadthFirst, Options()),
        **{name: (each, Options()) for name, each in STRATEGIES.items() if each != BreadthFirst},
        "Scrapy's default": (Stack, Options()),
    }

    def of(web):
        truth, timing = GroundTruth(web), {"concurrency": 16, "delay": 1, "latency": LATENCY}
        replays = (
            Replay(web, strategy, options, **timing) for strategy, options in crawls.values()
        )
        seconds = [top_moment(truth, replay, by_time=True) for replay in replays]
        return [seconds[0] / each for each in seconds]

    if broad:
        table("Gain by time", list(crawls), ((name, of(web)) for name, web in broad.items()))


def speed(webs):
    name = max(webs, key=lambda name: len(webs[name]))

    def rate(strategy):
        began = time.perf_counter()
        return sum(1 for _ in Replay(webs[name], strategy, Options())) / (
            time.perf_counter() - began
        )

    heading("Simulator")
    row(f"Pages/s on {name}", map(rate, STRATEGIES.values()), "{:,.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gains, starts, prior, delay, speed)}
    files = [Path(each) for each in sys.argv[1:] if each not in parts]
    given = len(files)
    files = files or list(map(graph_file, UNSEEN))
    graphs = {file.name.partition(".")[0]: read_graph(file) for file in files}
    for name, part in parts.items():
        if name in sys.argv or given == len(sys.argv) - 1:
            part(graphs)
