"""Crawls without failures, beside another checkout: ``python -m benchmarks.healthy FOLDER``."""

import sys

from benchmarks.harness import ORDERS, heading, ours, row
from benchmarks.race import race
from benchmarks.server import serving
from benchmarks.sites import spider_arguments


def ratio(job, other):
    here, there = race("spiders", [job, job | {"checkout": other}])
    return there["seconds"] / here["seconds"]


def main(other):
    heading("Pages/s over the other checkout's")
    with serving() as address:
        for label, spider, arguments, settings in [
            ("postgres, CrawlSpider", "Rules", spider_arguments("postgres", address), {}),
            ("A tree", "Follow", {"first": "http://h.test/tree/3000/0"}, {"BENCH_PROXY": address}),
        ]:
            job = {"spider": spider, "arguments": arguments}
            row(label, [ratio(job | {"settings": settings | ours(each)}, other) for each in ORDERS])


if __name__ == "__main__":
    main(*sys.argv[1:])
