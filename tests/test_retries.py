from pytest_twisted import ensureDeferred
from scrapy.downloadermiddlewares.retry import get_retry_request

from tests.spiders import Follow
from tests.support import ONE_AT_A_TIME, crawl, every_order, some_orders
from tests.web import Page, redirect

BUSY = Page(status=503)


@some_orders
@ensureDeferred
async def test_a_retried_redirect_does_not_fetch_its_target_twice(web, order):
    web.pages = {"A": ["y", "x"], "y": (BUSY, redirect("x"))}
    result = await crawl(web, order)
    assert sorted(result.fetched) == ["A", "x", "y", "y"]


@every_order
@ensureDeferred
async def test_an_important_page_is_retried_within_the_budget(web, order):
    web.pages = {"A": ["hub", *range(400)], "hub": (BUSY, Page())}
    result = await crawl(web, order, settings={"CLOSESPIDER_PAGECOUNT": 40})
    assert "hub" in result.pages


@ensureDeferred
async def test_only_the_last_attempt_goes_to_the_back(web):
    web.pages = {"A": ["hub", *range(30)], "hub": BUSY}
    result = await crawl(web, "Opic", settings=ONE_AT_A_TIME)
    assert [at for at, page in enumerate(result.fetched) if page == "hub"] == [1, 4, 33]


@ensureDeferred
async def test_a_retry_priority_that_the_user_has_set_is_honoured(web):
    web.pages = {"A": ["hub", *range(30)], "hub": (BUSY, Page())}
    for adjust, position in [(-1, 32), (1, 2)]:
        result = await crawl(
            web, "Opic", settings=ONE_AT_A_TIME | {"RETRY_PRIORITY_ADJUST": adjust}
        )
        assert result.fetched.index("hub", 2) == position


@ensureDeferred
async def test_a_page_that_its_callback_retries_still_passes_on_its_cash(web):
    class Picky(Follow):
        def parse(self, response):
            if "try again" in response.text:
                return [get_retry_request(response.request, spider=self)]
            return super().parse(response)

    web.pages = {"A": (Page(body="try again"), Page(list("BCD"))), "B": ["D"]}
    result = await crawl(web, "Opic", Picky, ONE_AT_A_TIME)
    assert result.fetched == list("AABDC")
