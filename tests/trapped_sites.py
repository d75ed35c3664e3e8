"""A site of 331 real pages, and traps to put beside them."""

import datetime
import re
from urllib.parse import quote
from zlib import crc32

from scrapy_strategies.analysis.replay import Replay
from scrapy_strategies.options import Options
from tests.support import strategy_of

HOST = "http://site.test"
SECTIONS = ["news", "world", "sport"]
STYLES = {
    "slug": lambda section, page, n: f"/article/{section}-{page}-{n}",
    "query": lambda section, page, n: f"/item?id={SECTIONS.index(section) * 100 + page * 10 + n}",
    "numbers": lambda section, page, n: f"/{section}/{page}/{n}",
}


class GrowingWeb:
    """Stands in for a ``Web`` whose pages have no end. *site* gives each one's links and items."""

    def __init__(self, site, start="/"):
        self.site = site
        self.urls, self.items, self.numbers = [], [], {}
        self.redirects = {}
        self.starts = [self.number(start)]

    def __len__(self):
        return 200_000

    def text(self, source, target):
        return ""

    def number(self, path):
        if path not in self.numbers:
            self.numbers[path] = len(self.urls)
            self.urls.append(HOST + path)
            self.items.append(self.site.items(path))
        return self.numbers[path]

    def links(self, page):
        return [*map(self.number, self.site.links(self.urls[page].removeprefix(HOST)))]


def replayed(site, order, budget, concurrency=1, guard=True):
    web = GrowingWeb(site)
    replay = Replay(web, strategy_of(order), Options(trap_guard=guard), concurrency=concurrency)
    return [
        web.urls[page].removeprefix(HOST) for _, page in zip(range(budget), replay, strict=False)
    ]


class TrappedSite:
    """*trap* takes a path and whether that is an article, and returns the trap's links there."""

    def __init__(self, trap, style="slug", trap_first=True, trap_items=1):
        self.trap, self.trap_first, self.trap_items = trap, trap_first, trap_items
        self.real, self.articles, self.hits = {"/": []}, set(), 0
        for section in SECTIONS:
            self.real["/"].append(f"/{section}?page=1")
            for page in range(1, 11):
                articles = [STYLES[style](section, page, n) for n in range(10)]
                self.articles.update(articles)
                self.real |= {each: ["/"] for each in articles}
                following = [f"/{section}?page={page + 1}"] * (page < 10)
                self.real[f"/{section}?page={page}"] = ["/", *articles, *following]

    def real_page(self, path):
        return path

    def share_of(self, paths):
        return len(self.real.keys() & map(self.real_page, paths)) / len(self.real)

    def items(self, path):
        return 1 if self.real_page(path) in self.real else self.trap_items

    def links(self, path):
        return self.in_order(self.real.get(path, ["/"]), self.trap(path, path in self.articles))

    def in_order(self, real, trap):
        return [*trap, *real] if self.trap_first else [*real, *trap]


class Sessions(TrappedSite):
    """*trap* adds a session id to a path. The id changes every 40 hits."""

    def real_page(self, path):
        return re.sub(r"[?&;]sid=\w+", "", path)

    def links(self, path):
        self.hits += 1
        pair = f"sid={crc32(bytes(self.hits // 40 + 1)):x}"
        return [self.trap(each, pair) for each in self.real[self.real_page(path)]]


class Languages(TrappedSite):
    """*trap* adds a language to a path. Every page links to its thirty translations."""

    def real_page(self, path):
        return re.sub(r"[?&]lang=\w+|/l[a-e][a-f](?=/)", "", path)

    def links(self, path):
        page, own = self.real_page(path), re.search(r"\bl[a-e][a-f]\b", path)
        real = [self.trap(each, own[0]) if own else each for each in self.real[page]]
        return self.in_order(real, [self.trap(page, f"l{a}{b}") for a in "abcde" for b in "abcdef"])


def plus(path, pair):
    return path + ("&" if "?" in path else "?") + pair


def sign_in(path, _):
    return [f"/{page}?next={quote(path, safe='')}" for page in ("signin", "signup")]


def toggles(path, _):
    if not path.startswith("/browse"):
        return ["/browse"]
    chosen = set(path.partition("=")[2].split(",")) - {""}
    return ["/browse?tags=" + ",".join(sorted(chosen ^ {f"t{n}"})) for n in range(15)]


