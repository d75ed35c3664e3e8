"""Real processes that are interrupted, killed, or run out of disk."""

import json
import resource
import signal
import time

import pytest

from benchmarks.soak import soak, troubled_soak
from tests.support import SOME_ORDERS, crawl_arguments, random_site, read_pages, scrapy, wait_until
from tests.web import Page, redirect, url


@pytest.fixture
def command(web, tmp_path):
    def arguments(spider="follow", begin="A", order="Opic", **settings):
        more = ["-a", f"begin={begin}", "-O", tmp_path / "items.jsonl"]
        return crawl_arguments(web, order, spider, *more, JOBDIR=tmp_path / "job", **settings)

    return arguments


def slow_site(web, size=150):
    start, links = random_site(9, size=size, hosts=3)
    web.pages = {page: Page(links[page], seconds=0.15) for page in links}
    return start


@pytest.mark.parametrize(
    ("signals", "reactor"),
    [([signal.SIGINT] * count, True) for count in (1, 2, 3)] + [([signal.SIGINT] * 2, False)],
)
def test_any_stop_loses_nothing(web, command, spawn, tmp_path, signals, reactor):
    pipelines = json.dumps({"tests.spiders.SlowPipeline": 1})
    arguments = command(
        "counting", slow_site(web), TWISTED_REACTOR_ENABLED=reactor, ITEM_PIPELINES=pipelines
    )
    process = spawn(arguments)
    wait_until(lambda: len(web.hits) > 60)
    for each in signals:
        process.send_signal(each)
        time.sleep(0.03)
    process.wait(30)
    assert len(web.hits) < 150
    scrapy(*arguments)
    assert set(read_pages(tmp_path / "items.jsonl")) == set(web.pages)
    assert (
        len(web.hits) == 150
        if len(signals) == 1 and signals[0] == signal.SIGINT
        else len(web.hits) < 230
    )


@pytest.mark.parametrize("stuck", ["index.xml", "moved", "flaky"])
def test_a_stop_during_a_sitemap_index_a_redirect_or_a_retry(web, command, spawn, tmp_path, stuck):
    def sitemap(kind, tag, *pages):
        entries = "".join(f"<{tag}><loc>{url(page)}</loc></{tag}>" for page in pages)
        return Page(body=f"<{kind}>{entries}</{kind}>", headers={"Content-Type": "text/xml"})

    web.pages = {
        "index.xml": (sitemap("sitemapindex", "sitemap", "old.xml"),),
        "old.xml": (redirect("moved"),),
        "moved": (sitemap("urlset", "url", "flaky", "plain"),),
        "flaky": (Page(status=503), Page()),
    }
    *earlier, last = web.pages[stuck]
    web.pages[stuck] = (*earlier, Page(seconds=20), last)
    process = spawn(command("sitemap"))
    wait_until(lambda: web.fetched().count(stuck) > len(earlier))
    time.sleep(0.6)
    process.kill()
    process.wait()
    scrapy(*command("sitemap"))
    assert set(read_pages(tmp_path / "items.jsonl")) == {"flaky", "plain"}


def test_a_dupefilter_subclass_leaves_no_page_seen_but_never_queued(web, command, spawn, tmp_path):
    arguments = command(begin=slow_site(web), DUPEFILTER_CLASS="tests.spiders.EagerDupeFilter")
    process = spawn(arguments)
    wait_until(lambda: len(web.hits) > 70)
    process.kill()
    process.wait()
    scrapy(*arguments)
    assert set(read_pages(tmp_path / "items.jsonl")) == set(web.pages)
    assert len(web.hits) < 220


def test_an_unfiltered_chain_does_not_fork_after_a_crash(web, command, spawn, tmp_path):
    web.pages = {str(n): Page([n + 1] if n < 60 else [], seconds=0.02) for n in range(61)}
    arguments = command(
        "unfiltered", "0", ITEM_PIPELINES=json.dumps({"tests.spiders.SlowPipeline": 1})
    )
    process = spawn(arguments)
    wait_until(lambda: len(web.hits) > 25)
    process.kill()
    process.wait()
    scrapy(*arguments)
    assert len(set(read_pages(tmp_path / "items.jsonl"))) == 61
    assert web.fetched().count("60") == 1


def test_a_second_process_is_refused_and_status_still_works(web, command, spawn, tmp_path):
    web.pages = {"A": ["B"], "B": Page(seconds=30)}
    spawn(command())
    wait_until(lambda: len(web.hits) == 2)
    second = scrapy(*command(), check=False)
    assert second.returncode == 1
    assert "is in use by another process" in second.stderr
    status = json.loads(scrapy("strategies", "status", tmp_path / "job", "--json").stdout)
    assert (status["fetched"], status["waiting"]) == (1, 1)
    assert read_pages(tmp_path / "items.jsonl") == ["A"]


def test_many_hosts_and_priorities_need_few_files(web, command, tmp_path):
    web.pages = {"A": [f"h{n}/{n}" for n in range(1500)]}
    scrapy(*command("prioritised"), limits={resource.RLIMIT_NOFILE: 256})
    assert len(read_pages(tmp_path / "items.jsonl")) == 1501
    assert len(list((tmp_path / "job").iterdir())) <= 4


@pytest.mark.parametrize("full_first", ["database", "feed"])
def test_a_full_disk_stops_the_crawl_and_the_last_checkpoint_resumes(
    web, command, tmp_path, full_first
):
    start = slow_site(web, size=250)
    if full_first == "feed":
        (tmp_path / "items.jsonl").write_text(
            json.dumps({"page": start, "pad": "x" * 998_500}) + "\n"
        )
    arguments = [
        each.replace("-O", "-o") if each == "-O" else each for each in command(begin=start)
    ]
    limit = {resource.RLIMIT_FSIZE: 1_000_000 if full_first == "feed" else 150_000}
    full = scrapy(*arguments, check=False, limits=limit)
    assert full.returncode == 1
    assert "The job can no longer be saved" in full.stderr
    assert len(web.hits) < 250
    scrapy(*arguments)
    assert set(read_pages(tmp_path / "items.jsonl")) == set(web.pages)


@pytest.mark.parametrize("order", SOME_ORDERS)
def test_a_short_soak(order, tmp_path):
    kills, lost, excess = soak(order, kills=2, seed=len(order), directory=tmp_path)[:3]
    assert (kills, lost, excess) == (2, 0, 0)


def test_a_short_soak_with_outages_and_passing_errors(tmp_path):
    kills, _, runs, lost = troubled_soak("ItemsFirst", 2, 0, tmp_path, longest_outage=4)
    assert (kills, lost) == (2, 0)
    assert runs < 10
