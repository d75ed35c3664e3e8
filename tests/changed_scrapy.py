"""Extensions that change Scrapy, or what it runs on, inside one crawl's process."""

import sqlite3
import time

from scrapy import Request
from scrapy.core.downloader.handlers import DownloadHandlers
from scrapy.core.engine import ExecutionEngine
from scrapy.core.scraper import Scraper
from scrapy.extensions.spiderstate import SpiderState
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future


class Renamed:
    """Scrapy's own code calls a method under a new name, and the old name is left unused."""

    owner = name = None

    def __init__(self):
        method = getattr(self.owner, self.name)
        # A property with a setter hides whatever is assigned to the instance.
        setattr(self.owner, self.name, property(method.__get__, lambda *_: None))


class UnusedDownloadHook(Renamed):
    owner, name = ExecutionEngine, "_handle_downloader_output"


class UnusedOutputHook(Renamed):
    owner, name = Scraper, "handle_spider_output_async"


class UnusedErrorHook(Renamed):
    owner, name = Scraper, "_handle_spider_error"


class UnusedTransferHook(Renamed):
    owner, name = DownloadHandlers, "download_request_async"


class UnusedLoadHook(Renamed):
    owner, name = SpiderState, "_load_state"


class UnusedPersistHook(Renamed):
    owner, name = SpiderState, "_persist_state"


class UnusedStartHook:
    def __init__(self):
        def keep_first(engine, start):
            if start is None or vars(engine).get("start_output") is None:
                engine.start_output = start

        ExecutionEngine._start = property(lambda engine: engine.start_output, keep_first)


class CoroutineDownloadHook:
    def __init__(self):
        handle = ExecutionEngine._handle_downloader_output

        async def handle_async(engine, result, request):
            await maybe_deferred_to_future(handle(engine, result, request))

        def start_one(engine):
            if (request := engine.scheduler.next_request()) is None:
                return False
            engine._slot.add_request(request)
            download = engine._download(request)
            download.addBoth(
                lambda got: deferred_from_coro(engine._handle_downloader_output(got, request))
            )
            download.addBoth(lambda _: engine._remove_request(None, request))
            download.addBoth(lambda _: engine._slot and engine._slot.nextcall.schedule())
            return True

        ExecutionEngine._handle_downloader_output = handle_async
        ExecutionEngine._start_scheduled_request = start_one


class MissingHook:
    def __init__(self):
        del Scraper.handle_spider_output_async


class NoDownloadSlots:
    def __init__(self):
        crawl = ExecutionEngine.crawl

        def crawl_without_slots(engine, request: Request):
            vars(engine.downloader).pop("slots", None)
            crawl(engine, request)

        ExecutionEngine.crawl = crawl_without_slots


class OldSqlite:
    """Before 3.32, SQLite took 999 variables in a statement."""

    def __init__(self):
        connect = sqlite3.connect

        def connect_with_limit(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
            return connection

        sqlite3.connect = connect_with_limit


class BusyMachine:
    """A worker's threads are slow: to load a shard, and to begin a commit."""

    def __init__(self):
        from scrapy_strategies.cluster.job import SharedJob
        from scrapy_strategies.cluster.worker import Worker

        load, write = SharedJob._load, Worker._write
        SharedJob._load = lambda *arguments: (load(*arguments), time.sleep(0.2))[0]
        Worker._write = lambda *arguments: time.sleep(0.3) or write(*arguments)
