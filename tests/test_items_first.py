"""ItemsFirst, sitemaps and priors, in real crawls and in replays."""

import json
import logging
import random
import re
from collections import Counter
from itertools import combinations
from string import ascii_lowercase

import numpy as np
import pytest
from pytest_twisted import ensureDeferred
from scrapy.spiders import SitemapSpider

from scrapy_strategies.analysis.graph_file import read_graph
from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.checkpoint.snapshot import read_directory
from scrapy_strategies.graph import text_counts
from scrapy_strategies.graph.state import State, edit
from scrapy_strategies.options import Options
from scrapy_strategies.strategies import features
from scrapy_strategies.strategies.regression import Regression
from tests.cluster import Cluster
from tests.spiders import Follow
from tests.support import ONE_AT_A_TIME, STOCK, as_web, crawl, random_site, scrapy, strategy_of
from tests.web import Page, name, redirect, url


def blog(posts=60, tags=120, host="site"):
    """Lists of six posts, and posts that link to many tag pages."""
    rng = random.Random(host)

    def named(folder, count):
        return [
            f"{host}/{folder}/{''.join(rng.choices(ascii_lowercase, k=6))}" for _ in range(count)
        ]

    posts, tags = named("post", posts), named("tag", tags)
    lists = ["A", *(f"{host}/page/{n}" for n in range(2, len(posts) // 6 + 1))]
    links = {tag: ["A", rng.choice(posts)] for tag in tags}
    for at, page in enumerate(lists):
        links[page] = [*tags[:20], *posts[at * 6 : at * 6 + 6], *lists[at + 1 : at + 2]]
    for at, post in enumerate(posts):
        links[post] = tags[at * 2 : at * 2 + 2]
    return {name(url(page)): each for page, each in links.items()}


def count_posts(pages):
    return sum("post/" in page for page in pages)


class Blog(Follow):
    def item(self, response):
        return {"page": name(response.url)} if "/post/" in response.url else None


@ensureDeferred
async def test_more_items_than_stock_scrapy_from_the_same_requests(web):
    web.pages = blog()
    ours, stock = [await crawl(web, order, Blog, ONE_AT_A_TIME) for order in ("ItemsFirst", STOCK)]
    assert ours.sorted_items == stock.sorted_items
    assert count_posts(ours.fetched[:90]) > 1.3 * count_posts(stock.fetched[:90])


@ensureDeferred
async def test_kinds_that_redirect_or_are_retried_are_learned_too(web):
    web.pages = blog()
    for page in [page for page in web.pages if "post/" in page]:
        web.pages[page + "/"] = Page(status=503), Page(web.pages[page])
        web.pages[page] = redirect(f"site/{page}/")
    fetched = (await crawl(web, "ItemsFirst", Blog, ONE_AT_A_TIME)).fetched
    assert count_posts(fetched[:210]) == 180


@pytest.mark.parametrize("stops", [(1, 9, 14), (25, 40)])
@ensureDeferred
async def test_a_resumed_crawl_has_the_order_of_an_unbroken_one(web, tmp_path, stops):
    web.pages = blog()
    unbroken, resumed = await crawl(web, "ItemsFirst", Blog, ONE_AT_A_TIME), []
    for pages in (*stops, 0):
        settings = ONE_AT_A_TIME | {"JOBDIR": tmp_path, "CLOSESPIDER_PAGECOUNT": pages}
        resumed += (await crawl(web, "ItemsFirst", Blog, settings)).fetched
    assert resumed == unbroken.fetched


@pytest.mark.parametrize("order", ["BreadthFirst", "Importance"])
@ensureDeferred
async def test_it_learns_from_a_job_that_another_order_began(web, tmp_path, order):
    web.pages = blog()
    runs = []
    for each, pages in [(order, 40), ("ItemsFirst", 40), (order, 0)]:
        settings = ONE_AT_A_TIME | {"JOBDIR": tmp_path, "CLOSESPIDER_PAGECOUNT": pages}
        runs.append((await crawl(web, each, Blog, settings)).fetched)
    assert count_posts(runs[1]) >= 28
    assert sorted(page for run in runs for page in run) == sorted(web.pages)


@ensureDeferred
async def test_the_simulator_repeats_a_real_crawl_with_items_and_texts(web, tmp_path):
    links, rng = blog(), random.Random(0)
    rows = [
        (url("site/" + page), url(link), rng.choice(["7", "more", "a rather long title"]))
        for page in sorted(links, key="A".__ne__)
        for link in links[page]
    ]
    for page in links:
        own = [row for row in rows if row[0] == url("site/" + page)]
        anchors = (f'<a href="{to}">{text}</a>' for _, to, text in own)
        web.pages[page] = Page(body="".join(anchors))
    (file := tmp_path / "links.csv").write_text(
        "\n".join(map(",".join, [("Source", "Destination", "Anchor"), *rows]))
    )
    assert not read_graph(file).texts
    graph = read_graph(file, with_texts=True)
    graph.items = np.array(["/post/" in each for each in graph.urls], dtype=int)
    replayed = [
        name(graph.urls[page]) for page in Replay(graph, strategy_of("ItemsFirst"), Options())
    ]
    assert replayed == (await crawl(web, "ItemsFirst", Blog, ONE_AT_A_TIME)).fetched


def talks(by_text):
    """600 talks, of which a tenth is on one topic. Either the URL or the link's text says so."""
    rng = random.Random(3)
    words = ["".join(rng.choices(ascii_lowercase, k=6)) for _ in range(400)]
    pages, wanted = {"A": Page(body="".join(f'<a href="/list/{n}">{n}</a>' for n in range(20)))}, []
    for number in range(20):
        anchors = []
        for at in range(number * 30, number * 30 + 30):
            title = [*rng.sample(words, 2), "Django" if at % 10 == 7 else rng.choice(words)]
            path = f"talk/{at}" if by_text else f"talk/{title[0]}-{title[1]}{title[2].title()}"
            anchors.append(f'<a href="/{path}">{" ".join(title) if by_text else "Watch"}</a>')
            wanted += [path] * (at % 10 == 7)
        pages[f"list/{number}"] = Page(body="".join(anchors))

    class Topic(Follow):
        def item(self, response):
            return super().item(response) if name(response.url) in wanted else None

    return pages, set(wanted), Topic


@pytest.mark.parametrize("by_text", [False, True])
@ensureDeferred
async def test_it_finds_rare_items_by_their_words_and_names_those(web, tmp_path, caplog, by_text):
    caplog.set_level(logging.INFO)
    web.pages, wanted, spider = talks(by_text)
    settings = {"JOBDIR": tmp_path, "STRATEGY_BUDGET": 150}
    assert len(wanted.intersection((await crawl(web, "ItemsFirst", spider, settings)).fetched)) > 54
    assert "Words that raise the chance of an item: django" in caplog.text
    status = scrapy("strategies", "status", tmp_path).stdout
    assert "Words that raise the chance of an item: django" in status


@ensureDeferred
async def test_it_learns_the_link_texts_that_another_order_has_saved(web, tmp_path):
    web.pages, wanted, spider = talks(by_text=True)
    settings = ONE_AT_A_TIME | {"JOBDIR": tmp_path}
    await crawl(web, "BreadthFirst", spider, settings | {"STRATEGY_BUDGET": 100})
    fetched = (await crawl(web, "ItemsFirst", spider, settings | {"STRATEGY_BUDGET": 140})).fetched
    assert len(wanted.intersection(fetched)) >= 36


@ensureDeferred
async def test_a_job_and_its_exports_replay_the_crawl_with_its_texts(web, tmp_path):
    web.pages, _, spider = talks(by_text=True)
    job, graph, table = (tmp_path / each for each in ("job", "graph.tsv", "pages.csv"))
    settings = {"JOBDIR": job, "STRATEGY_GRAPH_EXPORT": graph, "STRATEGY_PAGE_EXPORT": table}
    fetched = (await crawl(web, "ItemsFirst", spider, ONE_AT_A_TIME | settings)).fetched
    order = "strategies", "order", "--scheduler", "scrapy_strategies.ItemsFirstScheduler"
    for source in ([job], [graph, "--pages", table]):
        assert [*map(name, scrapy(*order, *source).stdout.split())] == fetched


def test_features_beyond_the_named_ones_are_hashed(monkeypatch):
    monkeypatch.setattr(features, "MOST_WORDS", 0)
    links = {
        url("A"): [url(f"talk/{n}-{'django' if n % 10 == 7 else 'kafka'}") for n in range(500)]
    }
    graph = as_web(url("A"), links)
    graph.items = np.array(["django" in each for each in graph.urls], dtype=int)
    pages = list(Replay(graph, strategy_of("ItemsFirst"), Options()))
    assert graph.items[pages[:80]].sum() == 50


def test_the_regression_finds_the_chances_that_made_its_examples():
    rng, rows = random.Random(0), State().columns("features")
    regression, weights = Regression(rows, "item"), [0, -2, -1, 0.5, 1, 2]
    rows.resize(len(weights))
    edit(rows.named["first_precision"])[:] = 1
    examples = list(combinations(range(1, len(weights)), 2))
    chances = [1 / (1 + np.exp(-weights[a] - weights[b])) for a, b in examples]
    for at in rng.choices(range(len(examples)), k=20_000):
        regression.learn(examples[at], rng.random() < chances[at])
    assert [*map(regression.predict, examples)] == pytest.approx(chances, abs=0.04)
    assert regression.predict_many(np.array(examples).T) == pytest.approx(chances, abs=0.04)


def test_importance_decides_where_every_page_gives_an_item():
    start, links = random_site(5, size=400, hosts=3)
    graph = as_web(url(start), {url(page): map(url, each) for page, each in links.items()})
    ours, importance = (
        list(Replay(graph, strategy_of(order), Options(trap_guard=False)))
        for order in ("ItemsFirst", "Importance")
    )
    assert ours == importance


@ensureDeferred
async def test_the_log_and_status_list_the_kinds(web, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    web.pages = blog()
    secrets = ["hunter", "qwertyuiop", "xKqzTrbWmnPa", "f00dfeed77"]
    web.pages["A"] += [
        f"http://me:hunter@site.test/{secrets[2]}/{n};jsessionid={secrets[3]}?sid={secrets[1]}"
        for n in range(9)
    ]
    settings = ONE_AT_A_TIME | {"JOBDIR": tmp_path, "CLOSESPIDER_PAGECOUNT": 50}
    fetched = (await crawl(web, "ItemsFirst", Blog, settings)).fetched
    found = {link for page in fetched for link in web.pages.get(page, ()) if "/tag/" in link}
    tags = sum(page.startswith("tag/") for page in fetched)
    [listed] = [message for message in caplog.messages if "kinds of page" in message]
    assert f"site.test/tag/*: {tags} fetched, 0 items, {len(found) - tags} waiting" in listed
    report = json.loads(scrapy("strategies", "status", tmp_path, "--json").stdout)
    posts = {"fetched": count_posts(fetched), "items": count_posts(fetched)}
    assert (
        posts.items() < {each["kind"]: each for each in report["kinds"]}["site.test/post/*"].items()
    )
    assert "?sid" in listed
    assert not re.search("|".join(secrets), listed + json.dumps(report["kinds"]))
    shown = [word for word, _ in features.shown_words(read_directory(tmp_path)[0])]
    assert "post" in shown
    assert not [word for word in shown if word in "".join(secrets[:3]).lower()]
    resumed = await crawl(web, "ItemsFirst", Blog, settings | {"CLOSESPIDER_PAGECOUNT": 1})
    assert report["next_pages"][0]["url"] == url("site/" + resumed.fetched[0])


@pytest.mark.parametrize("order", ["Importance", "ItemsFirst"])
@pytest.mark.parametrize(
    ("tag", "usual", "best"), [("priority", "0.5", "1.0"), ("lastmod", "2001-01-01", "2999-01-01")]
)
@ensureDeferred
async def test_a_sitemaps_hints_count(web, order, tag, usual, best):
    class Mapped(SitemapSpider):
        name = "mapped"
        sitemap_urls = [url("sitemap.xml")]

        def parse(self, response):
            yield {"page": name(response.url)}

    pages = {f"site/archive/p{n}": usual for n in range(60)}
    pages |= {f"site/guide/p{n}": best for n in range(10)}
    entries = (f"<url><loc>{url(page)}</loc><{tag}>{pages[page]}</{tag}></url>" for page in pages)
    body = f"<urlset>{''.join(entries)}</urlset>"
    web.pages = {"sitemap.xml": Page(body=body, headers={"Content-Type": "application/xml"})}
    fetched = (await crawl(web, order, Mapped, ONE_AT_A_TIME)).fetched
    assert sum("guide" in page for page in fetched[:13]) == 10


@ensureDeferred
async def test_a_prior_says_which_pages_give_items(web, tmp_path):
    class Some(Follow):
        def item(self, response):
            return super().item(response) if name(response.url) in giving else None

    web.pages = {"A": [f"p{n}" for n in range(60)]}
    giving = set(random.Random(0).sample(web.pages["A"], 15))
    table = tmp_path / "pages.csv"
    await crawl(web, "Opic", Some, {"STRATEGY_PAGE_EXPORT": table})
    second = await crawl(web, "ItemsFirst", Some, ONE_AT_A_TIME | {"STRATEGY_PRIOR": table})
    assert giving <= set(second.fetched[:17])


@pytest.mark.parametrize("order", ["Opic", "PartialPageRank", "Importance", "ItemsFirst"])
@ensureDeferred
async def test_pages_that_the_prior_lacks_do_not_go_last(web, tmp_path, order):
    web.pages = blog(90, 60)
    table = tmp_path / "pages.csv"
    await crawl(web, "Opic", Blog, {"STRATEGY_PAGE_EXPORT": table})
    web.pages["A"] += [f"site/post/new{letter}" for letter in "abcdefgh"]
    settings = ONE_AT_A_TIME | {"STRATEGY_PRIOR": table, "STRATEGY_BUDGET": len(web.pages) // 4}
    fetched = (await crawl(web, order, Blog, settings)).fetched
    assert sum("post/new" in page for page in fetched) == 8


def test_status_sums_the_kinds_over_shards(web, redis_server, spawn, tmp_path):
    cluster = Cluster(web, redis_server, spawn, tmp_path)
    web.pages = blog(30, 40)
    cluster.start(2, order="ItemsFirst", STRATEGY_SHARD_BY="url", STRATEGY_SHARDS=4)
    cluster.finish()
    assert cluster.pages() == sorted(web.pages)
    kinds = json.loads(cluster.command("status", "--json", "--top", "50").stdout)["kinds"]
    assert len({each["kind"] for each in kinds}) == len(kinds)
    totals = [sum(each[figure] for each in kinds) for figure in ("fetched", "items", "waiting")]
    assert totals == [len(web.pages), len(web.pages), 0]


def test_text_counts_are_exact_until_full_and_then_keep_what_is_frequent(monkeypatch):
    monkeypatch.setattr(text_counts, "MOST_CELLS", 4096)
    rng, state, expected = random.Random(0), State(), Counter()
    counts = text_counts.TextCounts(state, "words")
    for word in map(str, rng.choices(range(1500), k=6000)):
        assert counts.add(word) == expected[word]
        expected[word] += 1
    for number in range(20_000):
        counts.add(f"rare {number}")
        counts.add("frequent")
    assert text_counts.TextCounts(state, "words").count("frequent") == 20_000
    assert state.columns("words").size == 4096


def test_a_word_is_the_same_however_its_accents_are_encoded():
    assert features.words_of("cre\u0300me") == features.words_of("cr\u00e8me") == ["cr\u00e8me"]
