"""``compare`` and ``order`` with item counts, a budget and a delay."""

import random
import re

import networkx as nx
import pytest

from tests.test_compare import run

ITEMS_FIRST = "scrapy_strategies.ItemsFirstScheduler"
HOME = "http://s.test/"


def table(output):
    lines = output.partition("\n\n")[2].partition("\n\n")[0].splitlines()
    header, *rows = (re.split(r"  +", line) for line in lines)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def write_graph(folder, links):
    graph = nx.DiGraph(links)
    nx.write_edgelist(graph, folder / "g.tsv", data=False, delimiter="\t")
    return graph


@pytest.fixture
def shop(tmp_path):
    """200 products on ten lists, and 200 tags that have more links to them."""
    tags = [f"{HOME}tag/{n}" for n in range(200)]
    lists = [f"{HOME}list/{n}" for n in range(10)]
    products = [f"{HOME}product/{n}" for n in range(200)]
    links = {HOME: tags[:100] + lists + tags[100:]}
    links |= {page: products[n::10] for n, page in enumerate(lists)}
    links |= {page: tags[n % 20 :: 20] for n, page in enumerate(products + tags)}
    write_graph(tmp_path, links)
    (tmp_path / "p.csv").write_text("url,items\n" + "".join(f"{url},1\n" for url in products))
    return tmp_path


def test_items_lead_when_they_are_known(shop):
    output = run(shop, "compare", "g.tsv", "--pages", "p.csv")[0]
    rows = table(output)
    assert next(iter(rows["ItemsFirst"])) == "Items at 5%"
    # Of 103 requests, the home page and five lists give nothing.
    assert rows["Oracle"]["Items at 25%"] == f"{97 / 200:.1%}"
    assert ITEMS_FIRST in re.search(r"Recommended, for the most items.*\n(.*)", output)[1]


def test_without_items_it_says_how_to_get_items_first(shop):
    output = run(shop, "compare", "g.tsv", "-s", f"SCHEDULER={ITEMS_FIRST}")[0]
    assert "ItemsFirst" not in table(output)
    assert "--pages" in output
    assert "for the most PageRank" in output
    assert "--pages" in run(shop, "order", "g.tsv", "--scheduler", ITEMS_FIRST)[1]


def test_a_budget_counts_what_order_prints(shop):
    source = ["g.tsv", "--pages", "p.csv"]
    output = run(shop, "compare", *source, "--budget", "150", "--html", "r.html")[0]
    rows = table(output)
    for order in ("ItemsFirst", "DepthFirst"):
        scheduler = ["--scheduler", f"scrapy_strategies.{order}Scheduler"]
        urls = run(shop, "order", *source, *scheduler, "-s", "STRATEGY_BUDGET=150")[0].split()
        assert len(urls) == 150
        assert int(rows[order]["Items"]) == sum("product" in url for url in urls)
    assert int(rows["ItemsFirst"]["Items"]) > 2 * int(rows["Importance"]["Items"])
    assert "most items in 150 requests" in output
    assert "Items per request" in (shop / "r.html").read_text()


def test_link_texts_show_the_way_where_urls_do_not(tmp_path):
    rng = random.Random(1)
    pages = [f"{HOME}{n}" for n in range(600)]
    products = set(rng.sample(pages[1:], 200))
    rows = [
        f"{pages[(n - 1) // 20]},{url},{'A fine red kettle' if url in products else 'More'}\n"
        for n, url in enumerate(pages)
        if n
    ]
    (tmp_path / "p.csv").write_text("url,items\n" + "".join(f"{url},1\n" for url in products))

    def items(name):
        (tmp_path / "g.csv").write_text(f"source,target,{name}\n" + "".join(rows))
        command = ["g.csv", "--pages", "p.csv", "--budget", "120"]
        urls = run(tmp_path, "order", *command, "--scheduler", ITEMS_FIRST)[0].split()
        compared = table(run(tmp_path, "compare", *command)[0])["ItemsFirst"]["Items"]
        assert int(compared) == len(products.intersection(urls))
        return int(compared)

    assert items("Anchor") > 1.5 * items("remark")


def test_the_recommendation_follows_the_budget(tmp_path):
    """A few items are near the start, and many at the end of a chain."""
    links = {"home": ["link0", "near0", "near1"], "link5": [f"far{n}" for n in range(30)]}
    links["home"] += [f"empty{n}" for n in range(50)]
    write_graph(tmp_path, links | {f"link{n}": [f"link{n + 1}"] for n in range(5)})
    pages = ["near0", "near1", *links["link5"]]
    (tmp_path / "p.csv").write_text("url,items\n" + "".join(f"{url},1\n" for url in pages))
    for budget, most in [("4", 2), ("37", 30)]:
        output = run(tmp_path, "compare", "g.tsv", "--pages", "p.csv", "--budget", budget)[0]
        assert int(table(output)[re.search(r'\.(\w+)Scheduler"', output)[1]]["Items"]) == most


def test_a_budget_for_every_page_changes_nothing(shop):
    output = run(shop, "compare", "g.tsv", "--budget", str(10**30))[0]
    assert "covers every page" in output
    assert table(output) == table(run(shop, "compare", "g.tsv")[0])


def test_under_a_delay_idle_time_counts(tmp_path):
    """Strict breadth-first waits for 100 pages of one host, and only then goes down a chain."""
    chain = [f"http://h{n}.test/" for n in range(12)]
    links = {HOME: [chain[0], *(f"http://slow.test/{n}" for n in range(100))]}
    graph = write_graph(tmp_path, links | {chain[n]: [chain[n + 1]] for n in range(11)})
    command = ["compare", "g.tsv", "--delay", "1", "--latency", "0.25"]
    strict = table(run(tmp_path, *command, "--processes", "2", "--html", "r.html")[0])
    loose = table(run(tmp_path, *command, "-s", "STRATEGY_BFS_STRICT=0")[0])
    rank = nx.pagerank(graph, tol=1e-12)
    early = [HOME, *(f"http://slow.test/{n}" for n in range(10))]
    for rows, fetched in [(strict, early + chain[:1]), (loose, early + chain)]:
        assert rows["BreadthFirst"]["PageRank at 10 s"] == f"{sum(map(rank.get, fetched)):.1%}"
    # The top pages are the last ten of the chain.
    assert loose["BreadthFirst"]["Top 1% at"] == f"{0.25 * sum(range(4, 14)) / 10:.3g} s"
    assert strict["BreadthFirst"]["Top 1% at"] == "101 s"
