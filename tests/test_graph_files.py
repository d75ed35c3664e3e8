"""The graph reader is right, or it says what it cannot tell."""

import csv
import gzip
import io
import random
import tracemalloc

import networkx as nx
import pytest
import scipy.io

from scrapy_strategies import StrategyError
from scrapy_strategies.analysis.graph_file import read_graph
from scrapy_strategies.analysis.prior import read_page_column
from tests.test_tables import links_of

A, B, C = "http://s.test/", "http://s.test/b", "http://s.test/c"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "graph").write_text(text, encoding="utf-8")
        return links_of(read_graph(tmp_path / "graph"))

    return read


EXPORTS = {
    "Screaming Frog": "Type,Source,Destination,Anchor,Target,Rel\n"
    f"Hyperlink,{A},{B},b,,\nJavaScript,{A},{A}x.js,,,\nJavaScript Redirect,{A},{C},c,_blank,\n",
    "a frame as Target": f"Source,Target,Destination\n{A},main,{B}\n{A},_top,{C}\n",
    "only the attribute is named": f"Source,URL,Target\n{A},{B},_blank\n{A},{C},_self\n",
    "Sitebulb": f"Target URL,Referring URL,Link Type\n{B},{A},Anchor\n{C},{A},Image link\n",
    "Ahrefs": "Referring page title,Referring page URL,Target URL,Type\n"
    f"Home,{A},{B},text\nHome,{A},{C},image\n",
    "a column called #": f"#,Link URL,Referring Page URL\n1,{B},{A}\n2,{C},{A}\n",
    "a header in a comment": f"# target\tsource\n{B}\t{A}\n{C}\t{A}\n",
    "one known name": f"URL,Linked from\n{B},{A}\n{C},{A}\n",
    "numbers beside URLs": f"source,target,source_url,target_url\n1,2,{A},{B}\n1,3,{A},{C}\n",
    "a stray quote": f'{A}\t{B}\t"Hi" again\n{A}\t{C}\tc\n',
    "stray quotes that pair up": f'{A}\t{B}\t"Hi\n{A}\t{C}\t12"\n',
    "a quote that stays open": f'{A}\t{B}\t"Hi\n{A}\t{C}\tc\n',
    "quotes and spaces": f'"from" "to"\n"{A}" "{B}"\n"{A}" "{C}"\n',
    "several titles": f"Links of my site\nMade last week\n{A} {B}\n{A} {C}\n",
    "a title with a URL": f"Site:,{A}\n{A},{B}\n{A},{C}\n",
    "many comments": "# note\n" * 300 + f"{A},{B}\n{A},{C}\n",
    "a row of sums": f"source,target,n\n{A},{B},1\n{A},{C},1\nTotal,,2\n",
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_exports_of_other_programs(read, kind):
    assert read(EXPORTS[kind]) == [(A, B), (A, C)]


def test_names_that_look_like_syntax(read):
    words = [("Family", "Parent"), ("Parent", "Child"), ("Child", "Family")]
    assert read("\n".join(map("\t".join, words))) == words
    assert read(f"{A};s=1,{B};s=1\n") == [(f"{A};s=1", f"{B};s=1")]
    assert read("a\tb\n%C3%85land\ta\n% a comment\n") == [("a", "b"), ("%C3%85land", "a")]


@pytest.mark.parametrize("header", ["Source,Target,Type\n", ""])
def test_gephi_gives_each_row_a_direction(read, header):
    links = read(header + "a,b,Undirected\nb,c,Directed\n")
    assert links == [("a", "b"), ("b", "a"), ("b", "c")]


@pytest.mark.parametrize(
    ("comment", "both_ways"),
    [
        ("% sym unweighted\n% 1 2 2", True),
        ("% asym unweighted", False),
        ("# Undirected graph: g.txt\n# FromNodeId\tToNodeId", True),
        ("# Directed graph (each unordered pair of nodes is saved once): g.txt", False),
    ],
)
def test_konect_and_snap_give_the_direction_in_a_comment(read, comment, both_ways):
    assert read(f"{comment}\n1\t2\n") == [("1", "2"), ("2", "1")][: 1 + both_ways]


@pytest.mark.parametrize("field", ["pattern", "real"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market_as_scipy_writes_it(tmp_path, field, symmetry):
    graph = nx.gnm_random_graph(30, 70, seed=1, directed=symmetry == "general")
    path = tmp_path / "graph.mtx"
    scipy.io.mmwrite(path, nx.to_scipy_sparse_array(graph), field=field, symmetry=symmetry)
    links = {(int(source) - 1, int(target) - 1) for source, target in links_of(read_graph(path))}
    assert links == set(graph.to_directed().edges)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (nx.write_graphml, "GraphML"),
        (nx.write_gexf, "GEXF"),
        (nx.write_gml, "GML"),
        (nx.write_pajek, "Pajek"),
        (nx.write_adjlist, "Each row must be one link"),
    ],
)
def test_other_formats_of_networkx_are_refused(tmp_path, write, message):
    write(nx.gnm_random_graph(9, 30, seed=1, directed=True), tmp_path / "graph")
    with pytest.raises(StrategyError, match=message):
        read_graph(tmp_path / "graph")


BANNER = "%%MatrixMarket matrix coordinate pattern general\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"source": "a", "target": "b"}\n', "JSON"),
        ("digraph G {\n a -> b\n}\n", "DOT"),
        ("%%MatrixMarket matrix array real general\n2 2\n0\n1\n1\n0\n", "Matrix Market array"),
        (BANNER + "2 3 1\n1 3\n", "square matrix"),
        (BANNER + "3 3 2\n1 3\n", "2 entries are announced, but 1 follow"),
        ("% bip unweighted\n1 1\n1 2\n", "bipartite"),
        ("4 3\n1 2\n2 3\n3 4\n", "line 1: this may be a link, or the numbers of pages and links"),
        ("4 4 3\n1 2\n2 3\n3 4\n", "line 1: 3 cells where 2"),
        (f"1 {A}\n2 {B}\n", "a list of pages"),
        (";a;b;c\na;0;1;0\nb;0;0;1\nc;1;0;0\n", "adjacency matrix"),
        ("".join(f"{n},7,{n + 20}\n" for n in range(12)), "row numbers"),
        ('"from" "to"\n"1" "a" "b"\n', "line 2: 3 cells where 2"),
        (f"source,target\n{A},{B}?tags=x,y\n", "line 2: 3 cells where 2"),
        (f"Source,Target,Destination\n{A},{B},{C}\n", '"Target" and "Destination"'),
    ],
)
def test_what_cannot_be_told_is_refused(read, text, message):
    with pytest.raises(StrategyError, match=message):
        read(text)


