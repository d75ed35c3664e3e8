"""STRATEGY_ROUND: a recrawl gives what is new or changed."""

import csv
import dataclasses
import json
import time

import pytest
import scrapy as scrapy_module
from pytest_twisted import ensureDeferred

from scrapy_strategies import StrategyError
from tests.news import News
from tests.spiders import Follow
from tests.support import (
    ONE_AT_A_TIME,
    crawl,
    every_order,
    scrapy,
)
from tests.web import Page, graph, name, redirect, url


def counts(result):
    return [result.stats[f"strategy/{each}"] for each in ("new", "changed", "unchanged", "gone")]


@every_order
@ensureDeferred
async def test_a_round_gives_new_and_changed_items_only(web, run_round, order):
    site = News(web, 40)
    first = await run_round("monday", order)
    assert (len(first.items), counts(first)) == (40, [45, 0, 0, 0])
    site.add(2)
    site.texts[7], site.prices[20] = 1, 2
    del site.texts[3]
    second = await run_round("tuesday", order)
    assert second.pages == sorted(map(site.article, [41, 42, 7, 20]))
    assert sorted(second.fetched) == sorted(
        {*first.fetched, "list4", "h0/article/41", "h0/article/42"}
    )
    assert counts(second) == [3, 2, 42, 1]
    assert (await run_round("tuesday", order)).items == []
    third = await run_round("wednesday", order)
    assert third.items == []
    assert "h0/article/3" not in third.fetched


@ensureDeferred
async def test_start_pages_go_first_then_new_pages_then_revisits(web, run_round):
    web.pages = graph("A>B C D; B>E")
    await run_round(1, spider=Follow)
    web.pages |= graph("A>B C D N; N>M")
    assert (await run_round(2, spider=Follow, **ONE_AT_A_TIME)).fetched[:3] == ["A", "N", "M"]


@every_order
@ensureDeferred
async def test_a_small_budget_finds_new_articles_and_no_page_waits_for_ever(web, run_round, order):
    site = News(web, 100)
    everything = set((await run_round(0, order)).fetched)
    for label in range(1, 13):
        site.add(2)
        result = await run_round(label, order, STRATEGY_BUDGET=28)
        assert result.pages == [site.article(site.next - 1), site.article(site.next)]
        assert (len(result.fetched), result.stats["finish_reason"]) == (28, "budget_reached")
        everything -= set(result.fetched)
    assert everything == set()


@ensureDeferred
async def test_a_round_takes_over_waiting_and_failed_pages_and_still_revisits(web, run_round):
    web.pages = {"A": range(200), "0": Page(status=500)}
    settings = {"spider": Follow, "order": "BreadthFirst", "RETRY_TIMES": 0}
    first = await run_round(1, STRATEGY_BUDGET=30, **settings)
    del web.pages["0"]
    second = await run_round(2, STRATEGY_BUDGET=30, **settings)
    assert "0" in second.pages
    assert 3 < len(set(first.pages) & set(second.fetched)) < 10
    assert len({*first.pages, *second.pages, *(await run_round(3, **settings)).pages}) == 201


@ensureDeferred
async def test_unfiltered_requests_redirects_and_retries(web, run_round):
    class Mixed(Follow):
        async def start(self):
            yield scrapy_module.Request(url("A"), dont_filter=True)

        def item(self, response):
            return {"page": name(response.url), "version": response.headers.get("V")}

        def request(self, response, href):
            return response.follow(href, dont_filter=href.endswith("U"))

    web.pages = graph("A>A old U flaky") | {"old": redirect("new")}
    web.pages["flaky"] = (Page(status=500), Page())
    first = await run_round(1, spider=Mixed)
    for label in (2, 3):
        same = await run_round(label, spider=Mixed)
        assert (same.items, set(same.fetched)) == ([], set(first.fetched))
        assert len(same.fetched) <= len(first.fetched)
    web.pages |= {page: Page(headers={"V": "2"}) for page in ("new", "U", "flaky")}
    assert set((await run_round(4, spider=Mixed)).pages) == {"U", "flaky", "new"}


