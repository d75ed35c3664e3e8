"""Crawls without repeats to drop: trees, lists and broad crawls (``broad``: only those)."""

import sys

from benchmarks.harness import (
    ORDERS,
    STOCK,
    STOCK_SIMPLE,
    heading,
    ours,
    rate,
    row,
)
from benchmarks.race import crawls
from benchmarks.server import serving

PAGES, BROAD_PAGES = 3000, 3300


def rate_between(run, first, last):
    times = [each for each in run["times"] if first <= each[1] <= last]
    return (times[-1][1] - times[0][1]) / (times[-1][0] - times[0][0])


def main():
    heading("Pages/s over stock's")
    with serving() as address:

        def race(spider, arguments, **settings):
            field = [STOCK, STOCK_SIMPLE, *map(ours, ORDERS)]
            settings["BENCH_PROXY"] = address
            return crawls(*((spider, settings | each, arguments) for each in field))

        for label, spider, arguments in [
            ("A tree", "Follow", {"first": f"http://h.test/tree/{PAGES}/0"}),
            ("A list of start URLs", "StartList", {"pages": PAGES}),
        ]:
            if "broad" in sys.argv:
                break
            runs = race(spider, arguments)
            default, simple, *others = map(rate, runs)
            stock = max(default, simple)
            row(f"{label} (stock {stock:.0f}/s)", [each / stock for each in others])
            default, simple, *others = (rate_between(run, 2, PAGES) for run in runs)
            row("The same, once started", [each / max(default, simple) for each in others])

        fan = {"first": f"http://h.test/fan/{20_000 + BROAD_PAGES}"}
        runs = race("Follow", fan, CLOSESPIDER_PAGECOUNT=BROAD_PAGES)
        # By then the page with the 20,000 links is long past.
        default, simple, *others = (rate_between(r, BROAD_PAGES // 3, BROAD_PAGES) for r in runs)
        for label, stock in [("default queue", default), ("ScrapyPriorityQueue", simple)]:
            row(f"20,000 hosts, {label} (stock {stock:.0f}/s)", [each / stock for each in others])
        stock, _, *others = (run["startup_seconds"] for run in runs)
        row(f"CPU seconds to the first response (stock {stock:.2f})", others)


if __name__ == "__main__":
    main()
