"""The frontier's data structures, on seeded random input and with tiny limits."""

import os
import random
from collections import Counter
from urllib.parse import urlsplit

import networkx as nx
import pytest
from scrapy import Request
from scrapy.utils.request import fingerprint
from w3lib.url import canonicalize_url

from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.analysis.web import Web, tidy_links
from scrapy_strategies.frontier import queue
from scrapy_strategies.frontier import waiting as waiting_tickets
from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.graph.index import PageIndex
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.graph.state import State
from scrapy_strategies.lifecycle.keys import default_key
from scrapy_strategies.options import Options
from scrapy_strategies.strategies import flow
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.strategies.breadth_first import BreadthFirst
from scrapy_strategies.strategies.importance import Importance
from scrapy_strategies.strategies.opic import Opic
from scrapy_strategies.strategies.pagerank import PartialPageRank
from scrapy_strategies.urls import canonical_and_host
from tests.support import as_web, digraph, random_site, strategy_of

SEEDS = pytest.mark.parametrize("seed", range(6))


@pytest.fixture(params=["usual", "tiny"])
def limits(request, monkeypatch):
    if request.param == "tiny":
        monkeypatch.setattr(queue, "HEAP_LIMIT", 4)
        monkeypatch.setattr(queue, "THAW", 2)
        monkeypatch.setattr(waiting_tickets, "SLICE_TICKETS", 37)
        monkeypatch.setattr(flow, "SLICE_LINKS", 50)
        monkeypatch.setattr(flow, "SLICE_PAGES", 23)


class Settable(Strategy):
    def receive(self, page, share):
        self.scores[page] = share[0]


class BySite(Settable):
    scores_sites = True

    def site_score(self, site):
        return self.graph.waiting[site]


@SEEDS
@pytest.mark.parametrize("strategy", [Settable, BySite])
def test_each_request_is_the_best_whose_slot_is_open(seed, strategy, limits):
    rng = random.Random(seed)
    frontier = Frontier(strategy, Options())
    scores, waiting, closed = frontier.strategy.scores, {}, set()
    # Sites and slots cut across each other exactly only while site scores play no part.
    site_of = (lambda slot: slot) if strategy is BySite else (lambda slot: rng.choice("xyz"))

    def standing(page):
        slot, priority = waiting[page]
        size = Counter(each[0] for each in waiting.values())[slot] if strategy is BySite else 0
        return -priority, -size, -scores[page], page

    for _ in range(1500):
        action, slot = rng.random(), rng.choice("aaaabcd")
        if action < 0.35:
            page = frontier.add_page("", site_of(slot), None)
            waiting[page] = slot, rng.choice([0, 0, 0, 1, -1])
            frontier.add_ticket(page, slot, None, waiting[page][1])
        elif action < 0.65 and waiting:
            frontier.receive(rng.choice(list(waiting)), [[rng.choice([0, -2.5, rng.random()])]])
        elif action < 0.7:
            closed.symmetric_difference_update(slot)
            if slot not in closed:
                frontier.release_slot(slot)
        elif action < 0.71:
            for page in waiting:
                scores[page] = rng.random()
            list(frontier._queue.sort_again())
        else:
            ready = [page for page in waiting if waiting[page][0] not in closed]
            ticket = frontier.peek(lambda name: name not in closed)
            assert bool(ticket) == bool(ready)
            if ticket:
                best = min(ready, key=standing)
                assert frontier.dispatch(ticket).page == best
                del waiting[best]
    assert frontier.waiting == len(waiting)


def test_many_sites_in_one_slot_are_not_all_asked_about_each_time():
    frontier, asked = Frontier(BySite, Options()), []
    for site in range(500):
        frontier.add_ticket(frontier.add_page("", str(site), None), "shared", None)
    for _ in range(500):
        assert not frontier.peek(asked.append)
        frontier.release_slot("shared")
        frontier.dispatch(frontier.peek(lambda name: True))
    assert len(asked) < 1500


@SEEDS
def test_recomputed_ranks_agree_with_networkx(seed, limits):
    start, links = random_site(seed, size=200)
    web = as_web(start, links)
    replay = Replay(web, PartialPageRank, Options(pagerank_every=25))
    fetched, known = [], {start: None}
    for page in replay:
        if fetched and not len(fetched) % 25:
            expected = nx.pagerank(digraph({p: links[p] for p in fetched}), tol=1e-14, max_iter=999)
            ranks = replay.frontier.strategy.scores[: len(known)]
            shares = [rank / sum(ranks) for rank in ranks]
            assert shares == pytest.approx([expected[each] for each in known], rel=1e-6)
        fetched.append(name := web.urls[page])
        known |= dict.fromkeys(links[name])


@SEEDS
@pytest.mark.parametrize("strategy", [Importance, Opic])
def test_coverage_never_exceeds_the_true_share(seed, strategy, limits):
    start, links = random_site(seed, size=150, most_links=2 + seed)
    web = as_web(start, links)
    web.starts = [0, 40][: 1 + seed % 2]
    seeds = {web.urls[page]: 1 for page in web.starts}
    truth = nx.pagerank(digraph(links), personalization=seeds, tol=1e-14, max_iter=999)
    replay, collected = Replay(web, strategy, Options(stop_at_coverage=1)), 0
    seeded = replay.frontier.seeded
    for page in replay:
        assert seeded.coverage() <= collected + 1e-12
        collected += truth[web.urls[page]]
    assert 0.9 < seeded.coverage() <= 1


