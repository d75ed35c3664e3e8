"""Logging in again on a resume."""

import math
from time import monotonic

from scrapy import Request

from scrapy_strategies.compat.downloader import downloads_of
from scrapy_strategies.frontier.frontier import FIRST_STARTS
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.starts import StartReader

# Saved requests wait for no more than this many requests and seconds of logging in.
MOST_REQUESTS, MOST_SECONDS = FIRST_STARTS, 60.0


class Logins:
    """Runs a resumed job's login before its saved requests.

    Under Scrapy, a start request runs again on a resume if it has ``dont_filter``, and goes first
    if it outranks the saved ones. Such a request is taken for a login, and so is each redirect,
    retry, form or unfiltered request that follows from it. They stay in this process, which may
    need more of the login than its cookies.
    """

    def __init__(self, plan: Plan, job: Job, starts: StartReader, fetches: Fetches) -> None:
        self._job = job
        self._starts = starts
        self._fetches = fetches
        self._downloads = downloads_of(plan.crawler)
        # DEPTH_PRIORITY puts every link below a start request of plain priority.
        is_by_depth = plan.crawler.settings.getint("DEPTH_PRIORITY") > 0
        self._least_priority: float = 0 if is_by_depth else 1
        if job.starts_again_with_cookies:
            self._least_priority = -math.inf
        self._requests_left = MOST_REQUESTS if job.is_resumed else 0
        self._deadline: float | None = None
        self._tickets: set[int] = set()

    def includes(self, request: Request, source: Fetch | None, is_start: bool) -> bool:
        """Whether an admitted request is part of the login."""
        if not self._requests_left:
            return False
        if source is None:
            return is_start and request.dont_filter and request.priority >= self._least_priority
        if not source.is_login:
            return False
        if source.outcome.replaced:  # a redirect; or a retry, until saved requests have begun
            return source.outcome.status > 0 or self._job.is_logging_in
        return request.dont_filter or request.method != "GET"

    def add(self, ticket: int) -> None:
        self._requests_left -= 1
        self._tickets.add(ticket)

    def handed_out(self, fetch: Fetch) -> None:
        fetch.is_login = fetch.visit.ticket in self._tickets and fetch.shard is self._job.home
        if self._job.after_login and not fetch.is_login:
            callback, self._job.after_login = self._job.after_login, None
            callback()

    def is_running(self) -> bool:
        """Whether saved requests have to wait."""
        job, starts = self._job, self._starts
        if not job.is_logging_in:
            return False
        self._deadline = self._deadline or monotonic() + MOST_SECONDS
        is_inline = not starts.finished and self._downloads.active() > 0
        # Nothing else has been handed out, so any request in progress is part of the login.
        is_running = self._fetches or job.home.urgent or is_inline or starts.is_flowing()
        job.is_logging_in = bool(is_running) and monotonic() < self._deadline
        return job.is_logging_in
