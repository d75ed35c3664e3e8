"""A real HTTP server on loopback. Used as a proxy, it stands in for any number of hosts."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Page:
    links: list = field(default_factory=list)
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: str | bytes | None = None
    seconds: float = 0.0


@dataclass
class Hit:
    url: str
    time: float
    method: str
    body: bytes
    headers: dict


def redirect(target, status=302):
    return Page(status=status, headers={"Location": url(target)})


def url(name):
    """``x`` is a page of site.test, and ``b/x`` one of b.test."""
    name = str(name)
    if "://" in name:
        return name
    host, _, path = name.partition("/") if "/" in name else ("site", "", name)
    return f"http://{host}.test/{path}"


def name(address):
    return address.removeprefix("http://site.test/").removeprefix("http://").replace(".test/", "/")


def graph(text):
    """Read ``A>B C; B>D``."""
    pairs = (part.split(">") for part in text.split(";"))
    return {page.strip(): links.split() for page, links in pairs}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self):
        web = self.server.web
        address = self.path if "://" in self.path else web.address + self.path
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        web.hits.append(Hit(address, time.monotonic(), self.command, sent, dict(self.headers)))
        if web.is_away:
            self.close_connection = True
            web.hits.pop()
            return
        web.threads.handler, self.sent = self, sent
        page = web.page(address)
        time.sleep(page.seconds)
        body = page.body
        if body is None:
            anchors = (f'<a href="{escape(url(link))}">to {link}</a>' for link in page.links)
            body = f"<html><body>{''.join(anchors)}</body></html>"
        body = body if isinstance(body, bytes) else body.encode()
        self.send_response(page.status)
        headers = {"Content-Type": "text/html; charset=utf-8", **page.headers}
        for key, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def finish(self):
        with suppress(ConnectionError):
            super().finish()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class Web:
    """``pages`` maps a name to links, a Page or a list of answers; or it is such a function."""

    def __init__(self):
        self.pages = {}
        self.hits = []
        #: The pages that earlier runs have fetched, for those with several answers.
        self.earlier = []
        self.is_away = False
        self.threads = threading.local()
        self._listen(0)
        self.address = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def current(self):
        """The request that ``pages`` is being asked about."""
        return self.threads.handler

    def _listen(self, port):
        self._server = Server(("127.0.0.1", port), Handler)
        self._server.web, self.is_away = self, False
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def go_away(self, seconds):
        """Drop and refuse connections for a while."""
        self.is_away = True
        self._server.block_on_close = False
        self.close()
        threading.Timer(seconds, self._listen, [self._server.server_port]).start()

    def page(self, address):
        lookup = self.pages if callable(self.pages) else self.pages.get
        page = lookup(name(address))
        if page is None and urlsplit(address).path == "/robots.txt":
            return Page(status=404)
        if isinstance(page, tuple):  # one answer after another, and then the last for ever
            page = page[min((self.earlier + self.fetched()).count(name(address)), len(page)) - 1]
        return page if isinstance(page, Page) else Page(list(page or ()))

    def fetched(self):
        return [name(hit.url) for hit in self.hits if not hit.url.endswith("/robots.txt")]

    def times(self, host):
        return sorted(hit.time for hit in self.hits if urlsplit(hit.url).hostname == f"{host}.test")

    def close(self):
        self._server.shutdown()
        self._server.server_close()
