"""What all the parts of one crawl are made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from scrapy import Spider
from scrapy.crawler import Crawler

from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.graph.state import State
from scrapy_strategies.lifecycle.backlog import Backlog
from scrapy_strategies.lifecycle.ending import Ending
from scrapy_strategies.lifecycle.retries import Retries
from scrapy_strategies.options import Options
from scrapy_strategies.strategies.base import Strategy


@dataclass(frozen=True)
class Plan:
    """A crawl's spider, order and options, and the two objects that all its shards share."""

    crawler: Crawler
    spider: Spider
    strategy: type[Strategy]
    options: Options
    prior: Mapping[str, float]
    ending: Ending
    backlog: Backlog

    @cached_property
    def retries(self) -> Retries:
        return Retries(self.crawler)

    def frontier(self, state: State | None = None, is_new_run: bool = False) -> Frontier:
        return Frontier(self.strategy, self.options, state, self.prior, is_new_run)
