"""Redirects in exports."""

import csv

import pytest
from pytest_twisted import ensureDeferred

from tests.spiders import Follow
from tests.support import crawl, scrapy
from tests.web import name, redirect


@pytest.mark.parametrize("saved", [False, True])
@ensureDeferred
async def test_a_redirect_loop_and_a_redirect_that_leaves_the_site(web, tmp_path, saved):
    class Onsite(Follow):
        allowed_domains = ["site.test"]

    web.pages = {"A": ["a", "out"], "a": redirect("b"), "b": redirect("a"), "out": redirect("x/y")}
    graph, pages = tmp_path / "graph.csv", tmp_path / "pages.csv"
    if saved:
        await crawl(web, "Importance", Onsite, {"JOBDIR": tmp_path / "job"})
        scrapy("strategies", "export", tmp_path / "job", "-o", graph, "--pages", pages)
        assert "partial" not in scrapy("strategies", "compare", tmp_path / "job").stdout
    else:
        settings = {"STRATEGY_GRAPH_EXPORT": graph, "STRATEGY_PAGE_EXPORT": pages}
        result = await crawl(web, "Importance", Onsite, settings)
        assert (result.stats["strategy/sites"], result.stats["strategy/coverage"]) == (1, 1)
    moves = {("a", "b"), ("b", "a"), ("out", "x/y")}
    with open(graph) as file:
        links = {(name(row["source"]), name(row["target"])) for row in csv.DictReader(file)}
    assert links == {("A", "a"), ("A", "out"), *moves}
    with open(pages) as file:
        rows = [row for row in csv.DictReader(file) if row["redirect"]]
    assert {(name(row["url"]), name(row["redirect"])) for row in rows} == moves
