"""Real Scrapy crawls of a troubled shop, on a simulated clock."""

import asyncio
import logging
import random
import selectors
import sys
import tempfile
import time
from collections import Counter
from types import SimpleNamespace

from scrapy import signals
from scrapy.crawler import AsyncCrawlerRunner
from scrapy.exceptions import DownloadConnectionRefusedError
from scrapy.http import Headers
from scrapy.responsetypes import responsetypes
from scrapy.utils.misc import load_object

from scrapy_strategies.compat.loop import Threads
from tests import processes
from tests.shop import HOME, Shop
from tests.support import scheduler
from tests.web import Page

LATENCY, LONGEST_CRAWL = 0.1, 3000


def simulate(crawls):
    """Return the result of each crawl. Replacing the clock takes a process of its own."""
    return processes.call(run_all, crawls)


class Clock(selectors.DefaultSelector):
    """Instead of waiting, it moves on."""

    now = 1000.0

    def read(self):
        self.now += 1e-7
        return self.now

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(0)


class Trouble:
    """Begins with the request number *after*. A status of 0 refuses the connection."""

    def __init__(self, kind, status=503, retry_after=None, after=0, seed=0, **details):
        self.kind, self.status, self.retry_after = getattr(self, kind), status, retry_after
        self.after, self.seed, self.began = after, seed, None
        vars(self).update(details)

    def strikes(self, path, attempt, number):
        if number < self.after:
            return False
        self.began = self.began or time.monotonic()
        return self.kind(path, attempt, time.monotonic() - self.began)

    def away(self, path, attempt, age):
        return age < self.seconds

    def flapping(self, path, attempt, age):
        return age % (self.seconds + self.up) < self.seconds

    def bad_pages(self, path, attempt, age):
        return path in self.paths

    def flaky(self, path, attempt, age):
        return random.Random(f"{self.seed} {path} {attempt}").random() < self.share

    def bucket(self, path, attempt, age):
        tokens, then = getattr(self, "level", (self.burst, 0))
        tokens = min(tokens + (age - then) * self.rate, self.burst)
        self.level = tokens - (tokens >= 1), age
        return tokens < 1


def handler_for(crawl, log):
    web = SimpleNamespace(current=SimpleNamespace())
    shop = Shop(web, crawl.get("size", 60), crawl.get("per_list", 10))
    shop.instead = {path: Page(**page) for path, page in crawl.get("pages", {}).items()}
    troubles = [Trouble(**each) for each in crawl.get("troubles", ())]
    attempts, rng = Counter(), random.Random(0)

    class Handler:
        lazy = False

        async def download_request(self, request):
            path = request.url.removeprefix(HOME) + request.body.decode()
            attempts[path] += 1
            struck = [each for each in troubles if each.strikes(path, attempts[path], len(log))]
            web.current.sent = request.body
            page = Page(status=struck[0].status) if struck else shop(request.url.removeprefix(HOME))
            log.append((path, page.status, time.monotonic()))
            await asyncio.sleep(page.seconds or LATENCY * rng.uniform(0.8, 1.2))
            if not page.status:
                raise DownloadConnectionRefusedError
            headers = Headers({"Content-Type": "text/html", **page.headers})
            if struck and struck[0].retry_after:
                headers["Retry-After"] = struck[0].retry_after
            cls = responsetypes.from_headers(headers)
            return cls(request.url, page.status, headers, (page.body or "").encode())

        async def close(self):
            pass

    return Handler


async def run(crawl, folder):
    log, items, last_item, began = [], [], [0.0], time.monotonic()
    settings = {
        "TWISTED_REACTOR_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
        "MEMUSAGE_ENABLED": False,
        "SCHEDULER": scheduler(crawl.get("order", "ItemsFirst")),
        "DOWNLOAD_HANDLERS": {"http": handler_for(crawl, log), "https": None, "ftp": None},
        "JOBDIR": crawl.get("job") and f"{folder}/{crawl['job']}",
        "CLOSESPIDER_TIMEOUT": LONGEST_CRAWL,
    }
    runner = AsyncCrawlerRunner(settings | crawl.get("settings", {}))
    crawler = runner.create_crawler(load_object(crawl.get("spider", "tests.shop.Lists")))

    def scraped(item):
        items.append(item["sku"])
        last_item[0] = time.monotonic() - began

    crawler.signals.connect(scraped, signals.item_scraped)
    await runner.crawl(crawler)
    stats = crawler.stats.get_stats()
    return {
        "items": sorted(items),
        "requests": [(path, status, at - began) for path, status, at in log],
        "seconds": time.monotonic() - began,
        "last_item": last_item[0],
        "reason": stats["finish_reason"],
        "stats": {name: value for name, value in stats.items() if type(value) is int},
    }


def run_all(crawls):
    clock, epoch = Clock(), time.time()
    clocks = {id(time.monotonic): clock.read, id(time.time): lambda: epoch + clock.read()}
    for name, module in list(sys.modules.items()):
        if name == "time" or name.startswith("scrapy"):
            own = vars(module)
            own |= {key: clocks[id(value)] for key, value in own.items() if id(value) in clocks}

    async def run_here(self, function, *arguments):
        return function(*arguments)

    Threads.run = run_here  # the clock would race ahead of a thread
    logging.getLogger().addHandler(logging.NullHandler())
    with (
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
        tempfile.TemporaryDirectory() as folder,
    ):
        return [runner.run(run(each, folder)) for each in crawls]
