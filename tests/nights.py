"""Running a job's rounds, and keeping a database in step with their changes."""

import json

from tests.shop import Lists
from tests.support import STOCK, crawl


def by_sku(items):
    return {item["sku"]: item for item in items}


def apply_changes(database, events):
    for event in events:
        if event["change"] == "removed":
            database.pop(event["item"]["sku"], None)
        else:
            database[event["item"]["sku"]] = event["item"]


class Nights:
    def __init__(self, web, folder):
        self.web, self.folder, self.job = web, folder, folder / "job"
        self.spider, self.order, self.label = Lists, "ItemsFirst", 0
        self.settings = {"JOBDIR": self.job, "STRATEGY_ITEM_KEY": "sku"}
        self.database = {}

    def share(self, redis_server):
        self.settings |= {"STRATEGY_REDIS_URL": redis_server.url, "STRATEGY_JOB": "job"}
        self.settings |= {"STRATEGY_SHARD_BY": "url", "STRATEGY_SHARDS": 3}

    def next(self, **settings):
        self.label += 1
        return self.again(**settings)

    async def again(self, budget=None, revisit=None, arguments=None, **settings):
        """The result has the run's ``events``, and their ``changes`` as pairs of change and sku."""
        file = self.folder / "changes.jsonl"
        file.unlink(missing_ok=True)
        own = {"STRATEGY_ROUND": self.label, "STRATEGY_CHANGES": file}
        own |= {"STRATEGY_BUDGET": budget, "STRATEGY_REVISIT": revisit}
        settings = self.settings | own | settings
        result = await crawl(self.web, self.order, self.spider, settings, **arguments or {})
        result.events = [*map(json.loads, file.read_text().splitlines())] if file.exists() else []
        result.changes = sorted((e["change"], e["item"].get("sku")) for e in result.events)
        result.reason = result.stats["finish_reason"]
        apply_changes(self.database, (e for e in result.events if "sku" in e["item"]))
        return result

    async def next_as_stock(self, arguments=None, **settings):
        """Check that a round gives stock Scrapy's items, for no more requests."""
        stock = await crawl(self.web, STOCK, self.spider, settings, **arguments or {})
        ours = await self.next(arguments=arguments, **settings)
        assert stock.items
        assert ours.sorted_items == stock.sorted_items
        assert len(ours.fetched) <= len(stock.fetched)
        assert ours.reason == "finished"
        return ours
