"""Crawls the demo web in every order, and shows how they differ. `make demo` runs this."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

ORDERS = ["Importance", "PartialPageRank", "Opic", "BreadthFirst", "LargeSiteFirst", "DepthFirst"]
PROJECT = Path(__file__).resolve().parent
OUTPUT = PROJECT.parent / "demo-output"
SHOWN, WIDTH = 24, 24


def scrapy(*arguments):
    subprocess.run([sys.executable, "-m", "scrapy", *map(str, arguments)], cwd=PROJECT, check=True)


def crawl(order):
    print(f"Crawling with {order}Scheduler", flush=True)
    feed = OUTPUT / f"{order}.jsonl"
    scrapy(
        *("crawl", "site", "-O", feed, "-L", "WARNING"),
        *("-s", f"SCHEDULER=scrapy_strategies.{order}Scheduler"),
        *("-s", "CONCURRENT_REQUESTS=1"),
        *("-s", f"STRATEGY_GRAPH_EXPORT={OUTPUT / 'demo-web.tsv'}"),
    )
    urls = [json.loads(line)["url"] for line in feed.read_text().splitlines()]
    return [url.removeprefix("http://").replace(".town.test", "") for url in urls]


def main():
    shutil.rmtree(OUTPUT, ignore_errors=True)
    columns = [[order, *crawl(order)[:SHOWN]] for order in ORDERS]
    print(f"\nThe first {SHOWN} pages of each crawl:")
    for group in (columns[:3], columns[3:]):
        print()
        for position, cells in enumerate(zip(*group, strict=True)):
            print(f"{position or '':>2}", *(cell[:WIDTH].ljust(WIDTH) for cell in cells))
    print(flush=True)
    scrapy("strategies", "compare", OUTPUT / "demo-web.tsv", "--html", OUTPUT / "report.html")


if __name__ == "__main__":
    main()
