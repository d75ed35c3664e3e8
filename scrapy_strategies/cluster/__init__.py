"""Many workers on one crawl, through Redis. Its modules need the ``redis`` extra."""

from importlib.util import find_spec

from scrapy_strategies.errors import StrategyError
lazy from scrapy_strategies.cluster.worker import Worker
lazy from scrapy_strategies.lifecycle.plan import Plan


def require_extra() -> None:
    if not (find_spec("redis") and find_spec("msgpack")):
        raise StrategyError("STRATEGY_REDIS_URL needs the [redis] extra: pip install redis msgpack")


def start_worker(plan: Plan) -> Worker:
    require_extra()
    return Worker(plan)