class Offers(Follow):
    """The page `list` passes its words on to the page `offer`."""

    unfiltered = False

    async def start(self):
        for page in self.begin.split(","):
            yield scrapy_module.Request(url(page), dont_filter=True)

    def parse(self, response):
        if name(response.url) == "list":
            words = dict.fromkeys(response.text.split(), 1)
            yield response.follow("offer", self.offer, cb_kwargs=words, dont_filter=self.unfiltered)

    def offer(self, response, **words):
        yield {"page": " ".join([*words, response.text])}


@ensureDeferred
async def test_a_link_may_come_to_carry_fewer_values(web, run_round):
    for label, words in enumerate(["price sale", "price"]):
        web.pages = {"list": Page(body=words), "offer": Page(body="x")}
        assert (await run_round(label, spider=Offers, arguments={"begin": "list"})).pages == [
            f"{words} x"
        ]


@ensureDeferred
async def test_a_start_page_is_also_revisited_with_its_other_callback(web, run_round):
    for text in "xy":
        web.pages = {"list": Page(body="price"), "offer": Page(body=text)}
        result = await run_round(
            text, spider=Offers, arguments={"begin": "offer,list"}, **ONE_AT_A_TIME
        )
        assert result.pages == [f"price {text}"]


@ensureDeferred
async def test_a_left_over_unfiltered_request_does_not_have_the_last_word(web, run_round):
    arguments, pages = {"begin": "list", "unfiltered": True}, []
    for label, (words, budget) in enumerate([("ten", None), ("twelve", 1), ("ten", None)]):
        web.pages = {"list": Page(body=words), "offer": Page(body="x")}
        settings = {"STRATEGY_BUDGET": budget, **ONE_AT_A_TIME}
        result = await run_round(label, "BreadthFirst", Offers, arguments, **settings)
        pages += [item["page"] for item in result.items]
    assert pages[-1] == "ten x"


@pytest.mark.parametrize("target", ["list1", "h0/article/5"])
@ensureDeferred
async def test_a_redirect_does_not_take_over_a_page_that_has_a_link(web, run_round, target):
    site = News(web, 15)
    site.prices[14] = 2
    await run_round(0)

    def with_redirect(page):
        if page == "h0/article/14":
            return redirect(target)
        # The redirect reaches its target before the link does.
        return dataclasses.replace(site(page), seconds=0.3) if page == "list0" else site(page)

    web.pages = with_redirect
    for label in (1, 2):
        site.texts[-label], site.prices[-label] = 0, 1  # on the last list
        result = await run_round(label, STRATEGY_BUDGET=100)
        assert result.pages == [site.article(-label)]


@ensureDeferred
async def test_a_redirect_to_a_start_url_does_not_outlive_its_page(web, run_round):
    class Picky(Offers):
        def offer(self, response, **words):
            yield {"page": str(int(response.text))}

    for label, (offer, visits) in enumerate([(redirect("list"), 2), (Page(body="1"), 1)]):
        web.pages = {"list": Page(body="price"), "offer": offer}
        result = await run_round(label, spider=Picky, arguments={"begin": "list"})
        assert result.fetched.count("list") == visits
    assert (result.pages, result.stats["strategy/failed"]) == (["1"], 0)


@ensureDeferred
async def test_a_deeper_link_with_another_callback_does_not_take_over(web, run_round):
    class Brands(Follow):
        def parse(self, response):
            callback = self.from_product if name(response.url) == "product" else self.parse
            yield {"page": name(response.url)}
            yield from response.follow_all(css="a", callback=callback)

        def from_product(self, response):
            yield {"page": "wrong"}

    web.pages = graph("A>list; product>brand") | {"list": Page(["brand", "product"], seconds=0.3)}
    assert (await run_round(1, spider=Brands)).pages == ["A", "brand", "list", "product"]
    web.pages |= graph("A>list") | {"list": Page(["brand", "product"], seconds=0.3)}
    assert (await run_round(2, spider=Brands)).pages == []


