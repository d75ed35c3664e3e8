"""Workers that share a crawl."""

import json
import signal
import time
from collections import Counter
from itertools import pairwise

import networkx as nx
import pytest

from scrapy_strategies.cluster.server import RedisJob
from tests.redis_server import PASSWORD
from tests.support import (
    digraph,
    environment,
    read_pages,
    scrapy,
    some_orders,
    wait_until,
)
from tests.web import Page, name, redirect


@some_orders
def test_three_workers_fetch_each_page_once_and_keep_each_delay(cluster, web, order):
    cluster.site(size=96, seconds=0.01)
    page = list(web.pages)[20]
    web.pages["h99/moved"], web.pages[page] = web.pages[page], redirect("h99/moved")
    cluster.start_together(2, order=order, DOWNLOAD_DELAY=0.3)
    cluster.start(order=order, DOWNLOAD_DELAY=0.3)  # joins late, so that shards change hands
    cluster.finish()
    assert sorted(web.fetched()) == sorted(web.pages)
    assert cluster.pages() == sorted(web.pages.keys() - {page})
    assert all(cluster.pages(number) for number in range(2))
    for host in range(8):
        # One gap says little, since a busy machine can hold up the first of two requests.
        times = web.times(f"h{host}")
        assert times[-1] - times[0] > 0.3 * (len(times) - 2)


def test_turns_at_a_slot_are_a_delay_apart_whichever_worker_asks(redis_server):
    job, began = RedisJob(redis_server.url, "job"), time.monotonic()
    waits = [job.reserve(worker, "slot", 1000, 1000) for worker in ("w1", "w2", "w1", "w3")]
    assert waits == pytest.approx([0, 1000, 2000, 3000], abs=time.monotonic() - began + 0.01)


def test_start_urls_are_fetched_as_often_as_by_one_process(cluster, web):
    web.pages = {"A": ["b/B", "A"], "b/B": ["c/C"]}
    cluster.start_together(3, spider="start_urls", begin="A A b/B")
    cluster.finish()
    assert Counter(web.fetched()) == {"A": 3, "b/B": 2, "c/C": 1}


def test_a_worker_waits_for_work_and_a_late_one_gets_its_share(cluster, web):
    cluster.site(size=160, seconds=0.1)
    early = cluster.start(begin="", DOWNLOAD_DELAY=0.3)
    wait_until(cluster.live)
    time.sleep(1)
    assert early.poll() is None
    cluster.start(DOWNLOAD_DELAY=0.3)
    cluster.fetched(25)
    cluster.start(DOWNLOAD_DELAY=0.3)
    wait_until(lambda: cluster.live() == 3)
    wait_until(lambda: len(set(cluster.redis.client.hvals("strategies:{job}:owners"))) == 3, 10)
    cluster.finish()
    assert cluster.pages() == sorted(web.pages)
    assert all(cluster.pages(number) for number in range(3))


def test_a_killed_workers_shards_are_working_again_within_15_seconds(cluster, web):
    cluster.site(size=300, seconds=0.2)
    cluster.start_together(2)
    cluster.fetched(100)
    cluster.workers[0].kill()
    killed = time.monotonic()
    cluster.finish(1)
    assert set(cluster.pages()) == set(web.pages)
    times = [hit.time for hit in web.hits if hit.time > killed]
    resumed = max(pairwise(times), key=lambda pair: pair[1] - pair[0])[1]
    assert 5 < resumed - killed < 15


def test_a_killed_worker_that_is_started_again_keeps_its_feed(cluster, web):
    cluster.site(size=200, seconds=0.1)
    worker = cluster.start(STRATEGY_LEASE_SECONDS=2)
    cluster.fetched(100)
    worker.kill()
    worker.wait()
    scrapy(*cluster.arguments(0), env=cluster.environment)
    assert set(read_pages(cluster.directory / "0.jsonl")) == set(web.pages)


def test_a_frozen_worker_writes_nothing_stale_when_it_wakes(cluster, web):
    cluster.site(size=250, seconds=0.2)
    cluster.start_together(2, STRATEGY_LEASE_SECONDS=2)
    cluster.fetched(100)
    cluster.workers[0].send_signal(signal.SIGSTOP)
    cluster.finish(1)
    client = cluster.redis.client

    def shards():
        kinds = ("state", "links", "pages", "requests")
        return {key: client.dump(key) for kind in kinds for key in client.keys(f"*:{kind}:*")}

    before = shards()
    cluster.workers[0].send_signal(signal.SIGCONT)
    cluster.finish(0)
    assert shards() == before != {}
    assert "moved on without this worker" in cluster.log(0)
    assert set(cluster.pages()) == set(web.pages)


def test_workers_wait_while_redis_is_away_and_restarts(cluster, web):
    cluster.site(size=150, seconds=0.2)
    cluster.start_together(2, STRATEGY_LEASE_SECONDS=3)
    cluster.fetched(60)
    cluster.redis.stop()
    time.sleep(4)
    cluster.redis.start()
    cluster.finish()
    assert cluster.pages() == sorted(web.pages)
    assert "Waiting for Redis" in cluster.log(0)


