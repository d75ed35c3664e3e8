"""A small made-up web of five sites and a shop, served on loopback.

The server acts as an HTTP proxy for the hosts under town.test, so that they need no DNS.
"""

import random
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from example import demo_shop

HOME = "http://www.town.test/"
# Each site's sections, and how many pages a section has.
SITES = {
    "www": (["about", "services"], 5),
    "news": (["local", "sport", "culture"], 24),
    "shop": (["books", "tools", "garden", "toys"], 32),
    "wiki": (["history", "places"], 30),
    "library": (["events"], 8),
}
LIST_LENGTH = 8


@cache
def pages():
    """Return the links of every page."""
    rng = random.Random(1)
    links, articles = {}, []
    for site, (sections, size) in SITES.items():
        home = f"http://{site}.town.test/"
        menu = [home, *(f"{home}{section}/" for section in sections)]
        footer = [f"{home}contact", HOME]
        links[home], links[footer[0]] = menu + footer, menu
        for section in sections:
            folder = f"{home}{section}/"
            members = [f"{folder}{section}-{number}" for number in range(size)]
            lists = [folder, *(f"{folder}?page={n}" for n in range(2, -(-size // LIST_LENGTH) + 1))]
            for at, page in enumerate(lists):
                shown = members[at * LIST_LENGTH : (at + 1) * LIST_LENGTH]
                links[page] = menu + shown + lists[at + 1 : at + 2] + footer
            links |= dict.fromkeys(members, menu + footer)
            articles += members
    links[HOME] = links[HOME] + [f"http://{site}.town.test/" for site in SITES]
    # Articles cite each other, and a few are cited far more than the rest.
    rng.shuffle(articles)
    fame = [1 / rank for rank in range(1, len(articles) + 1)]
    for page in articles:
        links[page] = links[page] + rng.choices(articles, fame, k=3)
    return links


def town_page(url):
    if url not in pages():
        return None
    title = url.removeprefix("http://")
    anchors = "".join(f'<li><a href="{link}">{link}</a>' for link in pages()[url])
    return f"<title>{title}</title><h1>{title}</h1><ul>{anchors}</ul>"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path.startswith(demo_shop.HOME):
            html = demo_shop.pages(int(self.headers["Demo-Day"])).get(self.path)
        else:
            html = town_page(self.path)
        body = (html or "<title>Not found</title><h1>Not found</h1>").encode()
        self.send_response(200 if html else 404)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@cache
def address():
    """Start the server, once."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class DemoWeb:
    """A downloader middleware that sends requests for the demo web to its server.

    The spider argument `day` chooses which day it is in the shop.
    """

    def __init__(self, day):
        if not (day.isdecimal() and 1 <= int(day) <= demo_shop.LAST_DAY):
            raise ValueError(f"day must be a number from 1 to {demo_shop.LAST_DAY}, not {day!r}.")
        self.day = int(day)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(str(getattr(crawler.spider, "day", 1)))

    def process_request(self, request):
        if (urlsplit(request.url).hostname or "").endswith(".town.test"):
            request.meta["proxy"] = address()
            request.headers["Demo-Day"] = str(self.day)