def history(path, is_article):
    if not path.startswith("/history"):
        return ["/history" + path] * is_article
    page = path.removeprefix("/history")
    diffs = [plus("/diff" + page, f"a={a}&b={b}") for a in range(12) for b in range(a)]
    return [plus("/revision" + page, f"r={n}") for n in range(12)] + diffs


def history_by_id(path, is_article):
    if not path.endswith("action=history"):
        return [plus(path, "action=history")] * is_article
    page, base = path.removesuffix("action=history"), crc32(path.encode()) % 10**6
    return [f"{page}diff={base + a}&oldid={base + b}" for a in range(12) for b in range(a + 1)]


def revisions(path, is_article):
    if match := re.fullmatch(r"(.*)rev=(\d+)", path):
        return [f"{match[1]}from={match[2]}&to={n}" for n in range(int(match[2]))]
    return [plus(path, f"rev={n}") for n in range(12)] * is_article


def dates(path, _):
    if not path.startswith("/events/"):
        return ["/events/2027/01/27"]
    day = datetime.date(*map(int, path.split("/")[2:]))
    return [f"/events/{day + datetime.timedelta(step):%Y/%m/%d}" for step in (1, 7, -1)]


def months_with_days(path, _):
    if match := re.fullmatch(r"/cal/(\d+)/(\d+)", path):
        month = int(match[1]) * 12 + int(match[2]) - 1
        near = [f"/cal/{each // 12}/{each % 12 + 1}" for each in (month - 1, month + 1)]
        return near + [f"{path}/{day}" for day in range(1, 29)]
    return [] if path.startswith("/cal") else ["/cal/2027/1"]


def diary(path, _):
    if match := re.fullmatch(r"/diary/(\d+)-(\d+)", path):
        month = int(match[1]) * 12 + int(match[2]) - 1
        near = [f"/diary/{each // 12}-{each % 12 + 1:02}" for each in (month - 1, month + 1)]
        return [f"{path}-{day:02}" for day in range(1, 29)] + near
    return [] if path.startswith("/diary") else ["/diary/2026-05"]


def facets(path, _):
    if not path.startswith("/find"):
        return ["/find"]
    chosen = dict(pair.split("=") for pair in path.partition("?")[2].split("&") if pair)
    return [
        "/find?" + "&".join(map("=".join, (chosen | {key: key + value}).items()))
        for key in ("sort", "view", "colour", "size", "brand")
        for value in "abcd"
    ]


def facets_in_path(path, _):
    if not path.startswith("/find"):
        return ["/find"]
    values = [f"{key}-{value}" for key in ("colour", "size", "brand") for value in "abcde"]
    return [f"{path}/{value}" for value in values if value not in path]


def growing_path(path, _):
    return [path.partition("?")[0].rstrip("/") + each for each in ("/more/", "/about/")]


def growing_query(path, _):
    return [plus(path, "amp=yes"), plus(path, "ref=nav")]


def sharing(path, is_article):
    return [plus(path, pair) for pair in ("print=yes", "share=mail", "do=reply")] * is_article


def replies(path, is_article):
    return [plus(path, f"replytocom={crc32(path.encode()) + n}") for n in range(8)] * is_article


def empty_pages(path, _):
    match = re.fullmatch(r"(/\w+\?page=)(\d\d+)", path)
    return [f"{match[1]}{int(match[2]) + 1}"] if match else []


def random_tokens(path, _):
    return [f"/captcha?t={crc32(path.encode()):x}"]


def cache_busters(path, _):
    page = re.sub(r"[?&]_=\d+", "", path)
    return [plus(page, f"_={crc32(f'{path}{n}'.encode())}") for n in range(2)]


def tracking(path, _):
    return [f"/{section}?page=1&from={crc32(path.encode()):x}" for section in SECTIONS]


#: Each is the class of a site, and its trap.
CASES = {each.__name__: (TrappedSite, each) for each in (sign_in, toggles, history, diary)}
CASES["session"] = Sessions, plus
MORE_TRAPS = {
    each.__name__: (TrappedSite, each)
    for each in (
        *(history_by_id, revisions, dates, months_with_days, facets, facets_in_path, growing_path),
        *(growing_query, sharing, replies, empty_pages, random_tokens, cache_busters, tracking),
    )
}
MORE_TRAPS |= {
    "session_in_path": (
        Sessions,
        lambda path, pair: re.sub(r"(?=\?)|$", ";" + pair, path, count=1),
    ),
    "language": (Languages, lambda path, name: plus(path, "lang=" + name)),
    "language_folder": (Languages, lambda path, name: f"/{name}{path}"),
}
