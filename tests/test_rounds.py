"""STRATEGY_ROUND: a recrawl gives what is new or changed."""

import csv
import json
import random
import signal
import time

import pytest
import scrapy as scrapy_module
from pytest_twisted import ensureDeferred

from scrapy_strategies import StrategyError
from tests.spiders import Articles, Follow, Sitemap
from tests.support import (
    ONE_AT_A_TIME,
    STOCK,
    crawl,
    crawl_arguments,
    every_order,
    scrapy,
    wait_until,
)
from tests.web import Page, graph, name, redirect, url


class News:
    """A home page, lists of ten articles with the newest first, and the articles."""

    def __init__(self, web, size, hosts=1, seconds=0.0):
        self.texts = dict.fromkeys(range(size), 0)
        self.prices = dict.fromkeys(range(size), 1)
        self.hosts, self.seconds, self.next = hosts, seconds, size
        web.pages = self

    def add(self, count):
        for _ in range(count):
            self.next += 1
            self.texts[self.next], self.prices[self.next] = 0, 1

    def article(self, number):
        return f"h{number % self.hosts}/article/{number}"

    def __call__(self, page):
        newest = sorted(self.texts, reverse=True)
        if page == "A":
            return ["list0"]
        if page.startswith("list"):
            at = int(page[4:]) * 10
            links = [
                f'<a class="article" href="{url(self.article(n))}" title="{self.prices[n]}"></a>'
                for n in newest[at : at + 10]
            ]
            links += [f'<a class="list" href="list{at // 10 + 1}"></a>'] * (at + 10 < len(newest))
            return Page(body="".join(links), seconds=self.seconds)
        number = int(page.rpartition("/")[2])
        if number not in self.texts:
            return Page(status=404)
        return Page(body=f"<p>{self.texts[number]}</p>", seconds=self.seconds)

    def change_at_random(self, rng):
        self.add(rng.randrange(4))
        for number in rng.sample(list(self.texts), 5):
            self.texts[number] = rng.randrange(3)  # so that texts also change back
        for number in rng.sample(list(self.texts), 3):
            self.prices[number] = rng.randrange(3)
        del self.texts[rng.choice(list(self.texts))]


@pytest.fixture
def run(web, tmp_path):
    def run(label, order="Importance", spider=Articles, arguments=None, **settings):
        settings = {"JOBDIR": tmp_path / "job", "STRATEGY_ROUND": label} | settings
        return crawl(web, order, spider, settings, **arguments or {})

    return run


def counts(result):
    return [result.stats[f"strategy/{each}"] for each in ("new", "changed", "unchanged", "gone")]


@every_order
@ensureDeferred
async def test_a_round_gives_new_and_changed_items_only(web, run, order):
    site = News(web, 40)
    first = await run("monday", order)
    assert (len(first.items), counts(first)) == (40, [45, 0, 0, 0])
    site.add(2)
    site.texts[7], site.prices[20] = 1, 2
    del site.texts[3]
    second = await run("tuesday", order)
    assert second.pages == sorted(map(site.article, [41, 42, 7, 20]))
    assert sorted(second.fetched) == sorted(
        {*first.fetched, "list4", "h0/article/41", "h0/article/42"}
    )
    assert counts(second) == [3, 2, 42, 1]
    assert (await run("tuesday", order)).items == []
    third = await run("wednesday", order)
    assert third.items == []
    assert "h0/article/3" not in third.fetched


@ensureDeferred
async def test_start_pages_go_first_then_new_pages_then_revisits(web, run):
    web.pages = graph("A>B C D; B>E")
    await run(1, spider=Follow)
    web.pages |= graph("A>B C D N; N>M")
    assert (await run(2, spider=Follow, **ONE_AT_A_TIME)).fetched[:3] == ["A", "N", "M"]


@every_order
@ensureDeferred
async def test_a_small_budget_finds_new_articles_and_no_page_waits_for_ever(web, run, order):
    site = News(web, 100)
    everything = set((await run(0, order)).fetched)
    for label in range(1, 13):
        site.add(2)
        result = await run(label, order, STRATEGY_BUDGET=28)
        assert result.pages == [site.article(site.next - 1), site.article(site.next)]
        assert (len(result.fetched), result.stats["finish_reason"]) == (28, "budget_reached")
        everything -= set(result.fetched)
    assert everything == set()


@ensureDeferred
async def test_a_round_takes_over_waiting_and_failed_pages_and_still_revisits(web, run):
    web.pages = {"A": range(200), "0": Page(status=500)}
    settings = {"spider": Follow, "order": "BreadthFirst", "RETRY_TIMES": 0}
    first = await run(1, STRATEGY_BUDGET=30, **settings)
    del web.pages["0"]
    second = await run(2, STRATEGY_BUDGET=30, **settings)
    assert "0" in second.pages
    assert 3 < len(set(first.pages) & set(second.fetched)) < 10
    assert len({*first.pages, *second.pages, *(await run(3, **settings)).pages}) == 201


