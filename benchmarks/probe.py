"""A scheduler alone, in a real engine that is not running: ``python -m benchmarks.probe JSON``."""

import asyncio
import gc
import json
import sys
import time
from functools import partial
from pathlib import Path

from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.link import Link
from scrapy.spiders import CrawlSpider, Rule

from benchmarks.race import STEP, reporter


class Rules(CrawlSpider):
    name = "probe"
    rules = [Rule()]


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


class Probe:
    async def open(self, settings, report):
        self.report = report
        quiet = {"TWISTED_REACTOR_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}
        self.crawler = crawler = Crawler(Rules, quiet | settings)
        crawler.spider = crawler._create_spider()
        crawler._apply_settings()
        crawler.engine = ExecutionEngine(crawler)
        await crawler.engine.open_spider_async(close_if_idle=False)
        self.scheduler = crawler.engine.scheduler
        self.finisher = (
            hasattr(self.scheduler, "_dispatcher") and self.scheduler._dispatcher.finisher
        )
        if self.finisher:
            async for _ in crawler.engine._start:
                pass
        self.made = 0
        self.response = Response("http://host.test/")

    def requests(self, count, hosts):
        """Return requests as a CrawlSpider makes them: 65-byte URLs, and 20 to a Referer."""
        made = []
        for n in range(self.made, self.made + count):
            url = f"http://www.host{n % hosts:05}.test/catalogue/category/product-{n:09}.html"
            request = self.crawler.spider._build_request(0, Link(url, f"Product number {n}"))
            request.headers["Referer"] = f"http://www.host.test/catalogue/{n // 20:034}"
            request.meta["depth"], request.parent_id = 3, (1 << 100) + n // 20
            made.append(request)
        self.made += count
        return made[::-1]

    async def put(self, count, hosts):
        """Return the seconds spent in the scheduler, and in what it does between requests."""
        seconds = 0.0
        for done in range(0, count, 1000):
            self.report(STEP * (100 * (done + 1000) // count - 100 * done // count))
            requests = self.requests(min(1000, count - done), hosts)
            began = self.clock()
            while requests:
                self.scheduler.enqueue_request(requests.pop())
            if self.finisher:
                self.scheduler._job.home.peek(None)  # sorts them in, as the engine's call would
            await asyncio.sleep(0)
            seconds += self.clock() - began
        return seconds

    async def take(self, count):
        """Return the seconds in next_request, and with the work of ours when a request ends."""
        taking, began = 0.0, self.clock()
        for done in range(count):
            asked = self.clock()
            request = self.scheduler.next_request()
            taking += self.clock() - asked
            if self.finisher:
                hand_on = partial(self.finisher.downloaded, request)
                self.finisher.left_downloader(request, self.response, hand_on)
                self.finisher.finished(request)
            if not done % (count // 100):
                self.report(STEP)
                await asyncio.sleep(0)
        return taking / count, (self.clock() - began) / count


async def main(job):
    probe = Probe()
    # A contender in a race is paused at times, so it goes by CPU time.
    probe.clock = time.process_time if "progress" in job else time.perf_counter
    began = time.perf_counter()
    empty = resident_bytes()
    await probe.open(job["settings"], reporter(job))
    figures = {"open_seconds": time.perf_counter() - began, "resumed": len(probe.scheduler)}
    figures["resumed_bytes"] = resident_bytes() - empty
    if count := job.get("put"):
        before = resident_bytes()
        figures["in"] = await probe.put(count, job["hosts"]) / count
        await asyncio.sleep(job.get("settle", 0))
        figures["bytes"] = (resident_bytes() - before) / count
    if count := job.get("take"):
        figures["out"], figures["out_and_done"] = await probe.take(count)
    await probe.crawler.engine.close_async()
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
