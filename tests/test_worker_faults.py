"""Workers with spiders and pipelines that do more than follow links."""

import json
import time
from itertools import pairwise

from tests.support import scrapy, wait_until
from tests.web import Page


def test_a_pipeline_that_fills_the_thread_pool_costs_no_lease(cluster, web):
    web.pages = {"A": [f"h{n % 4}/{n}" for n in range(40)]}
    pipelines = json.dumps({"tests.spiders.ThreadedPipeline": 1})
    cluster.start_together(2, ITEM_PIPELINES=pipelines, STRATEGY_LEASE_SECONDS=2)
    cluster.finish()
    assert len(web.hits) == len(cluster.pages()) == 41


def test_a_page_linked_with_a_lambda_and_then_with_a_method_outlives_a_kill(cluster, web):
    web.pages = {
        "A": ["a/1", "a/2"],
        "a/1": (Page(["b/x"]), Page(["b/x"], seconds=1)),
        "a/2": (Page(seconds=60), Page(["b/x"])),
        "b/x": (Page(seconds=60), Page()),
    }
    worker = cluster.start(spider="lambda_then_method", STRATEGY_LEASE_SECONDS=1)
    cluster.fetched(4)
    time.sleep(0.7)
    worker.kill()
    cluster.start(spider="lambda_then_method")
    cluster.finish(1)
    assert "b/x" in cluster.pages()


def test_a_restarted_worker_polls_again(cluster, web):
    worker = cluster.start(spider="polling", CLOSESPIDER_PAGECOUNT=5)
    assert worker.wait(60) == 0
    web.hits.clear()
    cluster.start(spider="polling")
    cluster.finish(1)
    assert len(web.hits) == 5  # the first is taken for the earlier run's, as with JOBDIR
    cluster.start(spider="polling")
    cluster.finish(2)
    assert len(web.hits) == 5 + 6


def test_workers_that_poll_together_do_not_multiply_the_polls(cluster, web):
    cluster.start(2, spider="polling")
    cluster.finish()
    assert 6 <= len(web.hits) <= 8


def test_a_worker_with_other_allowed_domains_is_refused(cluster, web):
    def run(domains):
        arguments = [*cluster.arguments(0, spider="limited"), "-a", f"domains={domains}"]
        return scrapy(*arguments, env=cluster.environment, check=False)

    assert run("site.test b.test").returncode == 0
    assert run("b.test site.test").returncode == 0
    refused = run("site.test")
    assert refused.returncode == 1
    assert "allowed_domains" in refused.stderr


def test_files_are_downloaded_at_the_allowed_rate_overall(cluster, web, tmp_path):
    web.pages = {"A": [f"h{n % 8}/{n}" for n in range(24)]}
    web.pages |= {page: Page(seconds=0.7) for page in web.pages["A"]}
    cluster.start_together(
        3,
        spider="images",
        ITEM_PIPELINES=json.dumps({"scrapy.pipelines.files.FilesPipeline": 1}),
        FILES_STORE=tmp_path / "files",
        DOWNLOAD_SLOTS=json.dumps({"img.test": {"delay": 0.3}}),
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
    )
    cluster.finish()
    times = web.times("img")
    assert len(times) == 25
    assert sum(bool(cluster.pages(number)) for number in range(3)) > 1
    assert times[-1] - times[0] > 23 * 0.3
    assert sum(later - earlier < 0.15 for earlier, later in pairwise(times)) <= 1


def test_an_idle_worker_signals_at_the_pace_of_stock_scrapy(cluster):
    cluster.start(spider="never_idle")
    wait_until(lambda: "Idle now" in cluster.log(0))
    time.sleep(3)
    assert cluster.log(0).count("Idle now") <= 3


def test_a_worker_that_gets_no_site_says_what_would_give_it_work(cluster, web):
    web.pages = {"A": range(25)}
    cluster.start_together(2, DOWNLOAD_DELAY=0.25)
    cluster.finish()
    assert (cluster.log(0) + cluster.log(1)).count("STRATEGY_SHARD_BY") == 1


def test_a_page_that_always_closes_the_spider_goes_last(cluster, web):
    web.pages = {"A": ["b/ban", "c/0"]} | {
        f"c/{n}": Page([f"c/{n + 1}"], seconds=0.2) for n in range(9)
    }
    assert cluster.start(spider="closing").wait(60) == 0
    assert len(cluster.pages()) < 11
    cluster.start(2, spider="closing")
    assert [worker.wait(60) for worker in cluster.workers] == [0, 0, 0]
    assert len(cluster.pages()) == 11


def test_a_shard_that_is_given_up_is_not_loaded_again_on_a_busy_machine(cluster, web):
    cluster.site(size=300, seconds=0.05, hosts=1)
    options = {"STRATEGY_SHARD_BY": "url", "STRATEGY_SHARDS": 24, "CONCURRENT_REQUESTS": 2}
    cluster.start(EXTENSIONS='{"tests.changed_scrapy.BusyMachine": 0}', **options)
    cluster.fetched(8)
    cluster.start(**options)
    cluster.finish()
    assert cluster.pages() == sorted(web.pages)
    assert "has moved on" not in cluster.log(0) + cluster.log(1)
