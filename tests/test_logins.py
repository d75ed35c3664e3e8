"""Sessions outlive a stop, reach other workers, and are noticed when they end."""

import json
import secrets
import stat
import uuid

import pytest
from pytest_twisted import ensureDeferred
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware

from scrapy_strategies.lifecycle.failed_pages import asks_for_login
from tests.spiders import Follow, LoggingIn
from tests.support import ONE_AT_A_TIME, crawl, read_pages, scrapy, some_orders
from tests.web import Page, name, redirect, url

PAGES = sorted(
    ["home", *(f"list{n}" for n in range(6)), *(f"p{n}-{m}" for n in range(6) for m in range(9))]
)


class Members:
    """A site that only a session cookie opens. With *hosts*, its lists are on subdomains."""

    def __init__(self, web, refusal=None, hosts=False):
        self.web, self.refusal, self.hosts = web, refusal, hosts
        self.sessions, self.logins = set(), 0
        web.pages = self

    def __call__(self, page):
        page = page.rpartition("/")[2] if "?" not in page else "login"
        if page == "login":
            if self.web.current.command == "GET":
                return Page(seconds=0.2)
            self.logins += 1
            self.sessions.add(session := secrets.token_hex(8))
            cookie = f"session={session}; Domain=site.test; Path=/; HttpOnly"
            return Page(
                status=302, headers={"Location": url("home"), "Set-Cookie": cookie}, seconds=0.2
            )
        if self.web.current.headers.get("Cookie", "").removeprefix("session=") not in self.sessions:
            return self.refusal or redirect(f"http://site.test/login?next=/{page}")
        if page == "home":
            return [url(f"h{n}.site/list{n}" if self.hosts else f"list{n}") for n in range(6)]
        return [f"p{page[4:]}-{m}" for m in range(9)] if page.startswith("list") else None


def members_pages(*results):
    pages = {item["page"] for result in results for item in result.items}
    return sorted(page for page in pages if not page.startswith("login"))


@pytest.mark.parametrize("expired", [False, True])
@some_orders
@ensureDeferred
async def test_a_login_runs_again_before_saved_requests(web, tmp_path, order, expired):
    site, job = Members(web, Page(status=401)), {"JOBDIR": tmp_path}
    first = await crawl(web, order, LoggingIn, job | {"STRATEGY_BUDGET": 20})
    if expired:
        site.sessions.clear()
    second = await crawl(web, order, LoggingIn, job)
    assert members_pages(first, second) == PAGES
    assert second.fetched[:3] == ["login", "login", "home"]
    assert "downloader/response_status_count/401" not in second.stats


@ensureDeferred
async def test_a_login_that_start_awaits_runs_before_saved_requests(web, tmp_path):
    class Awaiting(Follow):
        async def start(self):
            for _ in range(6):
                await LoggingIn.form(url("login"), method="GET")
            await LoggingIn.form(url("login"))
            async for request in super().start():
                yield request

    site, job = Members(web, Page(status=401)), {"JOBDIR": tmp_path}
    first = await crawl(web, "Opic", Awaiting, job | {"STRATEGY_BUDGET": 25}, begin="home")
    site.sessions.clear()
    assert members_pages(first, await crawl(web, "Opic", Awaiting, job, begin="home")) == PAGES


@ensureDeferred
async def test_cookies_are_saved_privately(web, tmp_path):
    site, job = Members(web), {"JOBDIR": tmp_path}
    first = await crawl(web, "Opic", LoggingIn, job | {"STRATEGY_BUDGET": 20}, priority=0)
    second = await crawl(web, "Opic", LoggingIn, job, priority=0)
    assert (members_pages(first, second), site.logins) == (PAGES, 1)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    assert site.sessions.pop() not in scrapy("strategies", "status", tmp_path).stdout


@ensureDeferred
async def test_jars_stay_apart_and_a_removed_cookie_stays_removed(web, tmp_path):
    class Jars(Follow):
        def request(self, response, href):
            return response.follow(
                href, meta={"cookiejar": (name(href)[0], 1)}, priority=-int(href[-1])
            )

    def setting(cookie):
        return Page(headers={"Set-Cookie": cookie})

    web.pages = {
        "A": ["a1", "a2", "b3", "a4", "a5", "b6"],
        "a1": setting("x=1"),
        "a2": setting("y=2"),
    }
    web.pages |= {"b3": setting("x=3"), "a4": setting("x=; Max-Age=0")}
    job = {"JOBDIR": tmp_path, "CONCURRENT_REQUESTS": 1}
    await crawl(web, "Opic", Jars, job | {"STRATEGY_BUDGET": 5})
    await crawl(web, "Opic", Jars, job)
    assert [hit.headers.get("Cookie") for hit in web.hits] == ["y=2", "x=3"]


