"""Writing the link graph and the page table when a crawl ends."""

import logging
from collections.abc import Callable
from pathlib import Path

from scrapy_strategies.analysis.crawled import crawled_web, write_graph, write_pages
from scrapy_strategies.analysis.web import Web
from scrapy_strategies.compat.loop import Threads
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.paths import check_distinct, path_for

logger = logging.getLogger(__name__)


class Exports:
    """Checks the paths when a crawl begins, and writes the files when it ends."""

    def __init__(self, plan: Plan) -> None:
        self._ending = plan.ending
        self._wanted: list[tuple[Callable[[Web, Path], None], Path]] = []
        for setting, template, write in [
            ("STRATEGY_GRAPH_EXPORT", plan.options.graph_export, write_graph),
            ("STRATEGY_PAGE_EXPORT", plan.options.page_export, write_pages),
        ]:
            if template:
                self._wanted.append((write, path_for(setting, template, plan.spider)))
        check_distinct([path for _, path in self._wanted])

    async def write(self, job: Job) -> None:
        try:
            with Threads() as thread:
                await thread.run(self._write, job)
        except Exception as error:
            logger.error("%s", error, exc_info=not isinstance(error, StrategyError))
            self._ending.fail_at_end("export_failed")

    def _write(self, job: Job) -> None:
        web = crawled_web(job.states())
        for write, path in self._wanted:
            write(web, path)
            logger.info("Exported %s (%d pages, %d links)", path, len(web), len(web.targets))
