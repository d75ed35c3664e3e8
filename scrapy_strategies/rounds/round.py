"""A running round: the lifecycle's ``Round``, which joins the parts of this package."""

import logging
import math
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, cast

from scrapy import Request, signals
from scrapy.utils.asyncio import create_looping_call

from scrapy_strategies.compat.closing import is_aborting
from scrapy_strategies.compat.downloader import add_last_middleware, downloads_of
from scrapy_strategies.compat.engine import wake
from scrapy_strategies.compat.pipelines import before_pipelines_close, expect_items
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.lifecycle.exactness import PATIENCE_SECONDS
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.links import callback_name
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.lifecycle.shard import Shard
from scrapy_strategies.lifecycle.starts import MOST_WAITING, StartReader
from scrapy_strategies.paths import path_for
from scrapy_strategies.rounds import alarm, results
from scrapy_strategies.rounds.changes import Evidence
from scrapy_strategies.rounds.clues import (
    IS_RETRY,
    IS_START,
    NEEDS_DOWNLOAD,
    Clues,
    LinkReader,
    hint,
    needs_download,
    values_hint,
)
from scrapy_strategies.rounds.forecast import LISTS_SHARE
from scrapy_strategies.rounds.history import LEADS_ON
from scrapy_strategies.rounds.items import PlainItems, StoredItem, compared, digest
from scrapy_strategies.rounds.middleware import SavedResponseMiddleware
from scrapy_strategies.rounds.report import Report
from scrapy_strategies.rounds.responses import SavedResponses
from scrapy_strategies.rounds.results import Attempt
from scrapy_strategies.rounds.sorter import Sorter
from scrapy_strategies.rounds.summary import ENDS, ROUND_FAILED, Rounds, Summary
from scrapy_strategies.rounds.tables import GIVEN, RoundStore
from scrapy_strategies.rounds.tally import Totals

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
# With the budget spent, a start() that gives nothing for this long is not waited for.
_START_PATIENCE_SECONDS = 5.0
# After these the job is not as this run has left it, so there is nothing to compare.
_UNSAVED = "job_not_saved", "scheduler_error", "shard_unreadable"


def _sorter(shard: Shard) -> Sorter:
    return cast("Sorter", shard.sorter)