@pytest.mark.parametrize("order", ["DepthFirst", "Opic", "PartialPageRank"])
def test_a_chain_of_twenty_thousand_pages(order):
    # Each page also links to a leaf, so that cash and rank underflow.
    size = 20_000
    links = [(page, target) for page in range(size) for target in (page + 1, size + 1 + page)]
    web = Web(
        [str(page) for page in range(2 * size + 1)], *tidy_links(*zip(*links, strict=True)), [0]
    )
    fetched = list(Replay(web, strategy_of(order), Options(trap_guard=False, pagerank_every=6000)))
    assert sorted(fetched) == list(range(len(web)))
    if order == "Opic":
        assert fetched[-4:] == [size - 1, 2 * size - 1, size, 2 * size]


def test_the_index_finds_what_it_was_given_also_after_loading():
    pages = State().columns("pages")
    index, keys = PageIndex(pages), [os.urandom(16) for _ in range(30_000)]
    keys += [keys[0][:8] + bytes(8), bytes(8) + keys[0][8:]]
    for key in keys:
        assert index.find(key) == -1
        index.add(key, pages.add_row())
    for each in (index, PageIndex(pages)):
        assert [each.find(key) for key in keys] == list(range(len(keys)))


@SEEDS
def test_keys_are_equal_exactly_when_scrapys_fingerprints_are(seed):
    rng = random.Random(seed)
    origins = [
        "http://a.test",
        "HTTP://A.Test",
        "https://a.test",
        "http://a.test:80",
        "http://0x7f.1",
    ]
    origins += ["http://127.0.0.1", "http://a.test:080", "http://u:p@a.test"]
    pieces = [
        "/",
        "/a",
        "/.",
        "/..",
        "%61",
        "a",
        "%2F",
        "~",
        "%7E",
        ";",
        "?",
        "b=1",
        "&",
        "#",
        ":",
        "é",
    ]
    keys, prints = {}, {}
    for number in range(4000):
        request = Request(
            rng.choice(origins) + "/" + "".join(rng.choices(pieces, k=rng.randrange(4))),
            method=rng.choice(["GET"] * 5 + ["POST"]),
            body=rng.choice([""] * 5 + ["x"]),
            meta=rng.choice(
                [{}] * 4 + [{"verbatim_url": 1}, *({"download_handler": h} for h in ("http", "x"))]
            ),
        )
        first = keys.setdefault(default_key(request)[0], number)
        assert first == prints.setdefault(fingerprint(request), number), request


def test_plain_urls_are_as_canonical_as_w3lib_makes_them():
    rng = random.Random(0)
    labels = ["a", "B", "-", ".", "0", "127.1", "xn--", "xn--bcher-kva", "x" * 70, "0x7f"]
    for _ in range(3000):
        host = "".join(rng.choices(labels, k=rng.randint(1, 4)))
        port = rng.choice(["", "", "", "", "", ":80", ":443", ":080", ":0", ":65535", ":"])
        path = "".join(rng.choices("/.a~:@#", k=rng.randrange(5)))
        url = f"{rng.choice(['http', 'https'])}://{host}{port}/{path}"
        try:
            expected = canonicalize_url(url), urlsplit(url).hostname
        except ValueError:
            with pytest.raises(ValueError):
                canonical_and_host(url)
        else:
            assert canonical_and_host(url) == expected, url


@pytest.mark.parametrize("linked", [True, False])
def test_only_a_link_moves_a_page_to_the_top_of_the_stack(linked):
    frontier = Frontier(strategy_of("DepthFirst"), Options(stop_at_coverage=1))
    source = Visit(frontier.add_page("", "", None))
    first, second = (frontier.add_page("", "", source) for _ in range(2))
    for page in (first, second):
        frontier.add_ticket(page, "", source)
    source.links = {first: 1.0, second: 1.0}
    frontier.add_links(source)
    frontier.receive(second, [[0.0], [0.5]], linked)
    assert frontier.seeded.flow.rank[second] == 0.5
    assert frontier.dispatch(frontier.peek()).page == (second if linked else first)


def test_a_shorter_path_reaches_a_request_that_is_not_queued_yet():
    frontier = Frontier(Opic, Options())
    deep, shallow = (Visit(frontier.add_page("", "", None), depth=depth) for depth in (7, 1))
    page = frontier.add_page("", "", deep)
    frontier.add_ticket(page, "", deep, depth=8)
    shallow.links[page] = 1.0
    frontier.add_links(shallow)
    assert frontier.dispatch(frontier.peek()).depth == 2


def test_many_requests_for_one_page_do_not_bar_each_other(limits):
    frontier = Frontier(BreadthFirst, Options())
    page = frontier.add_page("", "", Visit(0, score=-5))
    for _ in range(40):
        frontier.add_ticket(page, "", None)
    frontier.peek()
    frontier.receive(page, [[-1]])
    for _ in range(40):
        frontier.abandon(frontier.dispatch(frontier.peek()))
    assert (frontier.waiting, frontier.peek()) == (0, 0)