@ensureDeferred
async def test_unfiltered_requests_redirects_and_retries(web, run):
    class Mixed(Follow):
        async def start(self):
            yield scrapy_module.Request(url("A"), dont_filter=True)

        def item(self, response):
            return {"page": name(response.url), "version": response.headers.get("V")}

        def request(self, response, href):
            return response.follow(href, dont_filter=href.endswith("U"))

    web.pages = graph("A>A old U flaky") | {"old": redirect("new")}
    web.pages["flaky"] = (Page(status=500), Page())
    first = await run(1, spider=Mixed)
    for label in (2, 3):
        same = await run(label, spider=Mixed)
        assert (same.items, set(same.fetched)) == ([], set(first.fetched))
        assert len(same.fetched) <= len(first.fetched)
    web.pages |= {page: Page(headers={"V": "2"}) for page in ("new", "U", "flaky")}
    assert set((await run(4, spider=Mixed)).pages) == {"U", "flaky", "new"}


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
async def test_a_link_may_come_to_carry_fewer_values(web, run):
    for label, words in enumerate(["price sale", "price"]):
        web.pages = {"list": Page(body=words), "offer": Page(body="x")}
        assert (await run(label, spider=Offers, arguments={"begin": "list"})).pages == [
            f"{words} x"
        ]


@ensureDeferred
async def test_a_start_page_is_also_revisited_with_its_other_callback(web, run):
    for text in "xy":
        web.pages = {"list": Page(body="price"), "offer": Page(body=text)}
        result = await run(text, spider=Offers, arguments={"begin": "offer,list"}, **ONE_AT_A_TIME)
        assert result.pages == [f"price {text}"]


@ensureDeferred
async def test_a_left_over_unfiltered_request_does_not_have_the_last_word(web, run):
    arguments, pages = {"begin": "list", "unfiltered": True}, []
    for label, (words, budget) in enumerate([("ten", None), ("twelve", 1), ("ten", None)]):
        web.pages = {"list": Page(body=words), "offer": Page(body="x")}
        settings = {"STRATEGY_BUDGET": budget, **ONE_AT_A_TIME}
        result = await run(label, "BreadthFirst", Offers, arguments, **settings)
        pages += [item["page"] for item in result.items]
    assert pages[-1] == "ten x"


@ensureDeferred
async def test_only_the_changed_items_of_a_list_go_on(web, run):
    class Rows(Follow):
        def parse(self, response):
            return [{"page": row} for row in response.text.split()]

    for label, (body, expected) in enumerate([("a b c", "abc"), ("a x c", "x"), ("a b c", "b")]):
        web.pages = {"A": Page(body=body)}
        assert (await run(label, spider=Rows)).pages == list(expected)


@ensureDeferred
async def test_a_page_that_comes_back_gives_its_item_again(web, run):
    for label, (status, pages) in enumerate([(200, ["A", "B"]), (410, []), (200, ["B"])]):
        web.pages = {"A": ["B"], "B": Page(status=status)}
        assert (await run(label, spider=Follow)).pages == pages


@ensureDeferred
async def test_an_item_that_a_pipeline_failed_on_is_not_delivered(web, run):
    class Failing:
        def process_item(self, item):
            raise ValueError("not today")

    site = News(web, 3)
    await run(1)
    site.texts[1] = 1
    await run(2, ITEM_PIPELINES={Failing: 1})
    assert (await run(3)).pages == ["h0/article/1"]


@ensureDeferred
async def test_a_field_that_always_differs_is_named_and_can_be_ignored(web, run, caplog):
    class Stamping(Follow):
        def item(self, response):
            return super().item(response) | {"scraped_at": time.time()}

    web.pages = {"A": range(30)}
    await run(1, spider=Stamping)
    assert len((await run(2, spider=Stamping)).items) == 31
    (line,) = [each for each in caplog.messages if "STRATEGY_IGNORE_FIELDS" in each]
    assert "scraped_at" in line
    assert "'page'" not in line
    await run(3, spider=Stamping, STRATEGY_IGNORE_FIELDS="scraped_at")
    assert (await run(4, spider=Stamping, STRATEGY_IGNORE_FIELDS="scraped_at")).items == []


class Mapped:
    def __init__(self, web, size):
        self.versions, self.lastmods = dict.fromkeys(range(size), 0), dict.fromkeys(range(size), 0)
        web.pages = self

    def __call__(self, page):
        if page != "index.xml":
            return Page(headers={"V": self.versions[int(page)]})
        entries = "".join(
            f"<url><loc>{url(n)}</loc><lastmod>2027-01-{1 + day:02}</lastmod></url>"
            for n, day in self.lastmods.items()
        )
        return Page(body=f"<urlset>{entries}</urlset>", headers={"Content-Type": "text/xml"})


