"""A later round logs in before it sends saved requests, with the spider unchanged."""

import pytest
import scrapy
from pytest_twisted import ensureDeferred

from tests.spiders import Follow
from tests.support import crawl
from tests.web import Page, name, url

PRODUCTS = [f"product{number}" for number in range(20)]


class Members:
    """A session ends with each day."""

    def __init__(self, web, refusal=403):
        self.day, self.web, self.refusal = 1, web, refusal
        web.pages = self

    def __call__(self, page):
        handler = self.web.threads.handler
        if page == "login" and handler.command == "GET":
            return Page(body="<form method=post><input name=user></form>")
        if page == "login":
            headers = {"Location": url("account"), "Set-Cookie": f"day={self.day}"}
            return Page(status=302, headers=headers, seconds=0.2)
        if page == "token":
            return Page(body=f"day={self.day}")
        if f"day={self.day}" not in (handler.headers["Cookie"], handler.headers["Authorization"]):
            return Page(status=self.refusal)
        if page in PRODUCTS:
            return Page(body=f"day {self.day}")
        return Page(["list"]) if page == "account" else Page(PRODUCTS, seconds=0.1)


class WithForm(Follow):
    priority, headers = 0, None

    async def start(self):
        yield scrapy.Request(url("login"), dont_filter=True, priority=self.priority)

    def parse(self, response):
        yield scrapy.FormRequest(response.url, formdata={"user": "me"}, callback=self.inside)

    def inside(self, response):
        yield from response.follow_all(css="a", callback=self.inside, headers=self.headers)
        if name(response.url) in PRODUCTS:
            yield {"page": f"{name(response.url)} {response.text}"}


class WithToken(WithForm):
    async def start(self):
        yield scrapy.Request(url("token"), dont_filter=True)

    def parse(self, response):
        self.headers = {"Authorization": response.text}
        yield scrapy.Request(url("account"), self.inside, headers=self.headers)


def of_day(day):
    return sorted(f"{product} day {day}" for product in PRODUCTS)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("spider", "refusal"), [(WithForm, 403), (WithToken, 401)])
@ensureDeferred
async def test_each_round_has_its_own_session(web, run_round, request, spider, refusal, shared):
    site, settings = Members(web, refusal), {}
    if shared:
        address = request.getfixturevalue("redis_server").url
        settings = {"STRATEGY_REDIS_URL": address, "STRATEGY_JOB": "job"}
    for site.day, budget in [(1, 10), (2, None), (3, 40)]:
        result = await run_round(site.day, "ItemsFirst", spider, STRATEGY_BUDGET=budget, **settings)
        assert f"downloader/response_status_count/{refusal}" not in result.stats
        assert site.day == 1 or result.pages == of_day(site.day)


@ensureDeferred
async def test_a_resume_sends_a_login_form_again_that_has_not_changed(web, tmp_path):
    site, pages = Members(web), []
    for site.day, budget in [(1, 10), (2, None)]:
        settings = {"JOBDIR": tmp_path / "job", "STRATEGY_BUDGET": budget}
        pages += (await crawl(web, "Opic", WithForm, settings, priority=100)).pages
    assert sorted(page.split()[0] for page in pages) == sorted(PRODUCTS)
