"""``STRATEGY_BUDGET``: the most downloads in a job's round."""

from scrapy import Request, signals
from scrapy.exceptions import CloseSpider
from scrapy.http import Response

from scrapy_strategies.compat.downloader import add_last_middleware
from scrapy_strategies.compat.loop import sleep
from scrapy_strategies.compat.pipelines import drop_items_if
from scrapy_strategies.errors import BudgetSpent
from scrapy_strategies.lifecycle.fetch import Fetch, Fetches
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.plan import Plan


class Budget:
    """Counts every download of a saved job, also without a limit, since a later run may set one.

    A request counts from the moment that it is handed out, so that those in progress cannot
    exceed the limit. As the last downloader middleware, this also stops those that are not
    scheduled, such as files.
    """

    def __init__(self, plan: Plan, job: Job, fetches: Fetches) -> None:
        self._plan, self._job, self._fetches = plan, job, fetches
        self._limit = plan.options.budget
        #: The fetches that are counted, and have yet to pass the downloader middlewares.
        self._reserved: dict[Fetch, None] = {}
        self._has_refused = False
        self._is_middleware = add_last_middleware(plan.crawler, self)
        plan.crawler.signals.connect(self._on_idle, signals.spider_idle)
        #: The fetches whose items were in the pipelines, if any, when a download was refused.
        self._may_lack_files: set[Fetch] = set()
        is_resumable = self._limit is not None and job.is_saved
        self._sees_items = is_resumable and drop_items_if(plan.crawler, self._cause_to_drop)

    @property
    def is_spent(self) -> bool:
        return self._limit is not None and self._job.downloads() >= self._limit

    def allows_request(self) -> bool:
        return self._limit is None or self._job.may_download(self._limit)

    def handed_out(self, fetch: Fetch) -> None:
        self._job.count_downloads(1)
        self._reserved[fetch] = None

    def downloaded(self, fetch: Fetch, result: object) -> None:
        """Give back the share of a request that came from a cache, or was ignored."""
        if fetch in self._reserved:
            del self._reserved[fetch]
            is_cached = isinstance(result, Response) and "cached" in result.flags
            self._job.count_downloads(-(self._is_middleware or is_cached))

    async def process_request(self, request: Request) -> None:
        fetch = self._fetches.get(request)
        if fetch in self._reserved:
            del self._reserved[fetch]
            return
        while not self.allows_request():
            # robots.txt, say, takes the share of the request that is waiting for it.
            if self.is_spent and self._reserved:
                self._reserved.popitem()
                return
            if self.is_spent or self._plan.ending.failure:
                raise self._refuse(is_scheduled=fetch is not None)
            await sleep(0.01)  # the job has yet to store that these downloads may be made
        self._job.count_downloads(1)

    def _refuse(self, *, is_scheduled: bool) -> BudgetSpent:
        self._has_refused = True
        if not is_scheduled:
            # Pages can share a file, so any of those in a callback or a pipeline may need this.
            for fetch in self._fetches.values():
                if fetch.has_links and self._sees_items:
                    self._may_lack_files.add(fetch)
                else:
                    fetch.is_cut_short |= fetch.result is not None
        return BudgetSpent("STRATEGY_BUDGET is spent")

    def _cause_to_drop(self, response: object) -> str:
        fetch = self._fetches.of_result(response)
        if fetch is None or not (fetch.is_cut_short or fetch in self._may_lack_files):
            return ""
        fetch.is_cut_short = True
        return "STRATEGY_BUDGET is spent, so its page is left for the next run"

    def _on_idle(self) -> None:
        if self._has_refused and not self._plan.ending.failure:
            raise CloseSpider("budget_reached")