class Versions(Sitemap):
    def parse(self, response):
        yield {"page": name(response.url), "version": response.headers["V"]}


@pytest.mark.parametrize("budget", [None, 60])
@ensureDeferred
async def test_a_truthful_sitemap_spares_most_requests(web, run, budget):
    site = Mapped(web, 500)
    await run(1, spider=Versions)
    changed = [*range(0, 450, 30), *range(500, 530)]
    for number in changed:
        site.versions[number] = site.lastmods[number] = 1
    result = await run(2, spider=Versions, STRATEGY_BUDGET=budget)
    assert result.pages == sorted(map(str, changed))
    assert len(result.fetched) <= 60


@pytest.mark.parametrize("budget", [None, 30])
@pytest.mark.parametrize("some_move", [False, True])
@ensureDeferred
async def test_a_sitemap_whose_lastmod_stands_still_hides_no_change_for_good(
    web, run, budget, some_move
):
    site = Mapped(web, 100)
    await run(0, spider=Versions)
    hidden = set(map(str, range(1, 100, 7)))
    for page in hidden:
        site.versions[int(page)] = 1
    for label in range(1, 9):
        site.lastmods[0] = label * some_move
        hidden -= set((await run(label, spider=Versions, STRATEGY_BUDGET=budget)).pages)
    assert hidden == set()


@pytest.mark.parametrize("status", [403, 404])
@ensureDeferred
async def test_a_passing_refusal_does_not_use_up_a_new_lastmod(web, run, status):
    site = Mapped(web, 100)
    await run(1, spider=Versions)
    site.versions[50] = site.lastmods[50] = 1
    web.pages = lambda page: Page(status=status) if page == "50" else site(page)
    await run(2, spider=Versions)
    web.pages = site
    assert (await run(3, spider=Versions)).pages == ["50"]


@ensureDeferred
async def test_the_log_status_and_the_table_report_the_round(web, run, tmp_path, caplog):
    caplog.set_level("INFO")
    site = News(web, 20)
    await run("mon")
    site.add(1)
    site.texts[5] = 1
    del site.texts[6]
    await run("tue")
    assert "Round tue: 1 new, 1 changed, 21 unchanged, 1 gone, 0 not visited" in caplog.text
    await run("wed", STRATEGY_BUDGET=3)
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
async def test_a_round_needs_a_job(web):
    with pytest.raises(StrategyError, match="STRATEGY_ROUND needs"):
        await crawl(web, "Opic", settings={"STRATEGY_ROUND": "1"})


@ensureDeferred
async def test_a_job_with_rounds_resumes_its_round_without_a_label(web, run):
    News(web, 20)
    await run(1)
    first = await run(2, STRATEGY_BUDGET=10)
    assert len({*first.fetched, *(await run(None)).fetched}) == 23
    assert len((await run(1)).fetched) == 23  # a label may be used again, as a weekday is


def replayed(*feeds):
    lines = [line for feed in feeds if feed.exists() for line in feed.read_text().split("\n")[:-1]]
    return {item["page"]: item for item in map(json.loads, lines)}


@pytest.mark.parametrize("shared", [False, True])
@ensureDeferred
async def test_the_feed_of_a_random_history_with_kills_gives_the_last_version(
    web, cluster, spawn, tmp_path, shared
):
    rng, site = random.Random(int(shared)), News(web, 40, hosts=3, seconds=0.05)
    feed = tmp_path / "0.jsonl"

    def start(label):
        settings = {"STRATEGY_ROUND": label, "CONCURRENT_REQUESTS": 4, "STRATEGY_LEASE_SECONDS": 1}
        if shared:
            return spawn(
                cluster.arguments(0, "ItemsFirst", "articles", **settings), env=cluster.environment
            )
        return spawn(
            crawl_arguments(
                web, "ItemsFirst", "articles", "-o", feed, JOBDIR=tmp_path / "job", **settings
            )
        )

    for label, (is_killed, is_resumed) in enumerate([(1, 1), (0, 0), (1, 0), (1, 1), (0, 0)]):
        site.change_at_random(rng)
        before, size, goal = (
            replayed(feed),
            feed.exists() and feed.stat().st_size,
            len(web.hits) + rng.randrange(15, 35),
        )
        process = start(label)
        if is_killed:
            wait_until(lambda goal=goal: len(web.hits) >= goal)
            process.send_signal(signal.SIGKILL)
        assert process.wait(60) == -9 * is_killed
        if is_resumed:
            assert start(label).wait(60) == 0
        if not is_killed:
            items = list(map(json.loads, feed.read_bytes()[size:].splitlines()))
            assert items
            assert all(before.get(item["page"]) != item for item in items)
    stock = await crawl(web, STOCK, Articles)
    ours = replayed(feed)
    assert [ours[item["page"]] for item in stock.items] == stock.items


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
