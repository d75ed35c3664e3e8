"""Exports, and reading graph files as people have them."""

import csv
import gzip

import networkx as nx
import pytest
from pytest_twisted import ensureDeferred

from scrapy_strategies import StrategyError
from scrapy_strategies.analysis.graph_file import read_graph
from scrapy_strategies.analysis.prior import read_page_column
from tests.support import crawl, digraph, random_site, some_orders
from tests.web import Page, name, redirect, url

A, B, C = "http://s.test/", "http://s.test/b?x=1,2;3", "http://s.test/c"


def links_of(web):
    return [(web.urls[s], web.urls[t]) for s, t in zip(web.sources, web.targets, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\t{B}\n{A}\t{C}\n",
        f"{A} {B}\n{A}   {C}",
        f'\ufeffSource,Target\r\n{A},"{B}"\r\n\r\n,\r\n{A}, {C}\r\n',
        f'# made by hand\n% twice\n{A};"{B}"\n# more\n{A};{C}#part\n{A};{C}\n{C};{C}\n',
        f"Links of my site\n\nTO URL\tFROM URL\n{B}\t{A}\n{C}\t{A}\n",
        f"Seite\tZiel\n{A}\t{B}\n{A}\t{C}\n",
        f"1\t{A}\t{B}\t200\n2\t{A}\t{C}\t404\n",
        '"All Outlinks"\n"Type","Source","Destination","Anchor"\n'
        f'"Hyperlink","{A}","{B}","two\n# lines"\n"Image","{A}","{A}i.png",""\n'
        f'"Hyperlink","{A}","{C}","a ""quote"""\n',
    ],
)
@pytest.mark.parametrize("suffix", [".txt", ".TSV.GZ"])
def test_graph_files_of_many_kinds(tmp_path, text, suffix):
    path = tmp_path / f"graph{suffix}"
    path.write_bytes(gzip.compress(text.encode()) if "GZ" in suffix else text.encode())
    assert links_of(read_graph(path)) == [(A, B), (A, C)]


@pytest.mark.parametrize(
    "text", ["# FromNodeId\tToNodeId\n7\t0\n7\t3\n", "src,dst\n7,0\n7,3", "7 0 1\n7 3 1"]
)
def test_numbers_for_pages(tmp_path, text):
    (tmp_path / "graph").write_text(text)
    assert links_of(read_graph(tmp_path / "graph")) == [("7", "0"), ("7", "3")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "has no links"),
        (b"source,target\n", "has no links"),
        (b",2\n1,3\n", "line 1: a link needs a source and a target"),
        (b"a,b\nb,c\nc\n", "line 3: a link needs a source and a target"),
        (b'a,b\nb,c\nc,"d\n', "line 3: bad quoting"),
        ("a\tb\n".encode("utf-16"), "not UTF-8"),
        (gzip.compress(b"a\tb\n", mtime=0), "end its name in .gz"),
        (f"{A}\t{B}\t{C}\n".encode(), "more than two columns hold URLs"),
    ],
)
def test_a_bad_graph_file_gets_a_message_that_names_the_cause(tmp_path, data, message):
    (tmp_path / "graph").write_bytes(data)
    with pytest.raises(StrategyError, match=message):
        read_graph(tmp_path / "graph")


def test_a_page_table_is_not_taken_for_a_graph(tmp_path):
    (path := tmp_path / "pages.csv").write_text(
        "URL;PageRank;Depth;In links\nhttp://a.test/;1;0;2\n"
    )
    with pytest.raises(StrategyError, match="is a table of pages"):
        read_graph(path)


@ensureDeferred
async def test_two_exports_cannot_share_a_file(web, tmp_path):
    both = dict.fromkeys(["STRATEGY_GRAPH_EXPORT", "STRATEGY_PAGE_EXPORT"], tmp_path / "a.csv")
    with pytest.raises(StrategyError, match="would both be written"):
        await crawl(web, "Opic", settings=both)


def test_a_page_table_that_has_been_through_a_spreadsheet(tmp_path):
    (tmp_path / "pages").write_text(
        f"My pages\nPageRank;URL\n1,5E-03;{A}\n;\n0,25;{C}#x\nTotal;1\n"
    )
    assert dict(read_page_column(tmp_path / "pages", "pagerank")) == {A: 0.0015, C: 0.25}


@some_orders
@ensureDeferred
async def test_some_orders_exports_the_graph_with_its_pagerank(web, order, tmp_path):
    start, web.pages = random_site(4, hosts=2)
    settings = {
        "STRATEGY_GRAPH_EXPORT": f"{tmp_path}/%(name)s/%(time)s.tsv.gz",
        "STRATEGY_PAGE_EXPORT": tmp_path / "pages.csv",
    }
    await crawl(web, order, settings=settings, begin=start)
    truth = digraph(web.pages)
    exported = read_graph(next(tmp_path.glob("follow/2*.tsv.gz")))
    assert {(name(s), name(t)) for s, t in links_of(exported)} == set(truth.edges)
    assert name(exported.urls[0]) == start
    ranks, depths = (
        nx.pagerank(truth, tol=1e-12, max_iter=999),
        nx.shortest_path_length(truth, start),
    )
    with open(tmp_path / "pages.csv") as file:
        rows = {name(row["url"]): row for row in csv.DictReader(file)}
    assert rows.keys() == ranks.keys()
    for page, row in rows.items():
        assert float(row["pagerank"]) == pytest.approx(ranks[page], rel=1e-5)
        assert (int(row["depth"]), int(row["in_links"])) == (depths[page], truth.in_degree(page))
    assert sorted(int(row["position"]) for row in rows.values()) == list(range(1, 61))


@ensureDeferred
async def test_who_links_to_this_404(web, tmp_path):
    secret = "http://user:secret@site.test/private"
    web.pages = {
        "A": ["gone", "old", secret],
        "gone": Page(status=404),
        "old": redirect("new", 301),
    }
    settings = {
        "STRATEGY_GRAPH_EXPORT": tmp_path / "g.csv",
        "STRATEGY_PAGE_EXPORT": tmp_path / "p.tsv",
    }
    await crawl(web, "DepthFirst", settings=settings)
    with open(tmp_path / "p.tsv") as file:
        rows = {name(row["url"]): row for row in csv.DictReader(file, delimiter="\t")}
    assert {page: (row["status"], row["redirect"], row["items"]) for page, row in rows.items()} == {
        "A": ("200", "", "1"),
        "gone": ("404", "", "0"),
        "old": ("301", url("new"), "0"),
        "new": ("200", "", "1"),
        "private": ("200", "", "1"),
    }
    assert f"{url('A')},{url('gone')}\n" in (tmp_path / "g.csv").read_text()
    assert not any("secret" in file.read_text() for file in tmp_path.iterdir())


@pytest.mark.parametrize("text", ["index.html,/a\nindex.html,/b\n/a,/b", "x,y\n1990,1991\ny,z"])
def test_no_link_is_taken_for_a_title(tmp_path, text):
    (tmp_path / "graph").write_text(text)
    assert sorted(map(",".join, links_of(read_graph(tmp_path / "graph")))) == sorted(text.split())
