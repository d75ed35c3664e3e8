"""Kills crawls at random moments, and checks that nothing is lost: ``[KILLS]`` is 200.

``troubles [CRAWLS]`` adds outages, rate limits, and passing errors in callbacks and pipelines.
"""

import csv
import json
import random
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import ORDERS, heading, row
from scrapy_strategies.checkpoint.store import COMMIT_SECONDS
from tests.support import crawl_arguments, launch, random_site, read_pages, scrapy, wait_until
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


class Troubles:
    """A site whose hosts go away for a while, and some of whose pages fail at first."""

    def __init__(self, links, rng, longest_outage):
        self._links, self._rng = links, rng
        self._failing = {
            page: rng.choice(["callback", "pipeline"]) for page in rng.sample(list(links), 20)
        }
        self._hits = 0
        #: At which request each outage begins, how long it lasts, and its status.
        lengths = [longest_outage, *(rng.uniform(1, longest_outage / 2) for _ in range(3))]
        self._outages = {
            rng.randrange(20, len(links)): (each, rng.choice([429, 503])) for each in lengths
        }
        self._away = {}
        self.outages = len(self._outages)

    def __call__(self, page):
        host, now = page.partition("/")[0], time.monotonic()
        self._hits += 1
        if self._hits in self._outages:
            seconds, status = self._outages[self._hits]
            self._away[host] = now + seconds, status
        until, status = self._away.get(host, (0, 0))
        if now < until:
            return Page(status=status, headers={"Retry-After": 2} if status == 429 else {})
        return Page(self._links[page], headers={"Fail": self._failing.pop(page, "")}, seconds=0.1)


def troubled_soak(order, kills, seed, directory, longest_outage=60):
    """Return kills, outages, the runs after the last kill, and the items lost."""
    rng, web = random.Random(seed), Web()
    start, links = random_site(seed, size=kills * 100 + 100, hosts=4)
    web.pages = Troubles(links, rng, longest_outage)
    feed, job = directory / "items.jsonl", directory / "job"
    settings = {"JOBDIR": job, "ITEM_PIPELINES": json.dumps({"tests.spiders.UnwellPipeline": 1})}
    arguments = crawl_arguments(
        web, order, "unwell", "-a", f"begin={start}", "-O", feed, **settings
    )
    killed = runs = 0
    for _ in range(kills):
        process, goal = launch(arguments, directory / "log"), len(web.hits) + rng.randrange(1, 150)
        wait_until(lambda p=process, goal=goal: len(web.hits) >= goal or p.poll() is not None, 200)
        process.kill()
        killed += bool(process.wait())
    while not runs or (
        runs < 10 and json.loads(scrapy("strategies", "status", job, "--json").stdout)["failed"]
    ):
        assert launch(arguments, directory / "log").wait() == 0
        runs += 1
    web.close()
    return killed, web.pages.outages, runs, len(links.keys() - set(read_pages(feed)))


def troubles(crawls=6):
    def one(seed):
        with tempfile.TemporaryDirectory() as directory:
            return troubled_soak(ORDERS[seed % len(ORDERS)], 6, seed, Path(directory))

    heading("Soak with troubles", ["Kills", "Outages", "Runs after the last kill", "Lost"])
    with ThreadPoolExecutor(len(ORDERS)) as pool:  # they mostly wait
        results = list(pool.map(one, range(crawls)))
    row(f"{crawls} crawls", map(sum, zip(*results, strict=True)), "{:,}")
    sys.exit(any(each[-1] for each in results))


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
    part = troubles if "troubles" in sys.argv else main
    part(*(int(each) for each in sys.argv[1:] if each != "troubles"))
