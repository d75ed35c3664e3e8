"""Seeded runs over spider shapes, daily changes, budgets and kills."""

import json
import random

import pytest
from pytest_twisted import ensureDeferred

from tests.nights import apply_changes, by_sku
from tests.shop import SHAPES, Shop
from tests.support import ORDERS, STOCK, crawl, crawl_arguments, wait_until
from tests.web import Page


def read_lines(*paths):
    """A killed worker's last line may be torn."""
    texts = (path.read_text() for path in paths if path.exists())
    return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]


@pytest.mark.parametrize("seed", range(10))
@ensureDeferred
async def test_no_live_item_is_removed_under_any_budget(web, nights, seed):
    rng = random.Random(seed)
    shop = Shop(web, 40, per_list=rng.choice([3, 8]), seed=seed)
    shop.related = rng.choice([0, 2])
    nights.spider, nights.order = SHAPES[seed % len(SHAPES)], rng.choice(ORDERS)
    nights.settings |= {"RETRY_ENABLED": False, "STRATEGY_HOST_PATIENCE": 0}
    for _ in range(5):
        failing = rng.choice([0, 0, 0.1])
        shop.instead = lambda path, share=failing: (
            random.Random(f"{shop.day}{path}").random() < share and Page(status=500)
        )
        budget, revisit = rng.choice([None, 3, 8, 20]), rng.choice([None, 0, 0.2])
        result = await nights.next(budget=budget, revisit=revisit)
        assert len(result.fetched) <= (budget or 1000)
        assert not [
            sku for each, sku in result.changes if each == "removed" and sku in shop.products
        ]
        shop.next_day(0.1, rng.choice([0, 0.1]), rng.choice([0, 0.1]))
    shop.instead = {}
    await nights.next_as_stock()
    assert nights.database == by_sku(shop.items())


@pytest.mark.parametrize(("seed", "workers"), [(0, 0), (2, 0), (4, 2)])
@ensureDeferred
async def test_rounds_with_kills_give_stocks_items_and_changes_that_add_up(
    web, cluster, spawn, tmp_path, seed, workers
):
    rng = random.Random(seed)
    spider, order = random.Random(0).sample(SHAPES[1:], 5)[seed], rng.choice(ORDERS)
    shop, database = Shop(web, 40, per_list=3, seed=seed, seconds=0.04), {}
    feeds = [tmp_path / f"{number}.jsonl" for number in range(workers or 1)]
    changes = tmp_path / "changes.jsonl"

    def start(label, budget):
        settings = {
            "STRATEGY_ROUND": label,
            "STRATEGY_BUDGET": budget or "",
            "CONCURRENT_REQUESTS": 2,
        }
        settings |= {"STRATEGY_ITEM_KEY": "sku", "STRATEGY_CHANGES": changes}
        if not workers:
            settings["JOBDIR"] = tmp_path / "job"
            return [spawn(crawl_arguments(web, order, spider.name, "-O", feeds[0], **settings))]
        settings |= {"STRATEGY_LEASE_SECONDS": 1, "STRATEGY_SHARD_BY": "url", "STRATEGY_SHARDS": 4}
        return [
            spawn(cluster.arguments(n, order, spider.name, **settings), env=cluster.environment)
            for n in range(workers)
        ]

    # Whether the round is killed, whether it is then run to its end, and its budget.
    nights = [(True, True, None), (True, False, 12), (False, True, 25), (True, True, None)]
    for label, (is_killed, is_ended, budget) in enumerate(nights):
        shop.next_day(0.1, 0.1, 0.1)
        if is_killed:
            goal, processes = len(web.hits) + rng.randrange(3, 12), start(label, budget)
            wait_until(lambda goal=goal: len(web.hits) >= goal)
            for process in processes:
                process.kill()
                process.wait()
        if is_ended:
            codes = [process.wait(90) for process in start(label, budget)]
            assert codes == [0] * len(feeds), (tmp_path / "log").read_text()
        events = read_lines(changes)
        changes.unlink(missing_ok=True)
        apply_changes(database, events)
        assert not [
            e for e in events if e["change"] == "removed" and e["item"]["sku"] in shop.products
        ]
        if is_ended and not budget:
            shop.seconds = 0
            stock = by_sku((await crawl(web, STOCK, spider)).items)
            shop.seconds = 0.04
            assert {json.dumps(each) for each in read_lines(*feeds)} == {
                *map(json.dumps, stock.values())
            }
            assert database == stock
