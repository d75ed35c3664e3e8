"""What PageRank costs at a million pages and ten million links, in the real frontier."""

import json
import sys
import time

import numpy as np

import scrapy_strategies
from benchmarks.harness import ORDERS, crawl, heading, ours, rate, result, row, start
from benchmarks.server import serving
from scrapy_strategies.checkpoint.journal import Journal
from scrapy_strategies.checkpoint.store import COMMIT_SECONDS
from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.graph.graph import LINK_LOGS
from scrapy_strategies.graph.records import Outcome
from scrapy_strategies.lifecycle.refreshing import WORK_SECONDS
from scrapy_strategies.options import Options

PAGES, LINKS = 1_000_000, 10


def measure(order):
    """Crawl a random web in which each page has two new links, until all are known."""
    strategy, journal = getattr(scrapy_strategies, f"{order}Scheduler").strategy, Journal()
    journal.load_logs(LINK_LOGS)
    frontier = Frontier(strategy, Options(trap_guard=False), journal.state)
    rng, graph = np.random.default_rng(0), frontier.graph
    ranking = longest = longest_copy = copied_at = 0.0

    def checkpoint():
        """Do the steps of a JOBDIR commit that run on the event loop."""
        nonlocal longest_copy, copied_at
        times = [time.perf_counter()]
        if times[0] > copied_at + COMMIT_SECONDS:
            times += [time.perf_counter() for _ in journal.copy_large_changes()]
            journal.changes()
            copied_at = time.perf_counter()
            longest_copy = max(longest_copy, *np.diff([*times, copied_at]))

    def add(source):
        page = frontier.add_page(f"http://h.test/{len(graph) % 999}/x", "h.test", source)
        frontier.add_ticket(page, "h.test", source)
        return page

    frontier.seed(add(None))
    while True:
        if not graph.counts["fetched"] % 1000:
            draws = (rng.random((1000, LINKS)) ** 2).tolist()  # old pages are linked more
        began = time.perf_counter()
        if not (ticket := frontier.peek()):
            break
        visit = frontier.dispatch(ticket)
        new = [add(visit) for _ in range(min(2, PAGES - len(graph)))]
        old = [int(draw * len(graph)) for draw in draws[graph.counts["fetched"] % 1000]]
        visit.links = dict.fromkeys((new + old)[:LINKS], 1.0)
        frontier.add_links(visit)
        frontier.finish(Outcome(visit))
        longest = max(longest, time.perf_counter() - began)
        checkpoint()
        while frontier.is_refreshing:
            began = time.perf_counter()
            frontier.work()
            ranking += (seconds := time.perf_counter() - began)
            longest = max(longest, seconds + WORK_SECONDS)
            checkpoint()
    stored = sum(sys.getsizeof(log) for log in graph.state.logs.values())
    links = graph.counts["links"]
    return {
        "ranking": ranking,
        "longest": longest,
        "copy": longest_copy,
        "link_bytes": stored / links,
    }


def main():
    orders = [order for order in ORDERS if order in ("PartialPageRank", "Importance")]
    heading("A million pages, ten million links", orders)
    with serving() as address:
        tree = {"first": "http://h.test/tree/3000/0"}
        page_seconds = 1 / rate(crawl("Follow", {"BENCH_PROXY": address} | ours("Opic"), **tree))
    runs = [result(start("ranking", order)) for order in orders]
    row("Recomputing and sorting, s", [run["ranking"] for run in runs], "{:.0f}")
    label = f"As a share of the lightest crawl's CPU ({page_seconds * 1000:.1f} ms a page)"
    row(label, [run["ranking"] / (run["ranking"] + PAGES * page_seconds) for run in runs], "{:.1%}")
    row("Longest step, ms", [run["longest"] * 1000 for run in runs], "{:.0f}")
    row("Longest step of saving to JOBDIR, ms", [run["copy"] * 1000 for run in runs], "{:.0f}")
    row("Bytes per stored link", [run["link_bytes"] for run in runs], "{:.1f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(json.loads(sys.argv[1]))))
    else:
        main()
