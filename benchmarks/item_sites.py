"""Sites with items, and a server for them."""

import asyncio
import random
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from html import escape
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from w3lib.url import safe_url_string

from scrapy_strategies.analysis.graph_file import read_graph
from scrapy_strategies.analysis.prior import read_page_column
from scrapy_strategies.analysis.web import Web, tidy_links
from scrapy_strategies.urls import comparable_url


def read_sites(folder):
    """Read each NAME.pages.tsv.gz, or NAME.TASK.pages.tsv.gz, with its NAME.links.tsv.gz."""
    sites = {}
    for links in sorted(Path(folder).glob("*.links.tsv.gz")):
        web = read_graph(links, with_texts=True)
        for file in sorted(links.parent.glob(links.name.partition(".")[0] + ".*pages.tsv.gz")):
            items = dict(read_page_column(file, "items"))
            counts = np.array([items.get(comparable_url(url), 0) for url in web.urls], dtype=int)
            sites[file.name.removesuffix(".pages.tsv.gz")] = replace(web, items=counts)
    return sites


def joined(webs):
    """Return one graph with the start pages of all."""
    firsts = np.cumsum([0, *map(len, webs)]).tolist()
    shifted = list(zip(webs, firsts, strict=False))
    return Web(
        [url for web in webs for url in web.urls],
        np.concatenate([web.sources + first for web, first in shifted]),
        np.concatenate([web.targets + first for web, first in shifted]),
        firsts[:-1],
        items=np.concatenate([web.items for web in webs]),
        texts={
            (source + first, target + first): text
            for web, first in shifted
            for (source, target), text in web.texts.items()
        },
    )


def shop():
    """Eight categories of 120 products, with pages, two facets and three sort orders."""
    rng, links = random.Random(1), defaultdict(list)

    def word():
        return "".join(rng.choices(ascii_lowercase, k=6))

    def paginate(first, products):
        mark = "&" if "?" in first else "?"
        pages = [first, *(f"{first}{mark}page={n + 2}" for n in range((len(products) - 1) // 12))]
        for at, page in enumerate(pages):
            links[page] += products[at * 12 : at * 12 + 12] + pages[at + 1 : at + 2]
        return pages

    links["/"] = [f"/c/{word()}" for _ in range(8)]
    for category in links["/"]:
        products = [f"/p/{word()}-{word()}" for _ in range(120)]
        pages = paginate(category, products)
        for colour in ("red", "green", "blue", "black", "white", "grey", "pink", "brown"):
            some, facet = rng.sample(products, 30), f"{category}?colour={colour}"
            for page in pages:
                links[page].append(facet)
            paginate(facet, some)
            for size in ("xs", "s", "m", "l", "xl"):
                sized = f"{facet}&size={size}"
                links[facet].append(sized)
                links[sized] = rng.sample(some, 6)
                links[sized] += [f"{sized}&sort={order}" for order in ("price", "name", "new")]
    numbers = {}
    pairs = [
        [numbers.setdefault(end, len(numbers)) for end in (page, target)]
        for page in links
        for target in links[page]
    ]
    items = np.array([path.startswith("/p/") for path in numbers], dtype=int)
    urls = ["http://shop.test" + path for path in numbers]
    return Web(urls, *tidy_links(*zip(*pairs, strict=True)), [0], items=items)


def plain_http(url):
    """The server is a proxy without TLS."""
    return safe_url_string("http:" + url.partition(":")[2])


@contextmanager
def serving_graph(web, latency):
    """Yield the address of a proxy for *web*, and the list of pages that it has been asked for."""
    urls = [*map(plain_http, web.urls)]
    numbers, hits = {url: page for page, url in enumerate(urls)}, []

    def body(page):
        anchors = "".join(
            f'<a href="{escape(urls[link])}">{escape(web.texts.get((page, link), ""))}</a>'
            for link in web.links(page)
        )
        items = "".join(f"<h1>{page} {n}</h1>" for n in range(web.items[page]))
        return f"<html><body>{items}{anchors}</body></html>".encode()

    class Proxy(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.received = transport, b""

        def data_received(self, data):
            self.received += data
            if self.received.endswith(b"\r\n\r\n"):
                hits.append(numbers[self.received.split()[1].decode()])
                self.received, text = b"", body(hits[-1])
                head = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n"
                reply = head + b"Content-Length: %d\r\n\r\n" % len(text) + text
                loop.call_later(latency, self.transport.write, reply)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(Proxy, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", hits
    finally:
        loop.call_soon_threadsafe(loop.stop)
