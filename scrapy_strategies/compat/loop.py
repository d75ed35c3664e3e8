"""Waiting on Scrapy's event loop, which is asyncio's or a Twisted reactor."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from scrapy.utils.asyncio import call_later, is_asyncio_available
from twisted.internet.defer import Deferred


async def sleep(seconds: float) -> None:
    if is_asyncio_available():
        await asyncio.sleep(seconds)
    else:
        over: Deferred[None] = Deferred(lambda _: timer.cancel())
        timer = call_later(seconds, over.callback, None)
        await over


class Threads(ThreadPoolExecutor):
    """Runs blocking calls off the event loop. Pipelines can keep Scrapy's own pool busy."""

    def __init__(self, count: int = 1) -> None:
        super().__init__(count, thread_name_prefix="scrapy-strategies")

    async def run[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        future = self.submit(function, *arguments)
        if is_asyncio_available():
            return await asyncio.wrap_future(future)
        from twisted.internet import reactor  # importing it installs one

        done: Deferred[None] = Deferred()
        future.add_done_callback(lambda _: reactor.callFromThread(done.callback, None))
        await done
        return future.result()
