"""How close a crawl with download delays comes to the rate that they allow."""

from collections import defaultdict
from itertools import pairwise

from benchmarks.harness import ORDERS, STOCK, crawl, heading, ours, row, steady_rate
from benchmarks.server import serving

HOSTS, DELAY = 40, 0.5
NEW_PROJECT = {"ROBOTSTXT_OBEY": True, "CONCURRENT_REQUESTS_PER_DOMAIN": 1, "DOWNLOAD_DELAY": 1}


def host_gaps(run):
    sent = defaultdict(list)
    for _, url, began in run["fetches"]:
        sent[url.split("/")[2]].append(began)
    return [[later - earlier for earlier, later in pairwise(sorted(t))] for t in sent.values()]


def main():
    heading("With download delays")
    with serving() as address:

        def run(settings, seconds, hosts=HOSTS):
            settings = settings | {"BENCH_PROXY": address, "CLOSESPIDER_TIMEOUT": seconds}
            return crawl("Follow", settings, first=f"http://h0.test/slow/20/{hosts}/0")

        delay = {"DOWNLOAD_DELAY": DELAY, "DOWNLOAD_DELAY_JITTER": 0}
        runs = [run(ours(order) | delay, 12) for order in ORDERS]
        row(
            "40 hosts: share of the allowed rate",
            [steady_rate(r["fetches"]) * DELAY / HOSTS for r in runs],
        )
        fastest = [min(sum(gaps) / len(gaps) for gaps in host_gaps(each)) for each in runs]
        row("40 hosts: mean gap on the fastest host, s", fastest, "{:.3f}")
        for hosts in (4, HOSTS):
            stock = steady_rate(run(STOCK | NEW_PROJECT, 14, hosts)["fetches"])
            rates = [
                steady_rate(run(ours(order) | NEW_PROJECT, 14, hosts)["fetches"])
                for order in ORDERS
            ]
            row(
                f"`startproject` settings, {hosts} hosts: pages/s over stock's",
                [r / stock for r in rates],
            )


if __name__ == "__main__":
    main()
