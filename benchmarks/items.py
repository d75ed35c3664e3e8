"""Items for each request: ``python -m benchmarks.items FOLDER [PART]... [GRAPH]...``.

FOLDER has a NAME.links.tsv.gz for each site, with a NAME.pages.tsv.gz or several
NAME.TASK.pages.tsv.gz. The parts are simulated, together, graphs (which needs graph files), real,
shop, workers and million; and for rare items rare, rare_real (which needs names of tasks) and
stopping.
"""

import gc
import sys
import tempfile
import time
from functools import cache
from itertools import accumulate, islice
from pathlib import Path

import numpy as np

from benchmarks import item_sites
from benchmarks.harness import STOCK, heading, ours, result, row, start
from benchmarks.item_sites import joined, plain_http, serving_graph
from benchmarks.orders import gains_of, table
from benchmarks.spiders import own_figure
from scrapy_strategies.analysis.baselines import Stack
from scrapy_strategies.analysis.graph_file import read_graph
from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.graph.records import Link, Outcome
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.items_first import ItemsFirst
from tests.redis_server import RedisServer

#: Slow enough for the network to set the pace, as on the web, and not the CPU.
LATENCY = 0.08
FIFO = {"SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue"}


@cache
def sites():
    return item_sites.read_sites(sys.argv[1])


