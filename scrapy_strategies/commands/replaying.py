"""``order`` and ``compare``."""

import argparse
import logging
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from scrapy_strategies.analysis import comparison
from scrapy_strategies.analysis.crawled import crawled_web
from scrapy_strategies.analysis.graph_file import read_graph
from scrapy_strategies.analysis.measures import has_items
from scrapy_strategies.analysis.prior import load_prior, read_link_texts, read_page_column
from scrapy_strategies.analysis.reach import poor_start_warning
from scrapy_strategies.analysis.replayer import Arrivals, Replayer
from scrapy_strategies.analysis.web import Web
from scrapy_strategies.commands.printing import print_table, printable
from scrapy_strategies.commands.sources import stored_job
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.options import Options
from scrapy_strategies.settings import read_options
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.strategies.items_first import ItemsFirst
from scrapy_strategies.urls import comparable_url
lazy from scrapy_strategies.analysis.report import html_report

logger = logging.getLogger(__name__)

IMPORTANCE = "scrapy_strategies.ImportanceScheduler"
# Replays start in this order. The slowest come first, so that parallel ones end close together.
BUILT_IN = [
    f"scrapy_strategies.{name}Scheduler"
    for name in (
        "ItemsFirst",
        "Importance",
        "PartialPageRank",
        "Opic",
        "BreadthFirst",
        "LargeSiteFirst",
        "DepthFirst",
    )
]


def order(arguments: argparse.Namespace, settings: BaseSettings) -> None:
    strategy = _strategy(arguments.scheduler or _project_scheduler(settings) or IMPORTANCE)
    options = _options(arguments, settings)
    web = _web(arguments, settings, options, _may_read_texts(strategy))
    prior = load_prior(strategy, options)
    warning = poor_start_warning(web, web.depths() >= 0)
    if warning:
        logger.warning("%s", printable(warning))
    if issubclass(strategy, ItemsFirst) and not has_items(web):
        logger.warning("ItemsFirst has no items to learn from. --pages gives their counts.")
    for batch in _replayer(web, arguments, settings, options, prior).replay(strategy):
        sys.stdout.writelines(printable(web.urls[page]) + "\n" for page in batch.pages)


def compare(arguments: argparse.Namespace, settings: BaseSettings) -> None:
    if arguments.html and not find_spec("matplotlib"):
        raise StrategyError("--html needs matplotlib: pip install matplotlib")
    schedulers: dict[str, type[Strategy]] = {}
    for path in filter(None, [*BUILT_IN, _project_scheduler(settings), *arguments.scheduler]):
        if (strategy := _strategy(path)) not in schedulers.values():
            schedulers[path] = strategy
    options = _options(arguments, settings)
    others = {path: each for path, each in schedulers.items() if each is not ItemsFirst}
    with_texts = bool(arguments.pages) or any(map(_may_read_texts, others.values()))
    web = _web(arguments, settings, options, with_texts)
    if has_items(web):
        prior = load_prior(ItemsFirst, options)
    else:
        schedulers, prior = others, load_prior(schedulers[IMPORTANCE], options)
    replayer = _replayer(web, arguments, settings, options, prior)
    result = comparison.compare(
        replayer,
        {path: partial(_replay, replayer, path) for path in schedulers},
        arguments.processes,
    )

    print(result.summary, *map(printable, result.notes), "", sep="\n")
    print_table(result.table())
    print("", *result.legend(), sep="\n")
    for reason, line in result.advice():
        print(f"\n{reason}:\n{line}")
    if arguments.html:
        page = html_report(result, Path(arguments.source or arguments.job or "the job").name)
        try:
            Path(arguments.html).parent.mkdir(parents=True, exist_ok=True)
            Path(arguments.html).write_text(page, encoding="utf-8")
        except FileExistsError as error:
            raise StrategyError(f"{error.filename} is a file, not a directory.") from None
        except OSError as error:
            raise StrategyError(f"{arguments.html} cannot be written: {error.strerror}.") from None
        print(f"\nReport: {arguments.html}")


def _replay(replayer: Replayer, scheduler: str) -> Iterator[Arrivals]:
    """Takes a path, since not every strategy class can be pickled for another process."""
    return replayer.replay(_strategy(scheduler))


def _strategy(path: str) -> type[Strategy]:
    if str(Path.cwd()) not in sys.path:  # outside a project, a user's module is in this folder
        sys.path.append(str(Path.cwd()))
    try:
        strategy = getattr(load_object(path), "strategy", None)
    except (ImportError, NameError, ValueError) as error:
        raise StrategyError(
            f"The scheduler {path} cannot be loaded ({error}). Give a class path, such as "
            f"{IMPORTANCE}."
        ) from None
    if not (isinstance(strategy, type) and issubclass(strategy, Strategy)):
        raise StrategyError(f"{path} is not a StrategyScheduler with a strategy.")
    return strategy


def _may_read_texts(strategy: type[Strategy]) -> bool:
    return strategy is ItemsFirst or not strategy.__module__.startswith("scrapy_strategies.")


def _project_scheduler(settings: BaseSettings) -> str | None:
    path = settings["SCHEDULER"]
    if not isinstance(path, str):
        path = f"{path.__module__}.{path.__qualname__}"
    try:
        _strategy(path)
    except StrategyError:
        return None
    return str(path)


def _options(arguments: argparse.Namespace, settings: BaseSettings) -> Options:
    options = read_options(settings)
    return replace(options, budget=arguments.budget or options.budget)


def _web(
    arguments: argparse.Namespace, settings: BaseSettings, options: Options, with_texts: bool
) -> Web:
    source = arguments.source
    if source and not arguments.job and "://" not in source and not Path(source).is_dir():
        web = read_graph(Path(source), with_texts=with_texts)
    else:
        web = crawled_web(stored_job(arguments, settings, options).states)
    if arguments.start:
        numbers = {comparable_url(url): page for page, url in enumerate(web.urls)}
        try:
            web.starts = [numbers[comparable_url(url)] for url in arguments.start]
        except KeyError as error:
            raise StrategyError(f"The start page {error} is not in the graph.") from None
    if not web.starts:
        raise StrategyError("The job has no pages yet.")
    if arguments.pages:
        items = dict(read_page_column(Path(arguments.pages), "items"))
        texts, urls = read_link_texts(Path(arguments.pages)), [*map(comparable_url, web.urls)]
        web.items = np.array([items.get(url, 0) for url in urls], np.int64)
        web.first_texts |= {page: texts[url] for page, url in enumerate(urls) if url in texts}
        if items.keys().isdisjoint(urls):
            raise StrategyError(f"{arguments.pages} has no item count for any page of the graph.")
    return web


def _replayer(
    web: Web,
    arguments: argparse.Namespace,
    settings: BaseSettings,
    options: Options,
    prior: dict[str, float],
) -> Replayer:
    return Replayer(
        web,
        options,
        prior,
        concurrency=arguments.concurrency or (16 if arguments.delay else 1),
        per_host=settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN"),
        delay=arguments.delay,
        latency=arguments.latency,
    )
