"""Many workers on one crawl, through Redis. Its modules need the ``redis`` extra."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from scrapy_strategies.errors import StrategyError

if TYPE_CHECKING:
    from scrapy_strategies.cluster.worker import Worker
    from scrapy_strategies.lifecycle.plan import Plan


def require_extra() -> None:
    if not (find_spec("redis") and find_spec("msgpack")):
        raise StrategyError("STRATEGY_REDIS_URL needs the [redis] extra: pip install redis msgpack")


def start_worker(plan: Plan) -> Worker:
    require_extra()
    from scrapy_strategies.cluster.worker import Worker

    return Worker(plan)
