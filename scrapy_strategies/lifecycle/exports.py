"""Writing the link graph and the page table when a crawl ends."""

import logging
import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from scrapy import Spider
from scrapy.extensions.feedexport import apply_uri_params

from scrapy_strategies.analysis.crawled import crawled_web, write_graph, write_pages
from scrapy_strategies.analysis.web import Web
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.lifecycle.job import Job
from scrapy_strategies.lifecycle.plan import Plan
from scrapy_strategies.threads import Threads
from scrapy_strategies.urls import without_credentials

logger = logging.getLogger(__name__)


def export_path(template: str, values: dict[str, object]) -> Path:
    """Fill in ``%(time)s`` and *values*, as feeds do, and check that the file can be written."""
    time = datetime.now(UTC).replace(microsecond=0).isoformat().replace(":", "-")
    try:
        path = Path(apply_uri_params(template, values | {"time": time}))
    except (KeyError, TypeError) as error:
        raise StrategyError(
            f"{without_credentials(template)} has a placeholder that cannot be filled: {error}."
        ) from None
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if "://" in template or path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise StrategyError(
            f"{without_credentials(template)} is not a local file that can be written."
        )
    return path


def path_for(setting: str, template: str, spider: Spider) -> Path:
    """Like ``export_path``, with the spider's attributes for placeholders."""
    names = [name for name in dir(spider) if f"%({name})" in template]
    try:
        return export_path(template, {name: getattr(spider, name) for name in names})
    except StrategyError as error:
        raise StrategyError(f"{setting}: {error}") from None


def check_distinct(paths: list[Path]) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise StrategyError(f"Two exports would both be written to {paths[-1]}. Give each a file.")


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
        if self._wanted:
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