def test_a_clean_stop_leaves_the_job_to_others_and_commands_read_it(cluster, web):
    cluster.site(size=200, seconds=0.2)
    worker = cluster.start(CLOSESPIDER_PAGECOUNT=60, order="Importance")
    assert worker.wait(60) == 0
    status = json.loads(cluster.command("status", "--json").stdout)
    assert (status["state"], status["fetched"]) == ("stopped", len(web.hits))
    assert status["next_pages"]
    assert {name(page["url"]) for page in status["next_pages"]}.isdisjoint(web.fetched())

    other = scrapy(*cluster.arguments("x", order="Opic"), env=cluster.environment, check=False)
    assert "has order" in other.stderr
    cluster.start(order="Importance", STRATEGY_GRAPH_EXPORT=cluster.directory / "live.tsv")
    cluster.finish(1)
    assert cluster.pages() == sorted(web.fetched()) == sorted(web.pages)
    cluster.command("export", "-o", "graph.tsv")
    links = {(page, to) for page, each in web.pages.items() for to in each.links if to != page}
    for file in ("graph.tsv", "live.tsv"):
        lines = (cluster.directory / file).read_text().splitlines()[1:]
        assert {tuple(map(name, line.split())) for line in lines} == links

    cluster.start(order="Importance")
    cluster.finish(2)
    assert "has already finished" in cluster.log(2)
    assert len(web.hits) == 200
    assert not any(map(cluster.redis.client.xlen, cluster.redis.client.keys("*:inbox:*")))
    cluster.command("delete")
    assert cluster.redis.client.keys() == []
    assert "no job named 'job'" in cluster.command("status", check=False).stderr


@pytest.mark.parametrize("order", ["Opic", "Importance"])
def test_workers_stop_at_the_coverage_of_the_whole_job(cluster, web, order):
    """Nearly all rank circles among eight sites, and a slow chain of pages leads away."""
    ring = [f"h{host}/home" for host in range(8)]
    links = {page: [ring[at - 1], ring[at - 2]] for at, page in enumerate(ring)}
    links[ring[1]].append("tail/0")
    links |= {f"tail/{n}": [f"tail/{n + 1}", *ring] for n in range(100)}
    cluster.begin, web.pages = ring[0], {page: Page(links[page], seconds=0.3) for page in links}
    cluster.start_together(2, order=order, STRATEGY_STOP_AT_COVERAGE=0.95)
    assert [worker.wait(90) for worker in cluster.workers] == [0, 0]
    assert all("'coverage_reached'" in cluster.log(number) for number in range(2))
    truth = nx.pagerank(digraph(links), personalization={cluster.begin: 1}, tol=1e-12, max_iter=999)
    assert sum(truth[page] for page in web.fetched()) >= 0.95


@pytest.mark.parametrize("budget", ["", 5])
def test_only_a_complete_job_has_full_coverage(cluster, web, budget):
    cluster.site(size=100, seconds=0)
    cluster.start(order="Importance", STRATEGY_SITE_BUDGET=budget)
    cluster.finish()
    assert ("'strategy/coverage': 1.0," in cluster.log(0)) == (not budget)


@pytest.mark.parametrize("coverage", ["", 1])
def test_a_redirect_loop_across_sites_does_not_keep_the_job_going(cluster, web, coverage):
    web.pages = {"A": ["b/P"], "b/P": redirect("c/Q"), "c/Q": redirect("b/P")}
    cluster.start(order="Importance", STRATEGY_STOP_AT_COVERAGE=coverage)
    cluster.finish()
    assert web.fetched() == ["A", "b/P", "c/Q"]


@pytest.mark.parametrize("spider", ["lambdas", "lambda_start"])
def test_requests_that_cannot_travel_are_fetched_once_and_counted(cluster, web, spider):
    cluster.site(size=120, seconds=0.05)
    cluster.start_together(2, spider=spider)
    cluster.finish()
    assert cluster.pages() == sorted(web.fetched()) == sorted(web.pages)
    assert "strategy/kept_local" in cluster.log(0) + cluster.log(1)


def test_sharding_by_url_spreads_one_site(cluster, web):
    cluster.site(size=200, seconds=0.1, hosts=1)
    cluster.start_together(2, STRATEGY_SHARD_BY="url", TWISTED_REACTOR_ENABLED=False)
    cluster.finish()
    assert cluster.pages() == sorted(web.pages)
    assert min(len(cluster.pages(0)), len(cluster.pages(1))) > 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"STRATEGY_JOB": ""}, "needs STRATEGY_JOB"),
        ({"DUPEFILTER_CLASS": "tests.spiders.EagerDupeFilter"}, "custom DUPEFILTER_CLASS"),
    ],
)
def test_refusals(cluster, settings, message):
    done = scrapy(*cluster.arguments(0, **settings), env=cluster.environment, check=False)
    assert done.returncode == 1
    assert message in done.stderr


def test_a_wrong_password_is_not_logged(cluster):
    wrong = environment(STRATEGY_REDIS_URL=cluster.redis.url.replace(PASSWORD, "wr0ng-one"))
    done = scrapy(*cluster.arguments(0, LOG_LEVEL="DEBUG"), env=wrong, check=False)
    assert "Redis at STRATEGY_REDIS_URL cannot be used" in done.stderr
    assert "wr0ng-one" not in done.stderr


def test_a_start_request_that_cannot_travel_outlives_its_worker(cluster, web):
    web.pages = {"A": (Page(seconds=60), Page(["b/B"]))}
    first = cluster.start(spider="lambda_start", STRATEGY_LEASE_SECONDS=2)
    cluster.fetched(1)
    cluster.start(spider="lambda_start", STRATEGY_LEASE_SECONDS=2)
    wait_until(lambda: cluster.live() == 2)
    time.sleep(0.5)
    first.kill()
    cluster.finish(1)
    assert cluster.pages() == ["A", "b/B"]


def test_a_worker_whose_start_fails_does_not_wait(cluster):
    assert cluster.start(begin="no-scheme://[").wait(60) == 1
    assert "start_error" in cluster.log(0)


def test_two_workers_cannot_share_a_feed(cluster):
    cluster.start(begin="")
    wait_until(cluster.live)
    second = scrapy(*cluster.arguments(0), env=cluster.environment, check=False)
    assert "Another worker is writing to" in second.stderr
