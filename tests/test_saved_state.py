"""After every commit of a random crawl, the job on disk equals the one in memory."""

import copy
import json
import random

import numpy as np
import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies import Strategy, StrategyScheduler
from scrapy_strategies.checkpoint import directory, journal
from scrapy_strategies.checkpoint.snapshot import read_directory
from tests.spiders import Lambdas
from tests.support import ORDERS, crawl, random_site
from tests.web import Page, redirect


class Unruly(Strategy):
    """Writes through NumPy, to slices, and to pages that its hooks are not about."""

    def __init__(self, graph, options):
        super().__init__(graph, options)
        self.extra = self.column("extra", "I")

    def visited(self, visit):
        np.frombuffer(self.scores)[list(visit.links)] += 1
        self.extra[visit.page // 2] += 1

    def finished(self, outcome):
        np.frombuffer(self.scores)[outcome.visit.page] = outcome.items
        if outcome.status == 404:
            self.extra[:2] = self.extra[1:3]

    def refresh_due(self):
        return self.graph.counts["fetched"] % 10 == 0

    def refresh(self):
        np.frombuffer(self.scores)[: len(self.graph)] /= 2
        yield


class UnrulyScheduler(StrategyScheduler):
    strategy = Unruly


def contents(state):
    columns = {
        (name, column): values[: group.size].tobytes()
        for name, group in state.groups.items()
        for column, values in group.named.items()
    }
    return columns, json.loads(json.dumps(state.values))


@pytest.mark.parametrize("order", [*ORDERS, UnrulyScheduler])
@ensureDeferred
async def test_what_is_saved_equals_what_is_in_memory(web, tmp_path, order, monkeypatch):
    rng = random.Random(str(order))
    start, web.pages = random_site(rng.random(), size=60, hosts=3)
    for page in rng.sample(list(web.pages)[1:], 12):
        answer = Page(web.pages[page])
        web.pages[page + "x"] = answer
        web.pages[page] = rng.choice(
            [redirect(page + "x"), (Page(status=503), answer), Page(status=404)]
        )
    collect, written = directory.JobDirectory.collect, directory.JobDirectory.written
    expected, equal = [], []

    def collect_and_copy(self, *arguments):
        has_changes = collect(self, *arguments)
        expected.append(copy.deepcopy(contents(self.job.home.frontier.state)))
        return has_changes

    def compare(self):
        written(self)
        equal.append(contents(read_directory(tmp_path)[0]) == expected.pop())

    monkeypatch.setattr(directory.JobDirectory, "collect", collect_and_copy)
    monkeypatch.setattr(directory.JobDirectory, "written", compare)
    monkeypatch.setattr(directory, "COMMIT_SECONDS", 0.005)
    monkeypatch.setattr(journal, "_LARGE_BYTES", 500)
    settings = {"JOBDIR": tmp_path, "STRATEGY_STOP_AT_COVERAGE": 1, "STRATEGY_TRAP_GUARD": True}
    settings |= {"CONCURRENT_REQUESTS": 3, "STRATEGY_SITE_BUDGET": 35}
    for each, pages in [("Opic", 15), (order, 30), (order, 0)]:
        await crawl(web, each, Lambdas, settings | {"CLOSESPIDER_PAGECOUNT": pages}, begin=start)
    assert len(equal) > 20
    assert all(equal)
