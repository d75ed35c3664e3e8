"""Crawls without failures, beside another checkout: ``python -m benchmarks.healthy FOLDER``."""

import sys

from benchmarks.harness import heading, ours, row
from benchmarks.race import race
from benchmarks.server import serving
from benchmarks.sites import spider_arguments


def main(other):
    heading("Pages/s over the other checkout's", ["Importance"])
    with serving() as address:
        for label, spider, arguments, settings in [
            ("postgres, CrawlSpider", "Rules", spider_arguments("postgres", address), {}),
            ("A tree", "Follow", {"first": "http://h.test/tree/3000/0"}, {"BENCH_PROXY": address}),
        ]:
            settings |= ours("Importance")
            job = {"spider": spider, "settings": settings, "arguments": arguments}
            here, there = race("spiders", [job, job | {"checkout": other}])
            row(label, [there["seconds"] / here["seconds"]])


if __name__ == "__main__":
    main(*sys.argv[1:])
