"""A fast HTTP server for the benchmarks, in a process of its own.

It serves the documentation sites, and made-up ones. As a proxy it stands in for any host.

    /tree/SIZE/N        a tree of SIZE pages, with 10 links to a page
    /fan/HOSTS          links to /leaf on that many hosts
    /slow/MS/HOSTS/N    answers after MS ms, with 4 links spread over that many hosts
    /wait/MS/N          answers after MS ms, without links
    /graph/NAME/MS/N    page N of a graph file, after MS ms
"""

import asyncio
import gzip
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from urllib.parse import unquote, urlsplit

from benchmarks.sites import SITES, root


@cache
def document(site, path):
    file = root(site) / unquote(path)
    return file.read_bytes() if ".." not in path and file.is_file() else None


@cache
def graph(file):
    """Return the links of each page, and each page's made-up host, with pages as numbers."""
    numbers, links, hosts = {}, defaultdict(list), {}
    with gzip.open(file, "rt") as lines:
        for line in lines:
            source, target = (numbers.setdefault(each, len(numbers)) for each in line.split())
            links[source].append(target)
    return links, [hosts.setdefault(urlsplit(url).hostname, len(hosts)) for url in numbers]


def page(links):
    anchors = "".join(f'<a href="{link}">A link to another page</a>' for link in links)
    return f"<html><head><title>Page</title></head><body>{anchors}</body></html>".encode()


def answer(path):
    """Return the body, or None for a 404, and the seconds to wait."""
    kind, _, rest = path[1:].partition("/")
    parts = rest.split("/")
    if kind in SITES:
        return document(kind, rest), 0
    if kind == "tree":
        size, number = map(int, parts)
        return page(range(number * 10 + 1, min(number * 10 + 11, size))), 0
    if kind == "fan":
        return page(f"http://h{host}.test/leaf" for host in range(int(rest))), 0
    if kind == "wait":
        return page([]), int(parts[0]) / 1000
    if kind == "slow":
        delay, hosts, number = map(int, parts)
        links = range(number * 4 + 1, number * 4 + 5)
        return page(
            f"http://h{n % hosts}.test/slow/{delay}/{hosts}/{n}" for n in links
        ), delay / 1000
    if kind == "graph":
        links, hosts = graph(unquote(parts[0]))
        folder = path.rpartition("/")[0]
        targets = links.get(int(parts[2]), ())
        return page(f"http://h{hosts[n]}.test{folder}/{n}" for n in targets), int(parts[1]) / 1000
    return None if kind == "robots.txt" else page([]), 0


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        if not self.received.endswith(b"\r\n\r\n"):
            return
        path = urlsplit(self.received.split(b" ", 2)[1].decode()).path
        self.received = b""
        body, seconds = answer(path)
        is_html = path.endswith(".html") or path.split("/")[1] not in SITES
        head = (
            f"HTTP/1.1 {'404 Not Found' if body is None else '200 OK'}\r\n"
            f"Content-Type: {'text/html; charset=utf-8' if is_html else 'text/plain'}\r\n"
            f"Content-Length: {len(body or b'')}\r\n\r\n"
        )
        reply = head.encode() + (body or b"")
        if seconds:
            asyncio.get_running_loop().call_later(seconds, self.transport.write, reply)
        else:
            self.transport.write(reply)


@contextmanager
def serving():
    """Run the server, and yield its address."""
    command = [sys.executable, "-m", "benchmarks.server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


async def main():
    server = await asyncio.get_running_loop().create_server(
        Connection, "127.0.0.1", 0, backlog=1024
    )
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
