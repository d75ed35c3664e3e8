"""How soon the healthy hosts' pages are fetched, beside hosts that time out or are slow."""

import random

from benchmarks.harness import STOCK, STOCK_SIMPLE, heading, ours, result, row, start_crawl
from benchmarks.server import serving

TIMEOUT_SECONDS, SLOW_MS, HEALTHY_MS = 3, 1500, 50
ORDERS = ["ItemsFirst", "Importance"]


def pages(host, milliseconds, count):
    return [f"http://{host}.test/wait/{milliseconds}/{n}" for n in range(count)]


def broad():
    """A fifth of 500 hosts time out, and a tenth are slow. Each has five start URLs."""
    kinds = [("dead", 10**6)] * 100 + [("slow", SLOW_MS)] * 50 + [("live", HEALTHY_MS)] * 350
    random.Random(0).shuffle(kinds)
    return [url for n, (kind, ms) in enumerate(kinds) for url in pages(f"{kind}{n}", ms, 5)]


def few():
    """150 start URLs on three hosts that time out, mixed with 200 on four live ones."""
    urls = [url for n in range(3) for url in pages(f"dead{n}", 10**6, 50)]
    urls += [url for n in range(4) for url in pages(f"live{n}", HEALTHY_MS, 50)]
    random.Random(0).shuffle(urls)
    return urls


def main():
    heading(
        "Seconds until the healthy pages are fetched", ["Stock", "ScrapyPriorityQueue", *ORDERS]
    )
    with serving() as address:
        for label, urls in [("Three dead hosts and four live", few()), ("500 hosts", broad())]:
            settings = {"BENCH_PROXY": address, "DOWNLOAD_TIMEOUT": TIMEOUT_SECONDS}
            settings |= {"LOG_LEVEL": "CRITICAL", "CLOSESPIDER_ITEMCOUNT": str(urls).count("live")}
            field = [STOCK, STOCK_SIMPLE, *map(ours, ORDERS)]
            # They mostly wait, so they can run side by side.
            runs = [start_crawl("Healthy", settings | each, urls=urls) for each in field]
            times = [
                [at for at, url, _ in run["fetches"] if "live" in url] for run in map(result, runs)
            ]
            row(label, [max(each) - min(each) for each in times], "{:.1f}")


if __name__ == "__main__":
    main()