@ensureDeferred
async def test_only_the_changed_items_of_a_list_go_on(web, run_round):
    class Rows(Follow):
        def parse(self, response):
            return [{"page": row} for row in response.text.split()]

    for label, (body, expected) in enumerate([("a b c", "abc"), ("a x c", "x"), ("a b c", "b")]):
        web.pages = {"A": Page(body=body)}
        assert (await run_round(label, spider=Rows)).pages == list(expected)


@ensureDeferred
async def test_a_cursor_that_comes_back_gives_its_items_again(web, run_round):
    class Cursors(Follow):
        def parse(self, response):
            yield scrapy_module.Request(url("rows"), self.rows, method="POST", body=response.body)

        def rows(self, response):
            yield {"page": response.text}

    for label, (cursor, row) in enumerate([("a", "old"), ("b", "new"), ("a", "old")]):
        web.pages = {"A": Page(body=cursor), "rows": Page(body=row)}
        assert (await run_round(label, spider=Cursors)).pages == [row]
    assert (await run_round(3, spider=Cursors)).pages == []


@ensureDeferred
async def test_a_page_that_comes_back_gives_its_item_again(web, run_round):
    for label, (status, pages) in enumerate([(200, ["A", "B"]), (410, []), (200, ["B"])]):
        web.pages = {"A": ["B"], "B": Page(status=status)}
        assert (await run_round(label, spider=Follow)).pages == pages


@ensureDeferred
async def test_an_item_that_a_pipeline_failed_on_is_not_delivered(web, run_round):
    class Failing:
        def process_item(self, item):
            raise ValueError("not today")

    site = News(web, 3)
    await run_round(1)
    site.texts[1] = 1
    await run_round(2, ITEM_PIPELINES={Failing: 1})
    assert (await run_round(3)).pages == ["h0/article/1"]


@ensureDeferred
async def test_a_field_that_always_differs_is_named_and_can_be_ignored(web, run_round, caplog):
    class Stamping(Follow):
        def item(self, response):
            return super().item(response) | {"scraped_at": time.time()}

    web.pages = {"A": range(30)}
    await run_round(1, spider=Stamping)
    assert len((await run_round(2, spider=Stamping)).items) == 31
    (line,) = [each for each in caplog.messages if "STRATEGY_IGNORE_FIELDS" in each]
    assert "scraped_at" in line
    assert "'page'" not in line
    await run_round(3, spider=Stamping, STRATEGY_IGNORE_FIELDS="scraped_at")
    assert (await run_round(4, spider=Stamping, STRATEGY_IGNORE_FIELDS="scraped_at")).items == []


@ensureDeferred
async def test_the_log_status_and_the_table_report_the_round(web, run_round, tmp_path, caplog):
    caplog.set_level("INFO")
    site = News(web, 20)
    await run_round("mon")
    site.add(1)
    site.texts[5] = 1
    del site.texts[6]
    await run_round("tue")
    assert "Round tue: 1 new, 1 changed, 21 unchanged, 1 gone, 0 not visited" in caplog.text
    await run_round("wed", STRATEGY_BUDGET=3)
    status = json.loads(scrapy("strategies", "status", tmp_path / "job", "--json").stdout)
    figures = {"new": 0, "changed": 0, "unchanged": 3, "gone": 0, "not_visited": 20}
    assert status["round"] == {"label": "wed", **figures}
    scrapy(
        "strategies", "export", tmp_path / "job", "--pages", "p.csv", "-o", "g.csv", cwd=tmp_path
    )
    with open(tmp_path / "p.csv") as file:
        rows = {name(row["url"]): row for row in csv.DictReader(file)}
    facts = {
        page: (row["status"], row["last_visit"], row["last_change"]) for page, row in rows.items()
    }
    assert facts["A"] == ("200", "wed", "mon")
    assert facts["h0/article/5"][2] == "tue"
    assert facts["h0/article/6"] == ("404", "tue", "tue")
    assert "article/6" not in (tmp_path / "g.csv").read_text()


