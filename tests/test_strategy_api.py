"""What an order of one's own is told."""

import pytest
from pytest_twisted import ensureDeferred
from scrapy.exceptions import DropItem

from scrapy_strategies import Link, Outcome, Strategy, StrategyScheduler
from tests.spiders import Follow, Raising, Rules, Sitemap
from tests.support import ONE_AT_A_TIME, crawl, scrapy
from tests.web import Page, graph, name, redirect, url


def scheduler_with(**hooks):
    return type("Own", (StrategyScheduler,), {"strategy": type("Own", (Strategy,), hooks)})


@ensureDeferred
async def test_a_link_has_its_text_its_callback_and_its_source(web):
    links = []

    def linked(self, link):
        assert isinstance(link, Link)
        links.append(
            (name(link.url), link.text, link.callback, link.source and name(link.source.url))
        )

    web.pages = graph("A>B C; B>C")
    await crawl(web, scheduler_with(linked=linked), Rules)
    assert links == [
        ("A", "", "parse", None),
        ("B", "to B", "rule 0", "A"),
        ("C", "to C", "rule 0", "A"),
    ]


class FailingPipeline:
    def process_item(self, item):
        assert item["page"] != "piped"
        return item


@ensureDeferred
async def test_an_outcome_tells_a_failed_page_from_a_fetched_one(web):
    outcomes = {}

    def finished(self, outcome):
        assert isinstance(outcome, Outcome)
        facts = outcome.status, outcome.items, outcome.error, outcome.replaced
        outcomes[name(outcome.visit.url)] = facts

    web.pages = {"A": ["gone", "busy", "moved", "raises", "piped"], "gone": Page(status=404)}
    web.pages |= {"busy": Page(status=500), "moved": redirect("B", 301)}
    settings = {"ITEM_PIPELINES": {FailingPipeline: 1}, "RETRY_TIMES": 0}
    await crawl(web, scheduler_with(finished=finished), Raising, settings)
    assert outcomes == {
        "A": (200, 1, "", False),
        "B": (200, 1, "", False),
        "gone": (404, 0, "", False),
        "busy": (500, 0, "HTTP 500", False),
        "moved": (301, 0, "", True),
        "raises": (200, 0, "ValueError in callback", False),
        "piped": (200, 1, "AssertionError in pipeline", False),
    }


@pytest.mark.parametrize("saved", [False, True])
@ensureDeferred
async def test_an_outcome_can_change_the_order(web, tmp_path, saved):
    class Sparse(Follow):
        def item(self, response):
            return super().item(response) if name(response.url) == "C" else None

    def finished(self, outcome):
        for page in outcome.visit.links:
            self.scores[page] += outcome.items

    web.pages = graph("A>B C D; B>E; C>F")
    settings = ONE_AT_A_TIME | {"JOBDIR": tmp_path if saved else None}
    result = await crawl(web, scheduler_with(finished=finished), Sparse, settings)
    assert result.fetched == list("ABCFDE")


def test_link_texts_reach_the_worker_that_owns_the_page(cluster, web):
    web.pages = {"A": ["b/1", "b/2", "b/3"]}
    arguments = cluster.arguments(0, "tests.spiders.ByText", "rules", CONCURRENT_REQUESTS=1)
    scrapy(*arguments, env=cluster.environment)
    assert web.fetched() == ["A", "b/3", "b/2", "b/1"]


@ensureDeferred
async def test_a_plain_spiders_links_have_their_texts(web):
    texts = {}

    def linked(self, link):
        texts[name(link.url)] = link.text

    body = """<a href="/x/"><img></a> <a href="/x/"><b>Big</b> shoes</a> <a href="?p=2">2</a>
    <a href="one/index.html">One</a> <a href="./two/index.html">Two</a>"""
    web.pages = {"A": Page(body=body)}
    await crawl(web, scheduler_with(linked=linked))
    expected = {"x/": "Big shoes", "A?p=2": "2", "one/index.html": "One", "two/index.html": "Two"}
    assert texts == {"A": "", **expected}


@ensureDeferred
async def test_a_sitemaps_hints(web):
    hints = {}

    def linked(self, link):
        hints[name(link.url)] = link.sitemap_priority, link.lastmod

    entries = {
        "a": "<priority>1.0</priority><lastmod>1970-01-02</lastmod>",
        "b": "<priority>high</priority><lastmod>1970-01-01T02:00:00+01:00</lastmod>",
        "c": "<lastmod>1970-02</lastmod>",
        "d": "<priority>0</priority><lastmod>yesterday</lastmod>",
    }
    body = "".join(f"<url><loc>{url(page)}</loc>{more}</url>" for page, more in entries.items())
    web.pages = {
        "index.xml": Page(body=f"<urlset>{body}</urlset>", headers={"Content-Type": "text/xml"})
    }
    await crawl(web, scheduler_with(linked=linked), Sitemap)
    assert [hints[page] for page in entries] == [
        (1, 86400),
        (None, 3600),
        (None, 31 * 86400),
        (0, None),
    ]


@ensureDeferred
async def test_dropped_and_repeated_items_are_not_useful(web):
    class Products(Follow):
        def item(self, response):
            page = name(response.url)
            return {"url": response.url, "product": page[0], "at": page}

    class Dropping:
        def process_item(self, item):
            if item["product"] == "D":
                raise DropItem("no")
            return item

    useful = {}

    def finished(self, outcome):
        useful[name(outcome.visit.url)] = outcome.useful_items

    web.pages = graph("A>B1 B2 C D")
    settings = ONE_AT_A_TIME | {"ITEM_PIPELINES": {Dropping: 1}, "STRATEGY_IGNORE_FIELDS": ["at"]}
    await crawl(web, scheduler_with(finished=finished), Products, settings)
    assert useful == {"A": 1, "B1": 1, "B2": 0, "C": 1, "D": 0}
