"""One timed crawl: ``python -m benchmarks.spiders JSON`` prints its figures as JSON."""

import asyncio
import json
import random
import re
import sys
import time
from pathlib import Path

import scrapy
from scrapy import signals
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.spiders import CrawlSpider, Rule
from scrapy.utils.misc import load_object

from benchmarks.race import END, STEP, reporter


class ViaProxy:
    def __init__(self, proxy):
        self.proxy = proxy

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["BENCH_PROXY"])

    def process_request(self, request):
        request.meta["proxy"] = self.proxy


def item(response):
    title = response.xpath("/html/head/title/text()").get()
    return {"url": response.url.partition("#")[0], "title": title}


class Rules(CrawlSpider):
    name = "rules"

    def __init__(self, first, inside="", extractor="scrapy.linkextractors.LinkExtractor"):
        self.start_urls = [first]
        links = load_object(extractor)(allow="^" + re.escape(inside))
        self.rules = [Rule(links, callback="parse_page", follow=True)]
        super().__init__()

    def parse_page(self, response):
        yield item(response)


class Follow(scrapy.Spider):
    name = "follow"
    inside = ""

    async def start(self):
        yield scrapy.Request(self.first)

    def parse(self, response):
        if isinstance(response, scrapy.http.HtmlResponse):
            yield item(response)
            for href in response.css("a::attr(href)").getall():
                if response.urljoin(href).startswith(self.inside):
                    yield response.follow(href, self.parse)


class Gathering(Follow):
    async def start(self):
        import redis  # not at the top, where every crawl would pay for it

        client = redis.Redis.from_url(self.settings["STRATEGY_REDIS_URL"])
        while len(client.keys(f"*{self.settings['STRATEGY_JOB']}}}:lease:*")) < self.workers:
            await asyncio.sleep(0.05)
        yield scrapy.Request(self.first)


class StartList(Follow):
    name = "list"
    hosts = 1

    async def start(self):
        for number in range(self.pages):
            yield scrapy.Request(f"http://h{number % self.hosts}.test/leaf/{number}")


class Healthy(Follow):
    async def start(self):
        for url in self.urls:
            yield scrapy.Request(url)

    def parse(self, response):
        if "live" in response.url:
            yield item(response)


class SharedText(Follow):
    text = random.Random(0).randbytes(150_000).hex()

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.leaf, cb_kwargs={"text": self.text})

    def leaf(self, response, text):
        yield item(response)


class LargeState(Follow):
    def parse(self, response):
        if not self.state:
            self.state.update({f"{self.first}?{n}": {"price": n} for n in range(100_000)})
        self.state[response.url] = {"price": 0}
        return super().parse(response)


def own_figure(file, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[1])


def main():
    job = json.loads(sys.argv[1])
    settings = {
        "LOG_LEVEL": "WARNING",
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
        **job["settings"],
    }
    if "BENCH_PROXY" in settings:
        settings["DOWNLOADER_MIDDLEWARES"] = {ViaProxy: 10}
    process = AsyncCrawlerProcess(settings)
    crawler = process.create_crawler(globals()[job["spider"]])
    items, fetches, started, report = [], [], {}, reporter(job)

    def scraped(item):
        items.append(item)

    def received(response):
        report(STEP)
        started.setdefault("cpu", time.process_time())
        now = time.time()
        fetches.append((now, response.url, now - response.meta.get("download_latency", 0)))

    def tick():
        now = time.perf_counter()
        steps[0] = max(steps[0], now - (due[0] or now))
        due[0] = now + 0.01
        asyncio.get_running_loop().call_later(0.01, tick)

    steps, due = [0.0], [0.0]
    if settings.get("BENCH_TIMES_STEPS"):
        crawler.signals.connect(tick, signals.engine_started)
    crawler.signals.connect(scraped, signals.item_scraped)
    crawler.signals.connect(received, signals.response_received)
    process.crawl(crawler, **job["arguments"])
    began = time.time()
    report(STEP)
    process.start()
    report(END)
    stats = crawler.stats.get_stats()
    print(
        json.dumps(
            {
                "seconds": time.time() - began,
                "cpu_seconds": time.process_time(),
                "startup_seconds": started.get("cpu"),
                "longest_step": steps[0],
                "peak_mb": own_figure("status", "VmHWM") / 1000,
                "written_mb": own_figure("io", "wchar") / 1e6,
                "items": sorted(items, key=repr),
                "fetches": fetches,
                "stats": stats,
            },
            default=str,
        )
    )


if __name__ == "__main__":
    main()