def in_first_fifth(web, pages):
    return int(web.items[list(islice(pages, len(web) // 5))].sum())


def to_most_items(web, pages):
    """Return how many of *pages* it takes to get 90% of the items."""
    wanted = 0.9 * web.items.sum()
    totals = accumulate(web.items[page] for page in pages)
    return next(count for count, total in enumerate(totals, 1) if total >= wanted)


def requested(web, settings, spider="Everything", processes=1, latency=LATENCY, **arguments):
    """Return the pages that the server is asked for."""
    starts = [plain_http(web.urls[page]) for page in web.starts]
    arguments |= {"start_urls": starts, "first": starts[0], "workers": processes}
    with serving_graph(web, latency) as (address, hits):
        settings = settings | {"BENCH_PROXY": address}
        job = {"spider": spider, "settings": settings, "arguments": arguments}
        for process in [start("item_spiders", job) for _ in range(processes)]:
            result(process)
    return hits


def crawled(web, settings, *args, **kwargs):
    """Return the items in the first fifth of the requests that the server gets."""
    limit = "STRATEGY_BUDGET" if "SCHEDULER" in settings else "CLOSESPIDER_PAGECOUNT"
    return in_first_fifth(web, requested(web, settings | {limit: len(web) // 5}, *args, **kwargs))


def simulated_gain(web, measure, concurrency=1):
    ours, stock = (
        measure(web, Replay(web, each, Options(), concurrency=concurrency))
        for each in (ItemsFirst, Stack)
    )
    return ours / stock


def simulated():
    columns = ["Items in the first fifth", "Fewer requests to 90% of the items"]
    rows = (
        (name, [simulated_gain(web, in_first_fifth), 1 / simulated_gain(web, to_most_items)])
        for name, web in sites().items()
    )
    table("Simulated, over Scrapy's default", columns, rows)


def rare():
    rows = (
        (name, [1 / simulated_gain(web, to_most_items, each) for each in (1, 2, 8)])
        for name, web in sites().items()
    )
    table("Fewer requests to 90% of the items", ["One at a time", "Two", "Eight"], rows)


def rare_real():
    def gains(web):
        limit = {"CLOSESPIDER_ITEMCOUNT": int(0.9 * web.items.sum()) + 1}
        hits, stock = (requested(web, each | limit) for each in (ours("ItemsFirst"), STOCK))
        real = to_most_items(web, stock) / to_most_items(web, hits)
        return 1 / simulated_gain(web, to_most_items), real

    rows = ((name, gains(sites()[name])) for name in sites() if name in sys.argv[2:])
    table("Fewer requests to 90% of the items", ["Simulated", "A real CrawlSpider"], rows)


def stopping():
    limits = 50, 100, 200, 500, 1000

    def shares(web):
        gave = web.items[list(Replay(web, ItemsFirst, Options(), concurrency=8))]
        at = np.arange(len(gave))
        since = at - np.maximum.accumulate(np.where(gave > 0, at, -1))
        ends = [np.append(np.flatnonzero(since >= limit), at[-1])[0] + 1 for limit in limits]
        return [(gave[:end].sum() / gave.sum(), end / len(gave)) for end in ends]

    results = np.array([shares(web) for web in sites().values()])
    heading("CLOSESPIDER_PAGECOUNT_NO_ITEM", ["Items, mean", "Items, worst", "Requests, mean"])
    for limit, (items, requests) in zip(limits, results.transpose(1, 2, 0), strict=True):
        row(str(limit), [items.mean(), items.min(), requests.mean()], "{:.0%}")


def together():
    web = joined(list(sites().values()))
    heading("All sites in one crawl", ["Items in the first fifth, over Scrapy's default"])
    row("Simulated", [simulated_gain(web, in_first_fifth)])


def graphs():
    files = [Path(each) for each in sys.argv[2:] if Path(each).is_file()]
    rows = ((f.name.partition(".")[0], gains_of(read_graph(f), [ItemsFirst])) for f in files)
    if files:
        table("An item on every page", ["Gain over breadth-first"], rows)


def real():
    rows = (
        (name, [crawled(web, ours("ItemsFirst")) / crawled(web, STOCK)])
        for name, web in sites().items()
    )
    table("A CrawlSpider, over stock Scrapy", ["Items in the first fifth"], rows)


def shop():
    web = item_sites.shop()
    items = crawled(web, ours("ItemsFirst"), "Shop")
    by_hand = [crawled(web, each, "Shop", product_priority=1) for each in (STOCK, FIFO)]
    heading("A shop, over priority=1 on products", ["Stock Scrapy", "With its FIFO queue"])
    row("Items in the first fifth", [items / each for each in by_hand])


def workers():
    web = joined(list(sites().values()))
    stock, alone = crawled(web, STOCK), crawled(web, ours("ItemsFirst"))
    with tempfile.TemporaryDirectory() as scratch:
        redis = RedisServer(scratch, fsync="everysec")
        try:
            job = ours("ItemsFirst") | {"STRATEGY_REDIS_URL": redis.url, "STRATEGY_JOB": "items"}
            four = crawled(web, job, "Worker", processes=4)
        finally:
            redis.stop()
    heading("All sites in one real crawl, over stock Scrapy", ["One process", "Four workers"])
    row("Items in the first fifth", [alone / stock, four / stock])


def cost_at(waiting):
    """Grow a shop until *waiting* pages wait. Measure the later half of its requests."""
    gc.collect()
    frontier, steps, before = Frontier(ItemsFirst, Options()), [], own_figure("status", "VmRSS")
    rng = np.random.default_rng(0)

    def add(url, source):
        page = frontier.add_page(url, "shop.test", source)
        frontier.add_ticket(page, "shop.test", source)
        frontier.link(Link(page, url, source))
        return page

    frontier.seed(add("http://shop.test/", None))
    folders, longest = bytearray(1), 0.0
    while frontier.waiting < waiting:
        began = time.process_time()
        visit = frontier.dispatch(frontier.peek(lambda slot: True))
        visit.url = f"http://shop.test/f{'abcdefgh'[folders[visit.page]]}/page-{visit.page}"
        items = folders[visit.page] % 2
        outcome = Outcome(visit, 200, items, items)
        for folder in rng.integers(8, size=2).tolist() * 20:
            url = f"http://shop.test/f{'abcdefgh'[folder]}/page-{len(folders)}"
            visit.links[add(url, visit)] = 1.0
            folders.append(folder)
        frontier.add_links(visit)
        frontier.finish(outcome)
        times = [began, time.process_time()]
        while frontier.is_refreshing:
            frontier.work()
            times.append(time.process_time())
        steps.append(times[-1] - began)
        longest = max(longest, *np.diff(times))
    size = (own_figure("status", "VmRSS") - before) * 1024 / waiting
    return np.mean(steps[len(steps) // 2 :]) * 1e6, longest * 1e3, size


def million():
    columns = [
        "CPU a request with 40 links, µs",
        "Longest step, ms",
        "Frontier, bytes each",
    ]
    heading("Waiting pages", columns)
    for waiting in (100_000, 1_000_000):
        row(f"{waiting:,}", cost_at(waiting), "{:,.0f}")


PARTS = {
    part.__name__: part
    for part in (
        simulated,
        together,
        graphs,
        real,
        shop,
        workers,
        million,
        rare,
        rare_real,
        stopping,
    )
}

if __name__ == "__main__":
    for name in [each for each in PARTS if each in sys.argv[2:]] or PARTS:
        PARTS[name]()