@ensureDeferred
async def test_exports_follow_redirects_and_failures_of_later_rounds(web, run_round, tmp_path):
    web.pages = graph("A>B old moves leaves fails; B>C") | {"old": redirect("target")}
    await run_round(1, "ItemsFirst", Follow)
    web.pages |= graph("B>C new") | {"moves": redirect("moved"), "fails": Page(status=500)}
    web.pages["leaves"] = redirect("elsewhere/x")
    await run_round(
        2, "ItemsFirst", Follow, {"allowed_domains": ["site.test"]}, RETRY_ENABLED=False
    )
    scrapy("strategies", "export", tmp_path / "job", "--pages", "p.csv", cwd=tmp_path)
    with open(tmp_path / "p.csv") as file:
        rows = {name(row["url"]): row for row in csv.DictReader(file)}
    depths = {"A": "0", "C": "2", "new": "2"}
    assert {page: row["depth"] for page, row in rows.items()} == dict.fromkeys(rows, "1") | depths
    assert {page: name(row["redirect"]) for page, row in rows.items() if row["redirect"]} == {
        "old": "target",
        "moves": "moved",
        "leaves": "elsewhere/x",
    }
    assert (rows["fails"]["status"], rows["fails"]["error"]) == ("500", "HTTP 500")
    status = json.loads(scrapy("strategies", "status", tmp_path / "job", "--json").stdout)
    assert status["fetched"] == len(rows) - 1  # "old" has only ever redirected
    assert sum(kind["waiting"] for kind in status["kinds"]) == status["waiting"] == 0


@ensureDeferred
async def test_a_lower_depth_limit_holds_for_revisits(web, run_round):
    web.pages = graph("A>B C D; B>E; E>F")
    await run_round(1, spider=Follow)
    assert sorted((await run_round(2, spider=Follow, DEPTH_LIMIT=1)).fetched) == [*"ABCD"]


@ensureDeferred
async def test_a_round_needs_a_job(web):
    with pytest.raises(StrategyError, match="STRATEGY_ROUND needs"):
        await crawl(web, "Opic", settings={"STRATEGY_ROUND": "1"})


@ensureDeferred
async def test_a_job_with_rounds_resumes_its_round_without_a_label(web, run_round):
    News(web, 20)
    await run_round(1)
    first = await run_round(2, STRATEGY_BUDGET=10)
    assert len({*first.fetched, *(await run_round(None)).fetched}) == 23
    assert len((await run_round(1)).fetched) == 23  # a label may be used again, as a weekday is


def test_workers_share_rounds(cluster, web):
    site = News(web, 60, hosts=4, seconds=0.05)
    for label in ("mon", "tue"):
        cluster.start(2, spider="articles", STRATEGY_ROUND=label)
        cluster.finish()
        site.add(1)
        site.texts[9], site.prices[30] = 1, 2
    assert len(cluster.pages()) == 63
    assert len(web.hits) == 67 + 69
    status = json.loads(cluster.command("status", "--json").stdout)
    assert (status["round"]["new"], status["round"]["changed"]) == (2, 2)


@pytest.mark.parametrize(("workers", "shard_by"), [(1, "site"), (2, "url")])
def test_workers_find_new_pages_before_they_spend_the_budget_on_revisits(
    cluster, web, workers, shard_by
):
    site = News(web, 300, hosts=12)
    settings = {"spider": "articles", "STRATEGY_SHARD_BY": shard_by}
    cluster.start(STRATEGY_ROUND=1, **settings).wait(60)
    site.add(8)
    web.hits.clear()
    cluster.start(workers, STRATEGY_ROUND=2, STRATEGY_BUDGET=60, **settings)
    assert [each.wait(60) for each in cluster.workers] == [0] * (workers + 1)
    assert name(web.hits[0].url) == "A"
    assert len(cluster.pages()) == 308
