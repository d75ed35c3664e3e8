"""Following each request that is handed out until its items have left the pipelines."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from scrapy import Request, signals
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response
from twisted.python.failure import Failure

from scrapy_strategies.compat.closing import is_aborting
from scrapy_strategies.errors import BudgetSpent
from scrapy_strategies.lifecycle.budget import Budget
from scrapy_strategies.lifecycle.failed_pages import LOGIN_REQUIRED, FailureReport, asks_for_login
from scrapy_strategies.lifecycle.features import Hosts, Round
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.useful_items import UsefulItems


class Finisher:
    """The last step of the lifecycle, which gets the ``RequestEvents`` of the engine.

    It gives the frontier a page's links when its callback ends, and its ``Outcome`` when its
    items are through. Only then is the request done.
    """

    def __init__(
        self,
        plan: Plan,
        fetches: Fetches,
        hosts: Hosts,
        budget: Budget | None,
        schedule: Callable[[Request, Request], None],
        on_progress: Callable[[Fetch], None],
        is_saved: bool,
        round_: Round | None,
    ) -> None:
        self._crawler = plan.crawler
        self._ending = plan.ending
        self._backlog = plan.backlog
        self._fetches = fetches
        self._hosts = hosts
        self._budget = budget
        self._schedule = schedule
        self._on_progress = on_progress
        self._retries = plan.retries
        self.failures = FailureReport(is_saved)
        self._round = round_
        self._useful_items = UsefulItems(plan, fetches)
        plan.crawler.signals.connect(self._on_item_error, signals.item_error)

    def left_downloader(
        self, request: Request, result: object, hand_on: Callable[[object], None]
    ) -> None:
        fetch = self._fetches[request]
        if self._budget:
            self._budget.downloaded(fetch, result)
            if isinstance(result, Failure) and isinstance(result.value, BudgetSpent):
                result = self._retries.without_cost(request, result, fetch)
        if fetch.uses_saved_response:
            hand_on(result)
            return
        self._hosts.downloaded(fetch, request, result, hand_on)
        if fetch.is_being_judged:
            # Only a later request can show who is at fault, so the order must not wait for this.
            fetch.shard.frontier.stop_waiting_for(fetch.visit)
            self._fetches.undecided.discard(fetch)
            self._on_progress(fetch)

    def downloaded(self, request: Request, result: object) -> None:
        fetch = self._fetches[request]
        self._fetches.set_result(fetch, result)
        outcome = fetch.outcome
        if isinstance(result, Response):
            outcome.status = result.status
            if self._retries.is_error(result):
                outcome.error = LOGIN_REQUIRED if result.status == 401 else f"HTTP {result.status}"
        elif isinstance(result, Request):
            outcome.replaced, outcome.status = True, _redirect_status(request, result)
            # A start request that redirects to a login page has not failed: spiders log in so.
            is_link = outcome.status and not request.meta.get("is_start_request")
            if is_link and asks_for_login(request.url, result.url):
                outcome.error = LOGIN_REQUIRED
            elif outcome.status:
                fetch.leaves_to = result.url
        elif isinstance(result, Failure):
            if isinstance(result.value, CloseSpider):
                self.raised(request, result.value)
            elif not isinstance(result.value, IgnoreRequest):
                outcome.error = type(result.value).__name__

    async def output(self, request: Request, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Schedule requests here and now, so that their source and their order are known."""
        fetch, backlog = self._fetches[request], self._backlog
        try:
            async for each in output:
                if isinstance(each, Request):
                    self._schedule(each, request)
                    if backlog.size > backlog.limit:
                        await backlog.wait()
                elif each is not None:
                    fetch.outcome.items += 1
                    if fetch.shard.frontier.reads_outcomes:
                        self._useful_items.count(fetch, each)
                    yield each
        except BudgetSpent:
            pass
        except Exception as error:
            self.raised(request, error)
            raise
        try:
            self._add_links(fetch)
        except Exception as error:
            self._ending.crash(error)

    def raised(self, request: Request, error: BaseException) -> None:
        fetch = self._fetches[request]
        if isinstance(error, CloseSpider):
            fetch.interrupted = True
            fetch.shard.frontier.put_last(fetch.visit.page)
        elif not (fetch.outcome.error or isinstance(error, IgnoreRequest)):
            fetch.outcome.error = f"{type(error).__name__} in callback"

    def finished(self, request: Request) -> None:
        fetch = self._fetches.end(request)
        shard, visit = fetch.shard, fetch.visit
        if not (fetch.has_links or fetch.outcome.replaced):
            self._add_links(fetch)
        is_done = not (fetch.interrupted or fetch.is_cut_short or is_aborting(self._crawler))
        if self._round:
            self._round.finished(fetch, is_done=is_done)
        if not is_done:
            shard.frontier.abandon(visit)
            if fetch.is_cut_short:
                shard.frontier.skip()
        else:
            self._record_outcome(fetch)
        if fetch in self._fetches.undecided:
            self._fetches.undecided.discard(fetch)
            self._on_progress(fetch)

    def _record_outcome(self, fetch: Fetch) -> None:
        shard, outcome = fetch.shard, fetch.outcome
        if fetch.leaves_to:
            shard.frontier.leave(fetch.visit, fetch.leaves_to)
        if outcome.error:
            self.failures.add(outcome)
        shard.frontier.finish(outcome)
        shard.close(outcome)

    def _add_links(self, fetch: Fetch) -> None:
        fetch.has_links = True
        # A callback that awaited a cancelled download has not given all that it has.
        fetch.interrupted |= is_aborting(self._crawler)
        if fetch.interrupted or fetch.is_cut_short:
            return
        fetch.record_known()
        fetch.shard.add_links(fetch.visit)
        if not fetch.shard.frontier.reads_outcomes:
            self._fetches.undecided.discard(fetch)
        self._on_progress(fetch)

    def _on_item_error(self, response: object, failure: Failure) -> None:
        fetch = self._fetches.of_result(response)
        if fetch is not None and not fetch.outcome.error:
            fetch.outcome.error = f"{type(failure.value).__name__} in pipeline"


def _redirect_status(request: Request, replacement: Request) -> int:
    """Return 0 if *replacement* is no redirect."""
    reasons = replacement.meta.get("redirect_reasons", [])
    if len(reasons) <= len(request.meta.get("redirect_reasons", [])):
        return 0
    return reasons[-1] if isinstance(reasons[-1], int) else 200  # a meta refresh
