"""Spiders and components for the tests of feeds and stops."""

import asyncio
import os
import signal
import time

from scrapy import signals
from scrapy.exporters import JsonLinesItemExporter
from scrapy.extensions.feedexport import FeedExporter, FeedSlot

from tests.spiders import Follow
from tests.web import name


class Texts(Follow):
    """Its items have line breaks and quotes."""

    name = "texts"
    #: Makes each item this much longer.
    padding = 0
    #: The process is killed as soon as this many items have been exported.
    last = 0
    change = None

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        spider = super().from_crawler(crawler, *args, **kwargs)
        change_scrapy(spider.change)
        return spider

    async def start(self):
        self.crawler.signals.connect(self.count, signals.item_scraped)
        async for request in super().start():
            yield request

    def count(self):
        if self.crawler.stats.get_value("item_scraped_count") == int(self.last):
            os.kill(os.getpid(), signal.SIGKILL)

    def item(self, response):
        return {"page": name(response.url), "text": 'twö\n"lines"' + "x" * int(self.padding)}


class Mixed(Texts):
    """Pages whose names end in 1, 2 or 3 are requested with a lambda."""

    name = "mixed"

    def request(self, response, href):
        unsaveable = href[-1] in "123"
        return response.follow(href, (lambda page: self.parse(page)) if unsaveable else self.parse)


class ThreadedPipeline:
    async def process_item(self, item):
        await asyncio.to_thread(time.sleep, 0.05)
        return item


class BrokenEnding(JsonLinesItemExporter):
    def finish_exporting(self):
        raise RuntimeError("no ending")


class Unreachable:
    """A remote storage whose upload fails."""

    supported_modes = frozenset({"overwrite"})

    def __init__(self, uri, *, feed_options=None):
        pass

    def open(self, spider):
        return open(os.devnull, "wb")

    def store(self, file):
        file.close()
        raise ConnectionError("the bucket is away")


def change_scrapy(change):
    """Have this process's Scrapy open feeds without the methods that are hooked."""
    if change == "start_exporting":
        FeedSlot.start_exporting = _fixed(FeedSlot.start_exporting)
    elif change == "never_called":
        FeedExporter._start_new_batch = _fixed(FeedExporter._start_new_batch)
    elif change == "missing":
        del FeedExporter._start_new_batch


def _fixed(method):
    """Return *method* in a form that an attribute of the instance cannot replace."""
    return property(method.__get__, lambda instance, replacement: None)
