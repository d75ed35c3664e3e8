"""Running crawls, in this process and in others."""

import json
import os
import random
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import networkx as nx
import pytest
from scrapy import signals
from scrapy.crawler import Crawler, CrawlerRunner
from scrapy.settings import Settings
from scrapy.utils.misc import load_object

from scrapy_strategies.analysis.web import Web, tidy_links
from tests import processes
from tests.spiders import Follow

ROOT = Path(__file__).parent.parent
STOCK = "scrapy.core.scheduler.Scheduler"
CLASSIC = ["DepthFirst", "BreadthFirst", "PartialPageRank", "Opic", "LargeSiteFirst"]
ORDERS = [*CLASSIC, "Importance", "ItemsFirst"]
every_order = pytest.mark.parametrize("order", ORDERS)
#: Where the order is not the point: one with a barrier, one that scores sites and one that learns.
SOME_ORDERS = ["BreadthFirst", "LargeSiteFirst", "ItemsFirst"]
some_orders = pytest.mark.parametrize("order", SOME_ORDERS)
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS": 1}


def scheduler(order):
    return (
        order
        if not isinstance(order, str) or "." in order
        else f"scrapy_strategies.{order}Scheduler"
    )


@dataclass
class Result:
    items: list
    fetched: list
    stats: dict
    seconds: float
    crawler: Crawler

    @property
    def pages(self):
        return sorted(item["page"] for item in self.items)

    @property
    def sorted_items(self):
        return sorted(self.items, key=repr)


async def crawl(web, order, spider=Follow, settings=None, **arguments):
    merged = Settings()
    merged.setmodule("tests.settings")
    merged.update({"SCHEDULER": scheduler(order), "TEST_PROXY": web.address, "SPIDER_MODULES": []})
    merged.update(settings or {})
    merged["DOWNLOADER_MIDDLEWARES"]["tests.spiders.ViaProxy"] = 10
    runner = CrawlerRunner(merged)
    crawler = runner.create_crawler(spider)
    items = []

    def collect(item):
        items.append(item)

    crawler.signals.connect(collect, signals.item_scraped)
    web.hits.clear()
    began = time.monotonic()
    await runner.crawl(crawler, **arguments)
    stats = crawler.stats.get_stats()
    return Result(items, web.fetched(), stats, time.monotonic() - began, crawler)


async def same_as_stock(web, order, spider=Follow, settings=None, **arguments):
    stock = await crawl(web, STOCK, spider, settings, **arguments)
    ours = await crawl(web, order, spider, settings, **arguments)
    assert stock.items
    assert ours.sorted_items == stock.sorted_items
    assert ours.stats["finish_reason"] == stock.stats["finish_reason"]
    return ours, stock


def environment(**extra):
    return {
        **os.environ,
        "SCRAPY_SETTINGS_MODULE": "tests.settings",
        "PYTHONPATH": str(ROOT),
        **extra,
    }


def scrapy(*arguments, check=True, **options):
    options.setdefault("env", environment())
    done = processes.run(arguments, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def crawl_arguments(web, order, spider="follow", *more, **settings):
    settings = {"SCHEDULER": scheduler(order), "TEST_PROXY": web.address, **settings}
    pairs = [part for key, value in settings.items() for part in ("-s", f"{key}={value}")]
    return ["crawl", spider, *pairs, *map(str, more)]


def launch(arguments, log, **options):
    options.setdefault("env", environment())
    return processes.Scrapy(arguments, log, log, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def read_pages(*feeds):
    lines = (line for feed in feeds for line in Path(feed).read_text().splitlines())
    return sorted(json.loads(line)["page"] for line in lines)


def random_site(seed, size=60, hosts=1, most_links=6):
    """Return the start page and the links of a site on which every page can be reached."""
    rng = random.Random(seed)
    names = [f"h{rng.randrange(hosts)}/p{number}" for number in range(size)]
    links = {page: rng.choices(names, k=rng.randrange(most_links)) for page in names}
    for number in range(1, size):
        parent = links[names[rng.randrange(number)]]
        parent.insert(rng.randint(0, len(parent)), names[number])
    return names[0], links


def distinct_links(links, page):
    return [each for each in dict.fromkeys(links.get(page, ())) if each != page]


def digraph(links):
    result = nx.DiGraph()
    result.add_nodes_from(links)
    result.add_edges_from((page, each) for page in links for each in distinct_links(links, page))
    return result


def as_web(start, links):
    pairs = [(page, target) for page in links for target in links[page]]
    numbers = {page: n for n, page in enumerate(dict.fromkeys([start, *chain(*pairs)]))}
    ends = ([numbers[page] for page in column] for column in zip(*pairs, strict=True))
    return Web(list(numbers), *tidy_links(*ends), [0])


def strategy_of(order):
    return load_object(scheduler(order)).strategy


def require(available, what):
    """Skip a test for want of *what*, except in CI, which installs everything."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
