"""Workers on Redis. Graph files as arguments add how much PageRank four workers collect."""

import itertools
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

from benchmarks.harness import crawl, heading, ours, result, row, start_crawl, steady_rate
from benchmarks.race import crawls
from benchmarks.server import serving
from benchmarks.sites import SITES, spider_arguments
from scrapy_strategies.analysis.graph_file import read_graph
from tests.redis_server import RedisServer

ORDERS = ["Opic", "Importance"]
JOBS = (f"job{number}" for number in itertools.count())
SCRAPY_REDIS = {
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
}


def together(count, redis, settings, first):
    """Return the fetches of *count* workers, which hold the start page back until all are there."""
    settings = settings | {"STRATEGY_REDIS_URL": redis.url, "STRATEGY_JOB": next(JOBS)}
    workers = [start_crawl("Gathering", settings, first=first, workers=count) for _ in range(count)]
    return sorted(fetch for worker in workers for fetch in result(worker)["fetches"])


def scaling(redis, address):
    def rate(order, count):
        settings = ours(order) | {"BENCH_PROXY": address, "CLOSESPIDER_TIMEOUT": 20}
        return steady_rate(together(count, redis, settings, "http://h0.test/slow/200/500/0"), 0.4)

    ratios = [rate(order, 4) / rate(order, 1) for order in ORDERS]
    row("Four workers over one: 200 ms responses, 500 hosts", ratios)


def against_scrapy_redis(redis, address):
    for site in SITES:
        arguments = spider_arguments(site, address)
        redis.client.flushall()
        field = [SCRAPY_REDIS | {"REDIS_URL": redis.url}]
        field += [
            ours(o) | {"STRATEGY_REDIS_URL": redis.url, "STRATEGY_JOB": next(JOBS)} for o in ORDERS
        ]
        other, *runs = crawls(*(("Rules", settings, arguments) for settings in field))
        assert all(run["items"] == other["items"] for run in runs)
        ratios = [other["seconds"] / run["seconds"] for run in runs]
        row(f"One worker over one of scrapy-redis: {site}, CrawlSpider unchanged", ratios)


def pagerank(redis, address, file):
    ranks = read_graph(file).pagerank()
    first = f"http://h0.test/graph/{quote(str(file.resolve()), safe='')}/200/0"
    tenth = len(ranks) // 10

    def collected(fetches):
        return sum(ranks[int(url.rpartition("/")[2])] for _, url, _ in fetches[:tenth])

    shares = []
    for order in ORDERS:
        settings = ours(order) | {"BENCH_PROXY": address}
        alone = settings | {"CONCURRENT_REQUESTS": 64, "CLOSESPIDER_PAGECOUNT": tenth}
        one = crawl("Follow", alone, first=first)["fetches"]
        seconds = one[-1][0] - one[0][0]
        four = together(4, redis, settings | {"CLOSESPIDER_TIMEOUT": 2 * seconds + 6}, first)
        assert len(four) >= tenth
        shares.append(collected(four) / collected(one))
    row(
        f"PageRank at a tenth, four workers over one process: {file.name.partition('.')[0]}", shares
    )


def cost(redis, address):
    figures = []
    for order in ORDERS:
        client = redis.client
        client.flushall()
        client.config_resetstat()
        settings = ours(order) | {"BENCH_PROXY": address, "CLOSESPIDER_PAGECOUNT": 4000}
        fetched = len(together(1, redis, settings, "http://h0.test/slow/0/500/0"))
        stats = client.info("stats")
        sizes = {key.decode(): client.memory_usage(key, samples=0) for key in client.scan_iter()}
        requests = sum(size for key, size in sizes.items() if ":requests:" in key)
        waiting = sum(client.hlen(key) for key in sizes if ":requests:" in key)
        figures.append(
            [
                requests / waiting,
                (sum(sizes.values()) - requests) / (waiting + fetched),
                stats["total_commands_processed"] / fetched,
                stats["total_net_input_bytes"] / fetched,
            ]
        )
    labels = [
        "Redis bytes per waiting request",
        "Redis bytes per known page",
        "Commands per fetched page, those inside scripts included",
        "Bytes sent to Redis per fetched page",
    ]
    for label, values in zip(labels, zip(*figures, strict=True), strict=True):
        row(label, values, "{:,.1f}")


def main(arguments):
    parts = {part.__name__: part for part in (scaling, against_scrapy_redis, cost)}
    heading("Workers", ORDERS)
    with tempfile.TemporaryDirectory() as scratch, serving() as address:
        redis = RedisServer(scratch, fsync="everysec")
        try:
            for argument in arguments or parts:
                if argument in parts:
                    parts[argument](redis, address)
                else:
                    pagerank(redis, address, Path(argument))
        finally:
            redis.stop()


if __name__ == "__main__":
    main(sys.argv[1:])
