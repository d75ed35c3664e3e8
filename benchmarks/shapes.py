"""Crawls in which dropping repeats cannot help: trees, lists and broad crawls."""

from benchmarks.harness import (
    ORDERS,
    STOCK,
    STOCK_SIMPLE,
    crawl,
    heading,
    ours,
    rate,
    row,
    steady_rate,
)
from benchmarks.server import serving

PAGES = 4000


def main():
    heading("Pages/s over stock's")
    with serving() as address:
        proxy = {"BENCH_PROXY": address}
        for label, spider, arguments in [
            ("A tree", "Follow", {"first": f"http://h.test/tree/{PAGES}/0"}),
            ("A list of start URLs", "StartList", {"pages": PAGES}),
        ]:
            stock = max(rate(crawl(spider, proxy | s, **arguments)) for s in (STOCK, STOCK_SIMPLE))
            rates = [rate(crawl(spider, proxy | ours(order), **arguments)) for order in ORDERS]
            row(f"{label} (stock {stock:.0f}/s)", [each / stock for each in rates])

        def broad(settings, pages=2000):
            settings = proxy | settings | {"CLOSESPIDER_PAGECOUNT": pages}
            fetches = crawl("Follow", settings, first="http://h.test/fan/22000")["fetches"]
            return steady_rate(fetches, skip=0.5)

        rates = [broad(ours(order)) for order in ORDERS]
        for label, settings in [("default queue", STOCK), ("ScrapyPriorityQueue", STOCK_SIMPLE)]:
            stock = broad(settings, 2000 if settings else 400)
            row(f"20,000 hosts, {label} (stock {stock:.0f}/s)", [each / stock for each in rates])


if __name__ == "__main__":
    main()