class RunningRound:
    def __init__(
        self, plan: Plan, job: Job, fetches: Fetches, store: RoundStore, rounds: Rounds
    ) -> None:
        self._plan, self._job, self._fetches = plan, job, fetches
        self._store, self._rounds = store, rounds
        self._options = options = plan.options
        crawler = plan.crawler
        path = options.changes and path_for("STRATEGY_CHANGES", options.changes, plan.spider)
        self._report = Report(plan, store, rounds, path or None)
        self._downloads = downloads_of(crawler)
        self._items = PlainItems(options.ignore_fields)
        self._attempts: dict[Fetch, Attempt] = {}
        self._is_accepted = options.accept_round == rounds.labels[-1]
        self._has_sampled = False
        self._progress_at = monotonic()
        self._ticks = create_looping_call(self._tick)
        middleware = SavedResponseMiddleware(crawler, SavedResponses(store), self._attempt_of)
        if not add_last_middleware(crawler, middleware):
            raise StrategyError(
                "STRATEGY_ROUND needs a DOWNLOADER that runs downloader middlewares."
            )
        before_pipelines_close(crawler, self._close)
        crawler.signals.connect(self._on_opened, signals.spider_opened)
        crawler.signals.connect(self._on_item, signals.item_scraped)
        crawler.signals.connect(self._on_idle, signals.spider_idle)

    # Admitting

    def clues(self, request: Request, source: Fetch | None) -> Clues:
        self._progress_at = monotonic()
        lastmod = card = 0
        bits = IS_START
        if source is not None:
            attempt = self._attempts[source]
            attempt.has_queued = True
            attempt.has_links_first |= not source.outcome.items
            is_retry = source.outcome.replaced and request.url == source.visit.url
            is_retry |= source.outcome.replaced and not source.outcome.status
            if source.outcome.replaced:  # a redirect or a retry stands for its source
                lastmod, _, card, _, bits = attempt.shard.clues(source.visit.ticket)
                bits = bits & ~IS_RETRY | IS_RETRY * is_retry
            else:
                lastmod, card, bits = attempt.links.read(request.url)
            if request.dont_filter and not is_retry:  # the links alone may not show this step
                attempt.shard.history.flags[attempt.row] |= LEADS_ON
        values = values_hint(request, self._options.ignore_fields)
        bits |= NEEDS_DOWNLOAD * needs_download(request)
        return Clues(lastmod, values, card, hint(callback_name(request)), bits)

    # Dispatching

    def choose(
        self, best_download: Callable[[], tuple[Shard, int]] | None, starts: StartReader
    ) -> tuple[Shard, int]:
        job, downloads = self._job, self._downloads
        self._advance(starts)
        # Downloads leave one place free, so that saved responses never wait for them.
        is_nearly_full = 1 < downloads.concurrency <= downloads.active() + 1
        saved = partial(job.peek, lambda shard: _sorter(shard).peek_saved())
        for peek in (saved, best_download, saved)[not is_nearly_full :]:
            shard, ticket = peek() if peek else (job.home, 0)
            if ticket:
                _sorter(shard).take(ticket)
                return shard, ticket
        return job.home, 0

    def has_answers_left(self, starts: StartReader) -> bool:
        self._advance(starts)
        totals = self._totals()
        urgent = sum(len(shard.urgent) for shard in self._job.shards)
        if totals["active"] > urgent or self._store.has_unread_requests():
            return True
        is_endless = totals["set_aside"] > max(MOST_WAITING, totals["known"] - totals["set_aside"])
        is_silent = monotonic() - self._progress_at > _START_PATIENCE_SECONDS
        return not (starts.finished or is_endless or is_silent or self._rounds.number == 1)

    def handed_out(self, fetch: Fetch, request: Request) -> None:
        sorter = _sorter(fetch.shard)
        shard = sorter.round
        fetch.uses_saved_response, fetch.link_urls = sorter.is_saved(fetch.visit.ticket), {}
        if fetch.uses_saved_response:  # these can come much faster than their items
            expect_items(self._plan.crawler)
        row, links = shard.row(fetch.visit.page), LinkReader(fetch)
        shard.history.last_asked[row] = shard.number
        self._attempts[fetch] = Attempt(
            fetch, shard, row, callback_name(request), shard.number, links
        )

    def _advance(self, starts: StartReader) -> None:
        sorters = [_sorter(shard) for shard in self._job.shards]
        budget = self._options.budget
        left = budget - self._job.downloads() if budget else math.inf
        deferring = [each for each in sorters if each.has_deferred]
        if deferring and self._has_no_list_left(starts):
            for sorter in deferring:
                sorter.release(left)
        elif deferring:  # the items that they hold back must not count as a drought
            expect_items(self._plan.crawler)
        has_more = any([each.queue_revisits() for each in sorters])  # noqa: C419
        # A request in the downloader may yet be ignored, and give its share of the budget back.
        if left <= 0 and all(
            each.uses_saved_response or each.result for each in self._fetches.values()
        ):
            for shard in self._job.shards:
                shard.leave_out_over_budget()
                has_more |= _sorter(shard).do_without_downloads()
        if has_more:
            wake(self._plan.crawler)

    def _has_no_list_left(self, starts: StartReader) -> bool:
        # A callback may be waiting for a deferred request, which is waiting for that callback.
        is_stuck = monotonic() - self._progress_at > PATIENCE_SECONDS
        if is_stuck and self._fetches and not self._downloads.active():
            return True
        if any(_sorter(shard).first_left for shard in self._job.shards) or starts.is_flowing():
            return False
        return not (self._totals()["first"] or self._store.has_unread_requests())

    # Finishing

    def finished(self, fetch: Fetch, *, is_done: bool) -> None:
        self._progress_at = monotonic()
        attempt = self._attempts.pop(fetch)
        _sorter(fetch.shard).ended(fetch.visit.ticket)
        if is_done:
            counts = attempt.shard.tally["counts"]
            lost = counts.get("pages_lost", 0)
            results.record(attempt)
            self._plan.backlog.size += len(attempt.packed.data) if attempt.packed else 0
            if counts.get("pages_lost", 0) > lost:
                self._check_alarm(self._totals())

    def _attempt_of(self, request: Request) -> Attempt | None:
        fetch = self._fetches.get(request)
        return self._attempts[fetch] if fetch else None

    def _on_item(self, item: Any, response: object) -> None:
        fetch = self._fetches.of_result(response)
        try:
            fields = self._items.fields(item)
            stored = StoredItem(bytes(8), self._rounds.number, 0, type(item).__name__, "", fields)
            if fetch is not None:
                attempt = self._attempts[fetch]
                stored = stored._replace(
                    page=attempt.page_id,
                    downloaded_in=attempt.downloaded_in,
                    callback=attempt.callback,
                )
                if not attempt.is_saved:
                    attempt.digest += digest(compared(fields, self._options.ignore_fields))
                    attempt.digest &= 0xFFFFFFFF
            key, data = stored.row()
        except Exception as error:
            logger.exception("An item cannot be stored in the job, and so its page has failed.")
            if fetch is not None:
                fetch.outcome.error = f"{type(error).__name__} in item"
            return
        _sorter(fetch.shard if fetch else self._job.home).round.rows[GIVEN][key] = data
        self._plan.backlog.size += len(data)

    # Watching and ending

    def _totals(self) -> Totals:
        own = [_sorter(shard).tally() for shard in self._job.shards]
        return Totals([*own, *self._store.other_tallies()])

    def _on_opened(self) -> None:
        self._ticks.start(_TICK_SECONDS, now=False)

    def _tick(self) -> None:
        """Follow the other workers, and what only time can end."""
        totals = self._totals()
        self._check_alarm(totals)
        for name, value in totals.page_figures().items():
            self._plan.crawler.stats.set_value(f"strategy/{name}", value)
        if totals["set_aside"] or totals["active"]:
            wake(self._plan.crawler)

    def _check_alarm(self, totals: Totals) -> None:
        if self._is_accepted or not totals["pages_lost"] or self._plan.ending.is_closing:
            return
        giving = self._rounds.last_ended.giving or totals["known"]
        most_tried = min(giving, self._options.budget or giving)
        if alarm.is_clear(totals, most_tried):
            self._plan.ending.fail(ROUND_FAILED)
        elif alarm.is_suspicious(totals) and not self._has_sampled:
            for shard in self._job.shards:
                self._has_sampled |= _sorter(shard).sample(alarm.SAMPLE_SIZE, most_tried / 4)

    def _has_failed(self, totals: Totals) -> bool:
        return not self._is_accepted and alarm.has_failed(totals)

    def _on_idle(self) -> None:
        if self._has_failed(self._totals()):
            self._plan.ending.fail_if_closing(ROUND_FAILED)

    async def _close(self, reason: str) -> None:
        plan, ending = self._plan, self._plan.ending
        if self._ticks.running:
            self._ticks.stop()
        await plan.backlog.wait_until_saved()
        if ending.failure in _UNSAVED or is_aborting(plan.crawler):
            return
        self._tick()
        totals, state = self._totals(), ending.failure or reason
        evidence = None
        is_over = state in (*ENDS, "host_unavailable")
        is_whole = state in ENDS and not (totals.uncovered or totals["active"])
        giving = self._rounds.last_ended.giving
        has_dwindled = is_whole and not self._is_accepted and alarm.has_dwindled(totals, giving)
        if state == ROUND_FAILED or has_dwindled or (is_over and self._has_failed(totals)):
            state = ROUND_FAILED
            ending.fail_at_end(state)
            logger.error("%s", alarm.explain(totals, self._rounds.labels[-1], giving))
        elif not self._has_failed(totals):
            evidence = Evidence(self._rounds.number, totals, is_whole, self._is_accepted, set())
        try:
            summary = await self._report.write(self._figures(totals, state), evidence)
        except Exception as error:
            is_known = isinstance(error, StrategyError | OSError)
            logger.error("The changes could not be reported: %s", error, exc_info=not is_known)
            ending.fail_at_end("export_failed")
        else:
            self._log(summary, totals)

    def _figures(self, totals: Totals, state: str) -> dict[str, Any]:
        number, budget, needed = self._rounds.number, self._options.budget, 0
        if budget and totals["lists_saved"] + totals["set_aside"]:
            needed = math.ceil((totals["lists_and_new"] + totals["set_aside"]) / LISTS_SHARE)
            needed = max(needed, budget + totals["set_aside"], budget + 1)
        return {
            "state": state,
            "downloaded": self._job.downloads(),
            "saved": totals["saved"],
            "oldest": number - min(totals.oldest_saved.values(), default=number),
            "needed": needed,
            "giving": totals["giving"],
        }

    def _log(self, summary: Summary, totals: Totals) -> None:
        stats = self._plan.crawler.stats
        for name in "new", "changed", "removed", "unconfirmed":
            stats.set_value(f"strategy/items_{name}", getattr(summary, name))
        stats.set_value("strategy/downloaded", summary.downloaded)
        stats.set_value("strategy/saved", summary.saved)
        logger.info("Round %s: %s", summary.label, summary, extra={"spider": self._plan.spider})
        if summary.unconfirmed and totals["uncovered"] > totals["lists_saved"]:
            logger.warning(
                "Removals are unconfirmed, since %d lists or new pages have failed or come from "
                "a cache.",
                totals["uncovered"] - totals["lists_saved"],
            )
