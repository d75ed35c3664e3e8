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


def late_rate(run):
    """Return pages a second, once the page with the 20,000 links is long past."""
    times = [each for each in run["times"] if BROAD_PAGES // 3 <= each[1] <= BROAD_PAGES]
    return (times[-1][1] - times[0][1]) / (times[-1][0] - times[0][0])


def main():
    heading("Pages/s over stock's")
    with serving() as address:

        def rates(spider, arguments, measure=rate, **settings):
            field = [STOCK, STOCK_SIMPLE, *map(ours, ORDERS)]
            settings["BENCH_PROXY"] = address
            return map(measure, crawls(*((spider, settings | each, arguments) for each in field)))

        for label, spider, arguments in [
            ("A tree", "Follow", {"first": f"http://h.test/tree/{PAGES}/0"}),
            ("A list of start URLs", "StartList", {"pages": PAGES}),
        ]:
            if "broad" in sys.argv:
                break
            default, simple, *others = rates(spider, arguments)
            stock = max(default, simple)
            row(f"{label} (stock {stock:.0f}/s)", [each / stock for each in others])

        fan = {"first": f"http://h.test/fan/{20_000 + BROAD_PAGES}"}
        default, simple, *others = rates(
            "Follow", fan, late_rate, CLOSESPIDER_PAGECOUNT=BROAD_PAGES
        )
        for label, stock in [("default queue", default), ("ScrapyPriorityQueue", simple)]:
            row(f"20,000 hosts, {label} (stock {stock:.0f}/s)", [each / stock for each in others])


if __name__ == "__main__":
    main()
