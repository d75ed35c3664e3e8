"""The downloader middleware that saves responses, and answers with them."""

import logging
from collections.abc import Callable
from contextlib import suppress

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.utils.defer import ensure_awaitable

from scrapy_strategies.lifecycle.retries import GONE_STATUSES
from scrapy_strategies.rounds.clues import needs_download
from scrapy_strategies.rounds.history import HAS_RESPONSE
from scrapy_strategies.rounds.responses import CLASSES, MOST_BYTES, SavedResponses
from scrapy_strategies.rounds.results import Attempt
from scrapy_strategies.urls import public_url

logger = logging.getLogger(__name__)


class SavedResponseMiddleware:
    """Stands next to the downloader, so that all others treat a saved response as a download."""

    def __init__(
        self,
        crawler: Crawler,
        responses: SavedResponses,
        attempt_of: Callable[[Request], Attempt | None],
    ) -> None:
        self._responses = responses
        self._attempt_of = attempt_of
        self._has_warned = False
        # A compressed body shares nothing with a dictionary, so it is saved decoded.
        self._decoder: HttpCompressionMiddleware | None = None
        with suppress(NotConfigured):
            self._decoder = HttpCompressionMiddleware.from_crawler(crawler)
            self._decoder.stats = None

    async def process_request(self, request: Request) -> Response | None:
        attempt = self._attempt_of(request)
        if attempt is None:
            return None
        attempt.has_passed = True
        if not attempt.fetch.uses_saved_response or needs_download(request):
            return None
        response = await self._load(attempt, request)
        if response is not None:
            attempt.is_saved = True
            attempt.downloaded_in = attempt.shard.history.last_visit[attempt.row]
            request.meta["download_latency"] = 0.0
        return response

    async def process_response(self, request: Request, response: Response) -> Response:
        attempt = self._attempt_of(request)
        if attempt is None or attempt.is_saved or not attempt.has_passed:
            return response
        if response.status == 304:
            if not attempt.shard.history.flags[attempt.row] & HAS_RESPONSE:
                return response
            saved = await self._load(attempt, request)
            attempt.is_confirmed = saved is not None
            if saved and "Set-Cookie" in response.headers:  # the visit is real, and so are these
                saved.headers["Set-Cookie"] = response.headers.getlist("Set-Cookie")
            return saved or response
        is_answer = response.status < 400 or response.status in GONE_STATUSES
        if is_answer and attempt.shard.is_kept and not needs_download(request):
            # Scrapy's own middleware reports a body that cannot be decoded.
            with suppress(Exception):
                await self._pack(attempt, request, response)
        return response

    async def _pack(self, attempt: Attempt, request: Request, response: Response) -> None:
        if type(response) not in CLASSES or len(response.body) > MOST_BYTES:
            return
        if self._decoder and response.headers.get("Content-Encoding"):
            decoded = await ensure_awaitable(
                self._decoder.process_response(request, response.copy())
            )
            assert isinstance(decoded, Response)
            response = decoded
        if len(response.body) <= MOST_BYTES:
            attempt.packed = await self._responses.pack(attempt, request, response)

    async def _load(self, attempt: Attempt, request: Request) -> Response | None:
        try:
            return await self._responses.load(attempt, request)
        except Exception as error:
            attempt.shard.history.flags[attempt.row] &= ~HAS_RESPONSE
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "The saved response of %s cannot be read (%s). Such pages are downloaded.",
                    public_url(request.url),
                    error,
                )
            return None
