"""Whatever stops a job, and however often, it ends with the items of stock Scrapy."""

import json
import random
import signal
import time

import pytest

from tests.feed_support import Project, contents, items_in
from tests.support import STOCK, crawl_arguments, random_site, scrapy, wait_until
from tests.web import Page, redirect

PAGES = 200
STOPS = [[signal.SIGKILL], [signal.SIGKILL], [signal.SIGINT], [signal.SIGINT, signal.SIGINT]]
SETTINGS = {
    "ITEM_PIPELINES": json.dumps({"tests.feed_spiders.ThreadedPipeline": 1}),
    "CONCURRENT_REQUESTS": 4,
}
OTHER_FILES = {
    "notes.txt": b"no line break",
    "other.csv": b'page,text\r\ntheirs,"unfinished\r\n',
    "w0-3.jsonl": b'{"page": "in the way of a batch"}',
    "w0-2.json": b'[{"page": "in the way of a batch"}',
}


def feeds(worker):
    return {
        f"w{worker}.csv": {"mode": "overwrite"},
        f"w{worker}.jl": {"mode": "append"},
        f"w{worker}-%(batch_id)d.jsonl": {"mode": "create", "batch_item_count": 7},
        f"w{worker}-%(batch_id)d.json": {"mode": "create", "batch_item_count": 9},
        f"w{worker}-%(batch_time)s.batch.csv": {"mode": "overwrite", "batch_item_count": 11},
    }


def distinct_items(paths):
    return {tuple(item.items()) for item in items_in(*paths)}


def site_with_redirects(rng):
    start, links = random_site(rng.random(), size=PAGES, hosts=4)
    pages = {page: Page(links[page]) for page in links}
    for number, page in enumerate(rng.sample(sorted(pages), PAGES // 8)):
        target = f"h{rng.randrange(4)}/moved{number}"
        pages[target], pages[page] = pages[page], redirect(target)
    return start, pages


@pytest.mark.parametrize(("kind", "seed"), [("jobdir", 1), ("workers", 2)])
def test_any_stops_end_with_stock_items_and_spare_other_files(request, web, spawn, kind, seed):
    rng, project = random.Random(seed), Project(request, kind)
    start, web.pages = site_with_redirects(rng)
    begin = "-a", f"begin={start}"
    stock_feed = project.folder.parent / "stock.jsonl"
    modules = {"SPIDER_MODULES": "tests.feed_spiders"}
    scrapy(*crawl_arguments(web, STOCK, "mixed", *begin, "-O", stock_feed, **modules))
    expected = distinct_items([stock_feed])
    assert len(expected) == PAGES
    for page in web.pages.values():
        page.seconds = 0.04
    for name, data in OTHER_FILES.items():
        (project.folder / name).write_bytes(data)

    def launch(worker):
        arguments = project.arguments("mixed", feeds(worker), *begin, **SETTINGS)
        return spawn(arguments, **project.options)

    processes = [launch(worker) for worker in range(2 if kind == "workers" else 1)]
    for stop in rng.sample(STOPS, len(STOPS)):
        worker = rng.randrange(len(processes))
        feed = project.folder / f"w{worker}.jl"
        goal = len(web.hits) + rng.randint(10, 30)
        size = feed.stat().st_size if feed.exists() else 0

        def is_at_work(feed=feed, size=size, goal=goal, process=processes[worker]):
            has_written = feed.exists() and feed.stat().st_size > size
            return (has_written and len(web.hits) >= goal) or process.poll() is not None

        wait_until(is_at_work)
        time.sleep(rng.random() / 10)
        for each in stop:
            processes[worker].send_signal(each)
            time.sleep(0.02)
        processes[worker].wait(60)
        processes[worker] = launch(worker)
    log = project.folder.parent / "log"
    assert [process.wait(90) for process in processes] == [0] * len(processes), log.read_text()

    files = contents(project.folder)
    assert OTHER_FILES.items() <= files.items()
    unread = files.keys() - OTHER_FILES.keys()
    for pattern in ("w?.csv", "w?.jl", "w?-*.jsonl", "w?-*.json", "w?-*.batch.csv"):
        paths = [path for path in project.folder.glob(pattern) if path.name in unread]
        assert distinct_items(paths) == expected, pattern
        unread -= {path.name for path in paths}
    assert not unread
