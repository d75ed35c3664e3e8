"""Kills crawls at random moments, and checks that nothing is lost: ``[KILLS]`` is 200."""

import csv
import json
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import ORDERS, heading, row
from scrapy_strategies.checkpoint.store import COMMIT_SECONDS
from tests.support import crawl_arguments, launch, random_site, wait_until
from tests.web import Page, Web, name

IN_FLIGHT = 16
# The promise is a commit at least once a second.
INTERVAL = 1.0
assert COMMIT_SECONDS < INTERVAL


def soak(order, kills, seed, directory):
    """Return kills, pages or items lost, refetches beyond the promise, and all refetches."""
    rng, web = random.Random(seed), Web()
    start, links = random_site(seed, size=kills * 130 + 50, hosts=4)
    web.pages = {page: Page(links[page], seconds=0.1) for page in links}
    feeds = [directory / "items.jsonl", directory / "items.csv"]
    more = ["-a", f"begin={start}", "-O", feeds[0], "-O", feeds[1]]
    arguments = crawl_arguments(web, order, "counting", *more, JOBDIR=directory / "job")
    runs = []
    while True:
        first = len(web.hits)
        process = launch(arguments, directory / "log")
        if len(runs) < kills:
            if rng.random() < 0.15 and runs:
                time.sleep(rng.uniform(0.5, 1.5))  # around the start
            else:
                goal = first + rng.randrange(1, 250 if kills > 5 else 120)
                wait_until(
                    lambda p=process, goal=goal: len(web.hits) >= goal or p.poll() is not None
                )
                time.sleep(rng.uniform(0, 0.05))
            process.send_signal(signal.SIGKILL)
        stopped = time.monotonic() if process.wait() else None
        time.sleep(0.05)
        runs.append((web.hits[first:], stopped))
        if stopped is None:
            break
    web.close()

    items = [json.loads(line) for line in feeds[0].read_text().splitlines()]
    with open(feeds[1], newline="") as file:
        rows = list(csv.DictReader(file, strict=True))
    assert all(each["text"] == 'two\n"lines"' for each in items + rows), "a torn record"
    found = [
        {name(hit.url) for hit in web.hits},
        *({e["page"] for e in each} for each in (items, rows)),
    ]
    lost = sum(len(links.keys() - each) for each in found)
    excess = 0
    for at, (hits, stopped) in enumerate(runs[:-1]):
        again = {hit.url for hit in hits} & {
            hit.url for later, _ in runs[at + 1 :] for hit in later
        }
        recent = sum(hit.time > stopped - INTERVAL for hit in hits)
        excess += max(0, len(again) - recent - IN_FLIGHT)
    return len(runs) - 1, lost, excess, len(web.hits) - len(links)


def main(kills=200):
    heading("Soak", ["Kills", "Lost", "Refetched beyond the promise", "Refetched in all"])
    totals, seed = {order: [0] * 4 for order in ORDERS}, 0
    while sum(total[0] for total in totals.values()) < kills:
        order, seed = ORDERS[seed % len(ORDERS)], seed + 1
        with tempfile.TemporaryDirectory() as directory:
            figures = soak(order, 12, seed, Path(directory))
        totals[order] = [sum(pair) for pair in zip(totals[order], figures, strict=True)]
    for order, total in totals.items():
        row(order, total, "{:,}")
    sys.exit(any(total[1] or total[2] for total in totals.values()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