@pytest.mark.parametrize("refusal", [None, Page(status=401)])
@ensureDeferred
async def test_pages_after_a_session_has_ended_stay_in_the_job(web, tmp_path, caplog, refusal):
    class Expiring(LoggingIn):
        def item(self, response):
            if len(web.hits) > 20:
                site.sessions.clear()
            return super().item(response)

    site, job = Members(web, refusal), {"JOBDIR": tmp_path}
    first = await crawl(web, "Importance", Expiring, job)
    assert caplog.text.count("asks for a login") == 1
    assert first.stats["strategy/failed"] > 10
    second = await crawl(web, "Importance", LoggingIn, job)
    assert members_pages(first, second) == PAGES
    assert second.stats["strategy/failed"] == 0


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("/a", "/login?next=/a", True),
        ("/a", "/users/sign_in", True),
        ("/a", "/wp-login.php?x=1", True),
        ("/a?p=1", "/anmelden?ReturnUrl=%2Fa%3Fp%3D1", True),
        ("/a", "/b?redirected_from=/a", False),
        ("/a", "/blog/how-login-works", False),
        ("/a", "/catalogin", False),
        ("/login", "/login/", False),
    ],
)
def test_which_redirects_ask_for_a_login(source, target, expected):
    assert asks_for_login("http://s.test" + source, "http://s.test" + target) == expected


@pytest.mark.parametrize("priority", [0, 100])
def test_cookies_reach_the_worker_that_fetches_their_site(cluster, web, priority):
    site = Members(web, Page(status=401), hosts=True)
    for number in range(2):
        arguments = cluster.arguments(number, spider="logging_in", DOWNLOAD_DELAY=0.1)
        arguments += ["-a", f"priority={priority}"]
        cluster.workers.append(cluster.spawn(arguments, f"{number}.log", env=cluster.environment))
    cluster.finish()
    assert len(cluster.pages()) == len(PAGES)
    assert site.logins == 1


def test_a_worker_logs_in_again_on_a_resume(cluster, web):
    site = Members(web, Page(status=401), hosts=True)
    scrapy(*cluster.arguments(0, spider="logging_in", STRATEGY_BUDGET=20), env=cluster.environment)
    site.sessions.clear()
    scrapy(*cluster.arguments(0, spider="logging_in"), env=cluster.environment)
    assert len(set(read_pages(cluster.directory / "0.jsonl"))) == len(PAGES)
    assert json.loads(cluster.command("status", "--json").stdout)["failed"] == 0


class TurnsMembersAway(Members):
    """Sends a visitor who has a session from /login to the home page."""

    def __call__(self, page):
        if page == "login" and self.web.current.command == "GET":
            has_session = self.web.current.headers.get("Cookie")
            return redirect("home") if has_session else Page(body="<form></form>")
        return Page(status=403) if page in self.broken else super().__call__(page)


class ExpectingAForm(LoggingIn):
    def log_in(self, response):
        assert response.css("form")
        return super().log_in(response)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("priority", "budget", "broken"), [(0, None, []), (0, None, ["p0-0"]), (100, 20, [])]
)
@ensureDeferred
async def test_a_login_never_meets_saved_cookies(
    web, tmp_path, request, shared, priority, budget, broken
):
    site, job = TurnsMembersAway(web), {"JOBDIR": tmp_path / "job"}
    if shared:
        address = request.getfixturevalue("redis_server").url
        job = {"STRATEGY_REDIS_URL": address, "STRATEGY_JOB": "job"}
    runs = []
    for site.broken, limit in (broken, budget), ([], None):
        settings = job | {"STRATEGY_BUDGET": limit}
        runs.append(await crawl(web, "Opic", ExpectingAForm, settings, priority=priority))
    assert (members_pages(*runs), site.logins) == (PAGES, 2)
    assert "spider_exceptions/count" not in runs[1].stats


@pytest.mark.parametrize("change", ["nothing", "clear", "pop"])
@ensureDeferred
async def test_jars_are_after_a_resume_as_they_were_before_it(web, tmp_path, change):
    class Jars(Follow):
        def request(self, response, href):
            return response.follow(href, meta={"cookiejar": key}, priority=-int(href[-1]))

        def item(self, response):
            jars = self.crawler.get_downloader_middleware(CookiesMiddleware).jars
            if response.url.endswith("4") and change != "nothing":
                jars.clear() if change == "clear" else jars.pop(key)

    key = uuid.uuid4()
    cookies = {"1": "x=1; Domain=site.test", "2": "x=2", "3": "x=3; Domain=site.test"}
    web.pages = {f"www.site/{n}": Page(headers={"Set-Cookie": each}) for n, each in cookies.items()}
    web.pages["A"] = [f"www.site/{n}" for n in range(1, 6)]
    await crawl(web, "Opic", Jars, ONE_AT_A_TIME)
    expected = web.hits[-1].headers.get("Cookie")
    assert bool(expected) == (change == "nothing")
    for budget in 3, 5, None:
        await crawl(
            web, "Opic", Jars, ONE_AT_A_TIME | {"JOBDIR": tmp_path, "STRATEGY_BUDGET": budget}
        )
    assert [hit.headers.get("Cookie") for hit in web.hits] == [expected]
