"""Nights on which many items go missing, though no page fails."""

import dataclasses

import pytest
import scrapy
from pytest_twisted import ensureDeferred

from tests.shop import HOME, EveryLink, Lists, Shop
from tests.web import Page

CAPTCHA = Page(body="<html><body>Are you human?</body></html>")


@pytest.mark.parametrize("instead", [CAPTCHA, Page(status=404)])
@ensureDeferred
async def test_a_large_loss_behind_an_emptied_list_takes_a_second_round(web, nights, instead):
    shop = Shop(web, 60)
    await nights.next()
    shop.instead = {"list/4": instead}
    assert (await nights.next()).stats["strategy/items_unconfirmed"] == 20
    assert len(nights.database) == 60
    await nights.next()
    assert len(nights.database) == 40


@ensureDeferred
async def test_lists_that_keep_their_menu_and_lose_their_products_fail_the_round(web, nights):
    def with_menu(path):
        page = shop.page(path)
        menu = '<a href="/list/1">1</a><a href="/list/2">2</a><a href="/">0</a><a href="/p/1">!</a>'
        is_list = not path.startswith("p/")
        return Page(body=menu + page.body * (shop.day == 1)) if is_list else page

    shop, nights.spider = Shop(web, 30), EveryLink
    shop.instead = with_menu
    await nights.next()
    shop.day = 2
    for _ in range(2):
        assert ((await nights.next()).reason, len(nights.database)) == ("round_failed", 30)
    await nights.again(STRATEGY_ACCEPT_ROUND=nights.label)
    assert list(nights.database) == [1]


@ensureDeferred
async def test_a_refused_login_fails_the_round(web, nights):
    class Member(Lists):
        async def start(self):
            yield scrapy.Request(HOME + "login", self.form)

        def form(self, response):
            yield scrapy.Request(HOME, method="POST")

    shop, nights.spider = Shop(web, 30), Member
    shop.instead = {"login": Page()}
    await nights.next()
    shop.instead[""] = CAPTCHA
    assert (await nights.next()).reason == "round_failed"


@ensureDeferred
async def test_items_keep_their_identity_in_a_new_class(web, nights):
    Product = dataclasses.make_dataclass("Product", ["sku", "name", "price"])

    class Typed(Lists):
        def product(self, response):
            return (Product(**item) for item in super().product(response))

    shop = Shop(web, 40)
    await nights.next()
    nights.spider, shop.instead = Typed, {"list/3": Page(status=500)}
    for _ in range(3):
        assert not (await nights.next(STRATEGY_HOST_PATIENCE=0)).events
        shop.instead = {}


@ensureDeferred
async def test_a_variant_is_downloaded_when_its_products_card_moves(web, nights):
    class WithVariants(Lists):
        def product(self, response):
            yield from super().product(response)
            yield response.follow(response.url + "?size=xl", self.variant)

        def variant(self, response):
            return (item | {"sku": -item["sku"]} for item in super().product(response))

    shop, nights.spider = Shop(web, 40), WithVariants
    await nights.next()
    for sku in 7, 8, 9:
        shop.reprice(sku)
        assert (await nights.next(revisit=0)).changes == [("changed", -sku), ("changed", sku)]
