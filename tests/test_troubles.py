"""Hosts that misbehave, beside stock Scrapy, on a simulated clock."""

import asyncio
import random
from collections import Counter

import pytest
import scrapy

from tests.shop import HOME, SHAPES, FromSitemap, ShopSpider
from tests.simulation import simulate
from tests.support import ORDERS, STOCK
from tests.troubles import (
    BUCKETS,
    WAITING_HELPS,
    WAITING_IS_USELESS,
    away,
    bad,
    bucket,
    flaky,
    shop,
)


def beside_stock(crawl):
    return simulate([crawl, crawl | {"order": STOCK, "job": None}])


def paths(run):
    return [path for path, _, _ in run["requests"]]


@pytest.mark.parametrize("name", [*WAITING_HELPS, *[*BUCKETS][1:]])
def test_an_outage_or_a_rate_limit_loses_nothing(name):
    crawl = (WAITING_HELPS | BUCKETS)[name]
    (run,) = simulate([crawl])
    assert run["items"] == [*range(1, crawl["size"] + 1)]
    assert len(run["requests"]) < (3.5 if "file" in name else 1.25) * crawl["size"] + 75


def shortened(crawl):
    """Keep two fifths of the benchmark's pages, and of its stretch of bad ones."""
    (trouble,) = crawl["troubles"]
    if crawl["size"] < 1000:
        return crawl
    if "paths" in trouble:
        numbers = {int(path[2:]) * 2 // 5 for path in trouble["paths"]}
        trouble = bad(sorted(numbers), trouble["status"])
    return shop(400, trouble)


@pytest.mark.parametrize("name", WAITING_IS_USELESS)
def test_where_waiting_cannot_help_we_keep_up_with_stock(name):
    ours, stock = beside_stock(crawl := shortened(WAITING_IS_USELESS[name]))
    # Each Retry-After holds its page, and a proxy can send two for one page.
    waits = (crawl["troubles"][0].get("retry_after") or 0) * 2 * ("proxy" in name)
    assert set(ours["items"]) >= set(stock["items"])
    assert ours["last_item"] <= 1.3 * stock["last_item"] + waits
    assert len(ours["requests"]) <= 1.1 * len(stock["requests"])
    if "in a row" in name:
        assert ours["seconds"] <= 1.3 * stock["seconds"]


def draw(seed):
    """Return a crawl, and whether its trouble is one that must cost no item."""
    rng = random.Random(seed)
    spider, size = SHAPES[seed % len(SHAPES)], rng.choice([30, 80])
    status, after = rng.choice([0, 429, 500, 502, 503, 504, 521, 522, 403]), rng.randrange(1, 5)
    is_passing = status != 403 and not (status == 521 and spider.name == "shop_cursor")
    retry_after = rng.choice([None, None, 2, 20]) if status in (429, 503) else None
    trouble, is_harmless = rng.choice(
        [
            (away(rng.uniform(0.5, 25), status, after), is_passing),
            (away(1e9, status, after), False),
            (away(rng.uniform(1, 9), status, after) | {"kind": "flapping", "up": 3}, False),
            (bad(rng.sample(range(1, size), rng.choice([1, 4, 20])), status), False),
            (flaky(rng.choice([0.05, 0.3]), status, seed=seed), False),
            (bucket(rng.choice([1, 5]), rng.choice([1, 5])), True),
        ]
    )
    settings = {
        "CONCURRENT_REQUESTS": rng.choice([1, 16, 16]),
        "DOWNLOAD_DELAY": rng.choice([0, 0, 1]),
    }
    more = {"order": rng.choice(ORDERS), "job": rng.choice([None, f"job{seed}"]), "per_list": 5}
    trouble |= {"retry_after": retry_after}
    return shop(size, trouble, spider=spider.__name__, settings=settings, **more), is_harmless


@pytest.mark.parametrize("first", range(0, 24, 12))
def test_any_trouble_for_any_spider(first):
    drawn = [draw(seed) for seed in range(first, first + 12)]
    others = {"order": STOCK, "job": None}
    runs = simulate(
        [c | more for c, _ in drawn for more in ({}, others, others | {"troubles": []})]
    )
    for (crawl, is_harmless), *(ours, stock, healthy) in zip(drawn, *[iter(runs)] * 3, strict=True):
        assert ours["reason"] in ("finished", "host_unavailable"), crawl
        assert set(paths(ours)) <= set(paths(healthy)), crawl
        served = Counter(path for path, status, _ in ours["requests"] if status == 200)
        assert served <= Counter(paths(healthy)), crawl
        if crawl["troubles"][0]["kind"] in ("bad_pages", "flaky"):
            assert set(ours["items"]) >= set(stock["items"]), crawl
        elif crawl["troubles"][0].get("seconds") != 1e9:  # which pages come first is luck
            assert len(ours["items"]) >= len(stock["items"]), crawl
        if is_harmless:
            assert ours["items"] == healthy["items"], crawl


class Posting(ShopSpider):
    name = "posting"

    async def start(self):
        for path in "limited", "slow":
            yield scrapy.Request(
                HOME + path, self.product, method="POST", meta={"dont_retry": True}
            )


def test_a_429_beside_a_504_ends():
    pages = {"limited": {"status": 429, "headers": {"Retry-After": "1"}}}
    pages["slow"] = {"status": 504, "seconds": 3}
    (run,) = simulate([{"spider": f"{__name__}.Posting", "pages": pages}])
    assert (run["reason"], sorted(paths(run))) == ("finished", ["limited", "slow"])
    assert run["seconds"] < 4


class Ordering(FromSitemap):
    async def start(self):
        yield scrapy.Request(HOME + "order?buy=1", self.ordered, meta={"dont_retry": True})

    def ordered(self, response):
        for sku in range(1, 21):
            method = "POST" if sku == 1 else "GET"
            yield scrapy.Request(f"{HOME}p/{sku}", self.product, method=method)


def test_nothing_is_sent_again_that_scrapy_would_not_dare_to():
    crawl = shop(20, away(9, 521, 1), pages={"order?buy=1": {}}, order="BreadthFirst")
    (run,) = simulate([crawl | {"spider": f"{__name__}.Ordering"}])
    assert (paths(run).count("order?buy=1"), paths(run).count("p/1")) == (1, 1)
    assert run["items"] == [*range(2, 21)]


@pytest.mark.parametrize(
    ("trouble", "most_seconds"),
    [(away(1e9, 429, 20, retry_after=3600), 2), (away(1e9, 403, 20), 130)],
)
def test_a_saved_job_leaves_an_absent_hosts_pages_for_the_next_run(trouble, most_seconds):
    first, second = simulate([shop(300, trouble, job="job"), shop(300, job="job")])
    assert (first["reason"], second["reason"]) == ("host_unavailable", "finished")
    assert (first["seconds"] < most_seconds, len(first["requests"]) < 55) == (True, True)
    assert first["stats"]["strategy/waiting"] == 281
    assert sorted(first["items"] + second["items"]) == [*range(1, 301)]


@pytest.mark.parametrize("status", [403, 521])
def test_a_resume_tries_pages_again_that_scrapy_does_not_retry(status):
    first, second = simulate([shop(60, bad([5, 30], status), job="job"), shop(60, job="job")])
    assert (first["stats"]["strategy/failed"], second["items"]) == (2, [5, 30])


def test_a_status_that_the_spider_handles_is_no_failure():
    (run,) = simulate([shop(60, away(1e9, 403, 9), settings={"HTTPERROR_ALLOWED_CODES": [403]})])
    assert (len(run["requests"]), run["stats"]["strategy/failed"]) == (61, 0)
    assert run["seconds"] < 2


def test_retry_after_holds_its_page_while_the_host_serves_others():
    (run,) = simulate([shop(100, bad([9], 503, retry_after=20))])
    first, second, third = (at for path, _, at in run["requests"] if path == "p/9")
    assert min(second - first, third - second) >= 20
    assert run["last_item"] < 3


@pytest.mark.parametrize(("status", "least", "most"), [(503, 30, 40), (403, 0, 2)])
def test_a_lone_page_is_waited_for_briefly_and_not_after_a_403(status, least, most):
    (run,) = simulate([shop(30, away(1e9, status, 4), spider="Offsets", per_list=1)])
    assert least <= run["seconds"] <= most


class Unhurried(FromSitemap):
    async def start(self):
        for sku in range(1, 31):
            await asyncio.sleep(3)
            yield scrapy.Request(f"{HOME}p/{sku}", self.product)


@pytest.mark.parametrize("trouble", [bad([5], 500), bad([5], 503, retry_after=3600)])
def test_one_bad_page_of_a_host_that_is_seldom_asked(trouble):
    (run,) = simulate([shop(30, trouble, job="job") | {"spider": f"{__name__}.Unhurried"}])
    assert (len(run["items"]), run["reason"]) == (29, "finished")
    assert paths(run).count("p/5") <= 8


class Skipping(FromSitemap):
    async def start(self):
        yield self.request(1)

    def request(self, sku):
        return scrapy.Request(f"{HOME}p/{sku}", self.step, errback=self.skip, meta={"sku": sku})

    def step(self, response):
        yield from self.product(response)
        if response.meta["sku"] < 12:
            yield self.request(response.meta["sku"] + 1)

    def skip(self, failure):
        yield self.request(failure.request.meta["sku"] + 1)


def test_an_errback_carries_a_chain_past_a_page_with_a_long_retry_after():
    crawl = shop(12, bad([5], 503, retry_after=3600), job="job")
    ours, stock = beside_stock(crawl | {"spider": f"{__name__}.Skipping"})
    assert (ours["items"], len(ours["items"])) == (stock["items"], 11)


@pytest.mark.parametrize(("status", "runs"), [(403, 2), (503, 3)])
def test_a_broken_section_does_not_hide_other_pages_from_every_run(status, runs):
    crawl = shop(400, bad([*range(20, 100), *range(110, 401)], status), job="job")
    items = [item for run in simulate([crawl] * runs) for item in run["items"]]
    assert sorted(items) == [*range(1, 20), *range(100, 110)]


@pytest.mark.parametrize("concurrency", [1, 16])
def test_a_bad_last_page_is_not_taken_for_an_outage(concurrency):
    settings = {"CONCURRENT_REQUESTS": concurrency}
    (run,) = simulate([shop(17, bad([17], 503), order="BreadthFirst", settings=settings)])
    assert (paths(run).count("p/17"), run["stats"].get("strategy/hosts_held")) == (3, None)


@pytest.mark.parametrize(("status", "broken"), [(500, 10), (403, 10), (500, 1), (403, 1)])
def test_broken_files_hold_up_no_others(status, broken):
    trouble = bad([], status) | {"paths": [f"picture/{n}" for n in range(1, 151, broken)]}
    ours, stock = beside_stock(shop(150, trouble, spider="Awaiting"))
    assert ours["items"] == stock["items"]
    assert ours["last_item"] <= 1.3 * stock["last_item"]
    assert len(ours["requests"]) <= 1.1 * len(stock["requests"])


def test_files_under_a_rate_limit_or_from_a_host_that_stays_away():
    limited, gone = simulate(
        [shop(60, each, spider="Awaiting") for each in (bucket(5, 5), away(1e9, 503, 70))]
    )
    assert (len(limited["items"]), gone["reason"]) == (60, "finished")
    assert gone["seconds"] < 150


class LoggingIn(FromSitemap):
    async def start(self):
        yield scrapy.Request(HOME + "login", self.form, dont_filter=True, priority=1)

    def form(self, response):
        yield scrapy.Request(HOME + "session", self.account, method="POST", dont_filter=True)

    def account(self, response):
        return (scrapy.Request(f"{HOME}p/{sku}", self.product) for sku in range(1, 21))


@pytest.mark.parametrize("trouble", [away(0.05, 503, 0), away(12, 503, 1), bad([], 500)])
def test_saved_requests_wait_for_a_login_that_meets_an_outage(trouble):
    crawl = shop(20, job="job", pages={"login": {}, "session": {}})
    crawl["spider"] = f"{__name__}.LoggingIn"
    is_broken = trouble["kind"] == "bad_pages"
    first, second = simulate(
        [
            crawl | {"settings": {"STRATEGY_BUDGET": 8}},
            crawl | {"troubles": [trouble | {"paths": ["login"]} if is_broken else trouble]},
        ]
    )
    assert sorted(first["items"] + second["items"]) == [*range(1, 21)]
    assert len(second["requests"]) < 28
    if not is_broken:
        assert all(path.startswith("p/") for path in paths(second)[-14:])
