"""What a saved or shared job costs a spider with large requests, or a large ``spider.state``."""

import tempfile
from pathlib import Path

from benchmarks.harness import STOCK, crawl, heading, ours, row
from benchmarks.race import crawls
from benchmarks.server import serving
from tests.redis_server import RedisServer


def main():
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as scratch, serving() as address:

        def saved(settings):
            return settings | {"JOBDIR": tempfile.mkdtemp(dir=scratch), "BENCH_PROXY": address}

        heading("Large commits", ["Stock Scrapy", "JOBDIR", "A worker"])
        redis = RedisServer(scratch, fsync="everysec")
        worker = {"STRATEGY_REDIS_URL": redis.url, "STRATEGY_JOB": "job", "BENCH_PROXY": address}
        try:
            runs = [
                crawl("SharedText", settings, first="http://h.test/fan/3000")
                for settings in (
                    saved(STOCK),
                    saved(ours("Importance")),
                    ours("Importance") | worker,
                )
            ]
        finally:
            redis.stop()
        assert all(len(run["items"]) == 3000 for run in runs)
        row("A 300 KB text in 3,000 requests: peak MB", [run["peak_mb"] for run in runs], "{:.0f}")

        heading("A spider.state of 100,000 entries", ["CPU over stock's", "MB written"])
        for label, pages, delay in [
            ("At full speed", 3000, 0),
            ("At ten pages a second", 400, 0.1),
        ]:
            first = {"first": f"http://h.test/tree/{pages}/0"}
            field = [
                saved(each | {"DOWNLOAD_DELAY": delay}) for each in (STOCK, ours("Importance"))
            ]
            if delay:
                stock, run = (crawl("LargeState", each, **first) for each in field)
            else:
                stock, run = crawls(*(("LargeState", each, first) for each in field))
            row(label, [run["cpu_seconds"] / stock["cpu_seconds"], run["written_mb"]])


if __name__ == "__main__":
    main()
