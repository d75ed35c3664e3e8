"""A host that stops serving is waited for, and the others carry on."""

import json
import time
from email.utils import formatdate

import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies.hosts import host
from tests.spiders import Follow
from tests.support import ONE_AT_A_TIME, crawl, crawl_arguments, scrapy, wait_until
from tests.web import Page, Web, name

SITE = {"A": [f"list{n}" for n in range(10)]}
SITE |= {f"list{n}": [f"item{n}-{m}" for m in range(9)] for n in range(10)}
PAGES = sorted({"A", *(page for links in SITE.values() for page in links)})
# Lists can be answered in any order, which could put bad pages last. That looks like an outage.
ONE_LIST = {"A": [page for page in PAGES if page.startswith("item")]}
ONE_LIST_PAGES = 1 + len(ONE_LIST["A"])
OUTAGE_SECONDS = 4


class Away:
    """Serves SITE, apart from a while after its 20th page."""

    def __init__(self, web, answer, seconds=OUTAGE_SECONDS):
        self.web, self.answer, self.seconds = web, answer, seconds
        self.began = None

    def __call__(self, page):
        if "/" in page:
            return Page([f"other/{int(page[6:]) + 1}"] if page != "other/12" else [], seconds=0.05)
        if self.began is None and len(self.web.hits) > 20:
            self.began = time.monotonic()
        if self.began and time.monotonic() < self.began + self.seconds:
            return self.answer
        return SITE.get(page)

    def hits(self, after=0.0):
        return [at for at in self.web.times("site") if after < at - self.began < self.seconds]


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(host, "FIRST_PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(host, "LONGEST_PAUSE_SECONDS", 0.8)


@pytest.mark.parametrize(
    ("order", "status", "concurrency", "saved"),
    [
        ("BreadthFirst", 503, 16, False),
        ("LargeSiteFirst", 429, 1, True),
        ("ItemsFirst", 502, 16, True),
    ],
)
@pytest.mark.releases
@ensureDeferred
async def test_an_outage_loses_nothing_and_other_hosts_carry_on(
    web, tmp_path, short_pauses, caplog, order, status, concurrency, saved
):
    caplog.set_level("INFO")
    web.pages = away = Away(web, Page(status=status))
    settings = {"CONCURRENT_REQUESTS": concurrency, "JOBDIR": tmp_path if saved else None}
    result = await crawl(web, order, settings=settings, begin="A other/0")
    assert result.pages == sorted([*PAGES, *(f"other/{n}" for n in range(13))])
    assert len(away.hits(after=0.5)) < 12
    assert max(web.times("other")) < away.began + away.seconds
    assert (caplog.text.count("Holding site.test"), caplog.text.count("site.test is back")) == (
        1,
        1,
    )
    assert "Gave up" not in caplog.text


@pytest.mark.parametrize("site", [SITE, {"A": ["1"]} | {str(n): [n + 1] for n in range(1, 30)}])
@ensureDeferred
async def test_a_host_that_refuses_connections(web, short_pauses, site):
    class Unplugging(Follow):
        count = 0

        def item(self, response):
            self.count += 1
            if self.count == 20:
                web.go_away(2)
            return super().item(response)

    web.pages = site
    result = await crawl(web, "Opic", Unplugging)
    assert result.stats["strategy/hosts_held"] == 1
    assert set(result.pages) == {"A", *(str(page) for links in site.values() for page in links)}


@pytest.mark.parametrize(
    ("as_date", "settings"),
    [(True, {}), (False, {"DOWNLOAD_DELAY": 0.02, "DOWNLOAD_DELAY_JITTER": 0.5})],
)
@ensureDeferred
async def test_retry_after_is_obeyed(web, short_pauses, as_date, settings):
    class Limit(Away):
        def __call__(self, page):
            self.answer.headers["Retry-After"] = (
                formatdate(time.time() + 3, usegmt=True) if as_date else "2"
            )
            return super().__call__(page)

    web.pages = away = Limit(web, Page(status=429), seconds=2)
    assert (await crawl(web, "Importance", settings=settings)).pages == PAGES
    assert away.hits(after=0.5) == []


@ensureDeferred
async def test_a_strict_rate_limit_loses_nothing(web, short_pauses):
    served = [0.0]

    def pages(page):
        if time.monotonic() - served[-1] < 0.08:
            return Page(status=429)
        served.append(time.monotonic())
        return range(25) if page == "A" else None

    web.pages = pages
    assert len((await crawl(web, "Opic")).items) == 26


@pytest.mark.parametrize(("patience", "holds"), [(0, None), (1, 1)])
@ensureDeferred
async def test_a_host_that_stays_away_is_given_up(web, short_pauses, caplog, patience, holds):
    class Noting(Follow):
        def request(self, response, href):
            return response.follow(href, errback=self.failed)

        def failed(self, failure):
            yield {"page": name(failure.request.url)}

    web.pages = lambda page: range(12) if len(web.hits) == 1 else Page(status=503)
    settings = {"STRATEGY_HOST_PATIENCE": patience, "RETRY_TIMES": 1}
    result = await crawl(web, "Opic", Noting, settings)
    assert len(result.items) == 13
    assert result.stats.get("strategy/hosts_held") == holds
    assert caplog.text.count("Giving up on site.test") == (holds or 0)
    assert patience or len(result.fetched) == 1 + 12 * 2


@ensureDeferred
async def test_a_host_that_has_never_answered_is_not_waited_for(web):
    closed = Web()
    closed.close()

    class Mistyped(Follow):
        def starts(self):
            return [f"{closed.address}/{n}" for n in range(5)]

    settings = {"TEST_PROXY": closed.address, "RETRY_TIMES": 1}
    result = await crawl(web, "Opic", Mistyped, settings)
    assert "strategy/hosts_held" not in result.stats
    assert result.stats["downloader/request_count"] == 10


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "3600"}])
@ensureDeferred
async def test_one_page_that_always_fails_holds_no_host(web, headers):
    web.pages = ONE_LIST | {"item1-4": Page(status=503, headers=headers)}
    result = await crawl(web, "BreadthFirst")
    assert "strategy/hosts_held" not in result.stats
    assert len(result.fetched) == ONE_LIST_PAGES + 2


