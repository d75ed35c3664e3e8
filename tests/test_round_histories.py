"""Over many rounds of a site that changes at random, the feed gives its last version."""

import dataclasses
import json
import random
import signal

import pytest
from pytest_twisted import ensureDeferred

from tests.news import News
from tests.spiders import Articles
from tests.support import (
    STOCK,
    crawl,
    crawl_arguments,
    wait_until,
)
from tests.web import Page, redirect, url


class Reviews(Articles):
    """Passes an article's values on to a further page, which gives the item."""

    def article(self, response, price):
        (item,) = super().article(response, price)
        if item["text"]:
            page = url(item["page"].replace("/article/", "/review/").replace("/moved/", "/seen/"))
            yield response.follow(page, self.review, cb_kwargs={"item": item})

    def review(self, response, item):
        yield item


@pytest.mark.parametrize(
    ("seed", "shared"),
    [*((seed, False) for seed in range(9)), (8, True)],
)
@ensureDeferred
async def test_a_random_history_with_redirects_and_budgets_gives_the_last_version(
    web, run_round, request, seed, shared
):
    rng, site, redirects, failing = random.Random(seed), News(web, 25, hosts=2), {}, []

    def page(address):
        if address in failing:
            return Page(status=500)
        if address in redirects:
            return redirect(redirects[address])
        if "/review/" in address or "/seen/" in address:
            return Page()
        found = site(address.replace("moved/", "article/"))
        return found if address == "A" else dataclasses.replace(found, seconds=rng.random() / 200)

    web.pages, order = page, rng.choice(["ItemsFirst", "BreadthFirst", "DepthFirst", "Opic"])
    settings = {"spider": rng.choice([Articles, Reviews]), "RETRY_ENABLED": False}
    if shared:
        settings |= {"STRATEGY_JOB": "job", "STRATEGY_SHARD_BY": "url", "STRATEGY_SHARDS": 3}
        settings["STRATEGY_REDIS_URL"] = request.getfixturevalue("redis_server").url
    held, came_back = {}, set()
    for label in range(6):
        budget = rng.choice([None, None, 12]) if label else None
        failing[:] = map(site.article, rng.sample(list(site.texts), 3 if budget else 0))
        result = await run_round(label, order, STRATEGY_BUDGET=budget, **settings)
        repeated = {item["page"] for item in result.items if held.get(item["page"]) == item}
        assert {page for page in repeated if result.pages.count(page) == 1} <= came_back
        held |= {item["page"]: item for item in result.items}
        for number in () if budget else site.texts:
            address = redirects.get(site.article(number), site.article(number))
            if address.endswith(f"/{number}"):
                values = {"text": str(site.texts[number]), "price": str(site.prices[number])}
                assert held[address] == {"page": address, **values}
        site.change_at_random(rng)
        moved, withdrawn, back = map(site.article, rng.sample(list(site.texts), 3))
        redirects |= {moved: moved.replace("article/", "moved/"), withdrawn: "list1"}
        if redirects.pop(back, None):
            came_back.add(back)


def replayed(*feeds):
    lines = [line for feed in feeds if feed.exists() for line in feed.read_text().split("\n")[:-1]]
    return {item["page"]: item for item in map(json.loads, lines)}


@pytest.mark.parametrize("shared", [False, True])
@ensureDeferred
async def test_the_feed_of_a_random_history_with_kills_gives_the_last_version(
    web, cluster, spawn, tmp_path, shared
):
    rng, site = random.Random(int(shared)), News(web, 40, hosts=3, seconds=0.05)
    feed = tmp_path / "0.jsonl"

    def start(label):
        settings = {"STRATEGY_ROUND": label, "CONCURRENT_REQUESTS": 4, "STRATEGY_LEASE_SECONDS": 1}
        if shared:
            return spawn(
                cluster.arguments(0, "ItemsFirst", "articles", **settings), env=cluster.environment
            )
        return spawn(
            crawl_arguments(
                web, "ItemsFirst", "articles", "-o", feed, JOBDIR=tmp_path / "job", **settings
            )
        )

    for label, (is_killed, is_resumed) in enumerate([(1, 1), (0, 0), (1, 0), (1, 1), (0, 0)]):
        site.change_at_random(rng)
        before, size, goal = (
            replayed(feed),
            feed.exists() and feed.stat().st_size,
            len(web.hits) + rng.randrange(15, 35),
        )
        process = start(label)
        if is_killed:
            wait_until(lambda goal=goal: len(web.hits) >= goal)
            process.send_signal(signal.SIGKILL)
        assert process.wait(60) == -9 * is_killed
        if is_resumed:
            assert start(label).wait(60) == 0
        if not is_killed:
            items = list(map(json.loads, feed.read_bytes()[size:].splitlines()))
            assert items
            assert all(before.get(item["page"]) != item for item in items)
    stock = await crawl(web, STOCK, Articles)
    ours = replayed(feed)
    assert [ours[item["page"]] for item in stock.items] == stock.items
