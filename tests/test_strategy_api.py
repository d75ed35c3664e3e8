"""What an order of one's own is told."""

import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies import Link, Outcome, Strategy, StrategyScheduler
from tests.spiders import Follow, Raising, Rules
from tests.support import ONE_AT_A_TIME, crawl, scrapy
from tests.web import Page, graph, name, redirect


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
