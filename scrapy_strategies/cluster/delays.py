"""Keeping a download delay across all workers."""

import redis
from scrapy import Request
from scrapy.http import Response

from scrapy_strategies.cluster.job import SharedJob
from scrapy_strategies.cluster.server import RedisJob
from scrapy_strategies.compat.downloader import Download, Downloads
from scrapy_strategies.compat.loop import Threads, sleep


class SharedDelays:
    """Lets each request to a slot with a delay wait for its turn among all workers.

    Owning a site is not enough: any worker may download its images, or make an inline request.
    """

    def __init__(self, job: SharedJob, server: RedisJob, worker: str, downloads: Downloads) -> None:
        self._downloads = downloads
        self._job = job
        self._server = server
        self._worker = worker
        self._threads = Threads(4)

    async def transfer(self, request: Request, download: Download) -> Response:
        delay = self._downloads.shared_delay(request)
        if delay is not None:
            await self._wait(*delay)
        return await download(request)

    async def _wait(self, slot: str, delay: float, shortest: float) -> None:
        reserve = self._server.reserve
        try:
            seconds = await self._threads.run(reserve, self._worker, slot, delay, shortest)
        except redis.RedisError:  # assume that every other worker wants a turn too
            seconds = delay * (len(self._job.overview.workers) - 1)
        if seconds > 0:
            await sleep(seconds)

    def close(self) -> None:
        self._threads.shutdown(wait=False)