@pytest.mark.parametrize("settings", [{}, ONE_AT_A_TIME])
@ensureDeferred
async def test_broken_pages_in_a_row_are_not_taken_for_an_outage(web, caplog, settings):
    web.pages = ONE_LIST | {page: Page(status=503) for page in SITE["list2"]}
    result = await crawl(web, "BreadthFirst", settings=settings)
    assert (len(result.items), len(result.fetched)) == (ONE_LIST_PAGES - 9, ONE_LIST_PAGES + 2 * 9)
    assert "Holding" not in caplog.text


@ensureDeferred
async def test_a_request_that_may_not_be_retried_is_sent_once(web, short_pauses):
    class Once(Follow):
        def request(self, response, href):
            return response.follow(href, meta={"dont_retry": True})

    web.pages = Away(web, Page(status=503), seconds=1)
    result = await crawl(web, "Opic", Once, ONE_AT_A_TIME)
    assert len(result.fetched) == len(set(result.fetched))
    assert 70 < len(result.items) < len(PAGES)


@ensureDeferred
async def test_hosts_that_time_out_leave_room_for_the_others(web):
    """Counted in time-outs, not in seconds: the live hosts are done before the first one."""
    web.pages = lambda page: Page(seconds=9 if page.startswith("dead") else 0.02)
    begin = [f"dead{n % 3}/{n}" for n in range(150)] + [f"live{n % 4}/{n}" for n in range(200)]
    settings = {"DOWNLOAD_TIMEOUT": 8, "CLOSESPIDER_ITEMCOUNT": 200}
    result = await crawl(web, "Importance", settings=settings, begin=begin)
    assert len(result.items) == 200
    assert sum(page.startswith("dead") for page in result.fetched) <= 8


@ensureDeferred
async def test_slow_hosts_alone_get_the_whole_downloader(web):
    web.pages = lambda page: Page(seconds=0.6)
    await crawl(web, "Opic", begin=[f"h{n % 2}/{n}" for n in range(64)])
    times = sorted(hit.time for hit in web.hits)
    assert max(sum(0 <= later - at < 0.5 for later in times) for at in times) == 16


def test_status_shows_a_held_host_and_tells_running_from_killed(web, spawn, tmp_path):
    def status():
        return json.loads(scrapy("strategies", "status", tmp_path / "job", "--json").stdout)

    web.pages = Away(web, Page(status=503), seconds=600)
    process = spawn(crawl_arguments(web, "Opic", JOBDIR=tmp_path / "job"))
    wait_until(lambda: "Holding" in (tmp_path / "log").read_text())
    time.sleep(0.5)
    running = status()
    assert (running["state"], running["held_hosts"]) == ("running", {"site.test": "HTTP 503"})
    process.kill()
    process.wait()
    killed = status()
    assert (killed["state"], killed["held_hosts"]) == ("killed", {})


@pytest.mark.parametrize(
    "answer", [Page(status=503), Page(status=429, headers={"Retry-After": "3"})]
)
def test_workers_wait_out_an_outage(cluster, web, answer):
    web.pages = Away(web, answer, seconds=3)
    cluster.start(2)
    cluster.finish()
    assert cluster.pages() == PAGES
