"""What JOBDIR costs, and how a saved job grows: ``[MILLIONS]`` adds a larger job."""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ORDERS, heading, ours, row
from benchmarks.queues import microseconds, probe
from benchmarks.race import crawls
from benchmarks.server import serving
from benchmarks.sites import spider_arguments

STOCK_SQLITE = {
    "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleLifoSQLiteQueue",
    "SCHEDULER_START_DISK_QUEUE": "scrapy.squeues.PickleFifoSQLiteQueue",
    "DUPEFILTER_CLASS": "scrapy.dupefilters.DiskDupeFilter",
    "JOBDIR_SYNC_EVERY": 1,
}


def main(millions=None):
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as scratch, serving() as address:

        def saved():
            return {"JOBDIR": tempfile.mkdtemp(dir=scratch)}

        def grow(order, size):
            settings = ours(order) | saved()
            filled = probe(settings, put=size, hosts=100, settle=1)
            resumed = probe(settings, take=10_000)
            assert resumed["resumed"] == size
            disk = sum(file.stat().st_size for file in Path(settings["JOBDIR"]).iterdir())
            memory = resumed["resumed_bytes"] - probe(ours(order) | saved())["resumed_bytes"]
            return [
                filled["bytes"],
                memory / size,
                disk / size,
                resumed["open_seconds"],
            ]

        columns = [
            "Bytes in memory",
            "after a resume",
            "on disk",
            "Seconds to resume",
        ]
        if millions:
            heading("A saved job, per waiting request", columns)
            row(f"Importance, {millions} million", grow("Importance", millions * 10**6), "{:.1f}")
            return

        heading("With JOBDIR")
        for label, spider, settings, arguments in [
            ("postgres", "Rules", {}, spider_arguments("postgres", address)),
            ("a tree", "Follow", {"BENCH_PROXY": address}, {"first": "http://h.test/tree/2000/0"}),
        ]:
            shares = []
            for order in ORDERS:
                plain, kept = crawls(
                    *((spider, settings | ours(order) | more, arguments) for more in ({}, saved()))
                )
                shares.append(plain["seconds"] / kept["seconds"])
            row(f"Pages/s over ours without it, {label}", shares)
        stock = microseconds(probe(STOCK_SQLITE | saved(), put=2000, take=1000, hosts=1))
        times = [
            microseconds(probe(ours(order) | saved(), put=20_000, take=10_000, hosts=1))
            for order in ORDERS
        ]
        row(
            f"Times as fast as stock's SQLite queue, in plus out (stock {stock:,.0f} µs)",
            [stock / t for t in times],
        )

        heading("A saved job, per waiting request", columns)
        row("Importance, 1 million", grow("Importance", 10**6), "{:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