@pytest.mark.parametrize("first", ["Ziel,Quelle", "Pages,3"])
def test_a_guess_is_said(read, caplog, first):
    links = f"{A},{B}\n{A},{C}\n{B},{C}\n"
    read(links)
    assert not caplog.text
    source, target = read(f"{first}\n{links}")[0]
    assert f"the first link, from {source!r} to {target!r}" in caplog.text


@pytest.mark.parametrize("separator", "\t,;")
def test_a_long_file_reads_as_the_csv_module_wrote_it(read, separator):
    """Quoted cells straddle the pieces in which a file is read, between long plain stretches."""
    rng, text = random.Random(1), io.StringIO()
    anchors = ['"Hi" again', "\n\t\tHome\n\t", "one\n# two\n" * 30, "a,b;c"]
    rows = [
        (f"{A}{n}", f"{A}{n + 1}", rng.choice(anchors) if n // 9000 % 2 else "plain")
        for n in range(27_000)
    ]
    csv.writer(text, delimiter=separator).writerows([("source", "target", "text"), *rows])
    assert read(text.getvalue()) == [row[:2] for row in rows]
    last_line = text.getvalue().count("\n") + 1
    with pytest.raises(StrategyError, match=f"line {last_line}: a link needs"):
        read(text.getvalue() + A)


@pytest.mark.parametrize("name", ["huge.tsv", "huge.tsv.gz"])
@pytest.mark.parametrize("size", [200_000, 30_000_000])
@pytest.mark.parametrize("reader", [read_graph, lambda path: list(read_page_column(path, "items"))])
def test_a_huge_line_is_refused_in_little_memory(tmp_path, name, size, reader):
    data = f"{A}\t{B}\n{A}\t{A}".encode() + b"x" * size
    (tmp_path / name).write_bytes(gzip.compress(data, 1) if name.endswith("gz") else data)
    tracemalloc.start()
    try:
        with pytest.raises(StrategyError, match="line 2: longer than the limit of 131,072"):
            reader(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_a_decimal_comma_in_a_csv_page_table_is_not_cut_off(tmp_path):
    (tmp_path / "pages").write_text(f"url,pagerank\n{A},0,25\n")
    with pytest.raises(StrategyError, match="line 2: more cells than the header"):
        list(read_page_column(tmp_path / "pages", "pagerank"))


def test_item_counts_as_pandas_writes_them(tmp_path):
    (tmp_path / "pages").write_text(f"url,items\n{A},12.0\n{B},\n")
    assert dict(read_page_column(tmp_path / "pages", "items")) == {A: 12}
