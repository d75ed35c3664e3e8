"""Kinds of page: a host and the shape of a URL, such as ``blog.example/tag/*/page/0``.

A shape spells out only the words that recur. ``0`` stands for a number, and ``*`` for anything
else. ItemsFirst learns what each kind gives, and the trap guard where each kind leads.
"""

import re
from collections.abc import Container, Sequence
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote

from scrapy_strategies.graph.records import Visit
from scrapy_strategies.graph.state import Columns, Names, State
from scrapy_strategies.graph.text_counts import TextCounts

MOST_SEGMENTS, MOST_PAIRS = 5, 4
#: Further shapes of a host all become ``/...``.
MOST_KINDS_OF_HOST = 500
# A word is spelled out once it has been seen this often, and in this share of the URLs there.
SIGHTINGS = 3
SEGMENT_SHARE, VALUE_SHARE = 1 / 12, 1 / 4

_digits = re.compile(r"\d+")
_is_number = re.compile(r"[\d_.-]+$").match
_is_word = re.compile(r"[^\d=]{1,24}\d?$").match
_is_key = re.compile(r"(?:[^\d%]|%..){1,32}\d{0,2}$").match
_namespace = re.compile(r"[^\W\d]{1,16}(:|%3A)").match  # as in File:Map.png
_extension = re.compile(r"\.[a-zA-Z]{2,5}$").search
# A token of letters alone recurs as a word does. So hide what follows a telling name, and any run
# of letters that is too long or too mixed in case for a word.
_SECRET = re.compile(
    r"((?i:sid|sess|token|key|auth|pass|pwd|secret|sig|code|ticket)[^/=&?]*=|"
    r"/(?i:sid|session|token|key|auth|secret)/)[^/&?]+"
    r"|[A-Za-z]{16,}|[a-z]*(?:[A-Z]+[a-z]{1,2}){3,}[A-Za-z]*"
)


class Address(NamedTuple):
    """The parts of a URL, without its scheme, credentials and fragment."""

    host: str
    segments: list[str]
    #: The query's ``key=value`` pairs.
    pairs: list[str]


def address_of(url: str) -> Address:
    """A page of a graph file may have any name, which then counts as a path."""
    location, _, query = url.partition("#")[0].partition("?")
    _, is_url, rest = location.partition("://")
    host, _, path = rest.partition("/") if is_url else ("", "", location)
    segments = [*filter(None, path.replace(";", "/").split("/"))]
    return Address(host.rpartition("@")[2], segments, query.split("&") if query else [])


def url_shape(url: str) -> str:
    """Return a rough shape that never changes, such as ``products/2?colour``."""
    _, segments, pairs = address_of(url)
    folder = _digits.sub("0", segments[0]) if len(segments) > 1 else ""
    return f"{folder}/{len(segments)}?{pairs[0].partition('=')[0] if pairs else ''}"


def public_name(kind: str) -> str:
    """Return a kind's name as it is shown: without tokens and control characters."""
    host, slash, shape = kind.partition("/")
    name = host + _SECRET.sub(lambda match: (match[1] or "") + "*", slash + shape)
    return name if name.isprintable() else quote(name, safe=punctuation, errors="replace")


def _wildcard(segment: str) -> str:
    extension = "." in segment and _extension(segment)
    return "/*" + extension[0] if extension else "/*"


class Kinds:
    """Numbers the kinds from 1. A page keeps its first kind, and has 0 until it is classified."""

    def __init__(self, state: State, pages: Columns) -> None:
        self.of_page = pages.column("kind", "I")
        self._numbers = Names(state, "kind_names")
        self.names = self._numbers.names
        #: Columns with a row for each kind.
        self.columns = state.columns("kinds")
        self._seen = TextCounts(state, "kind_words")
        self._number("", "")

    def shape(self, page: int) -> str:
        kind: int = self.of_page[page]
        _, slash, rest = self.names[kind].partition("/")
        return slash + rest

    def classify(
        self, pages: Sequence[int], addresses: Sequence[Address], variable: Container[str] = ()
    ) -> None:
        """Give kinds to the new links of one page together, so that the first is like the last.

        *variable* has the segments of the linking page that its own shape does not spell out.
        """
        shapes = [""] * len(pages)
        for depth in range(min(MOST_SEGMENTS, max([len(each[1]) for each in addresses] or [0]))):
            self._add_segment(shapes, addresses, depth, variable)
        for shape, (host, _, pairs) in zip(shapes, addresses, strict=True):
            for pair in pairs[:MOST_PAIRS]:
                key, _, value = pair.partition("=")
                self._seen.add(f"{host}{shape}?{key}=")
                if value.isalpha():
                    self._seen.add(f"{host}{shape}?{pair}")
        for page, path, (host, segments, pairs) in zip(pages, shapes, addresses, strict=True):
            shape = path + "/..." if len(segments) > MOST_SEGMENTS else path or "/"
            if pairs:
                shape += "?" + self._query_shape(f"{host}{path}?", pairs)
            if not self.of_page[page]:
                self.of_page[page] = self._number(host, shape)

    def classify_links(self, visit: Visit) -> list[Address]:
        """Classify the pages that *visit* has found, and return their addresses."""
        own = address_of(visit.url)
        if not self.of_page[visit.page]:
            self.classify([visit.page], [own])
        spelled_out = self.shape(visit.page).partition("?")[0].split("/")
        addresses = [address_of(url) for _, url in visit.found]
        pages = [page for page, _ in visit.found]
        self.classify(pages, addresses, set(own.segments).difference(spelled_out))
        return addresses

    def _number(self, host: str, shape: str) -> int:
        number = self._numbers.get(host + shape)
        if number is None:
            has_room = self._seen.add("kinds of " + host) < MOST_KINDS_OF_HOST
            number = self._numbers[host + (shape if has_room else "/...")]
            self.columns.resize(len(self.names))
        return number

    def _add_segment(
        self, shapes: list[str], addresses: Sequence[Address], depth: int, variable: Container[str]
    ) -> None:
        """Extend each shape by its URL's segment at *depth*. Words are counted, then judged."""
        seen = self._seen
        words: dict[tuple[str, str], list[int]] = {}
        for at, (host, segments, _) in enumerate(addresses):
            if depth >= len(segments):
                continue
            word = segments[depth]
            namespace = _namespace(word)
            if _is_number(word):
                shapes[at] += "/0"
            elif namespace and seen.add(host + namespace[0]) >= SIGHTINGS:
                shapes[at] += f"/{namespace[0]}*"
            elif not _is_word(word) or (word in variable and (depth or not word.isalpha())):
                shapes[at] += _wildcard(word)
            else:
                words.setdefault((f"{host}{shapes[at]}/", word), []).append(at)
        for (folder, _), links in words.items() if depth else ():
            seen.add(folder, len(links))
        for (folder, word), links in words.items():
            count = seen.add(folder + word, len(links)) + len(links)
            # A top folder is spelled out however many flat pages stand beside it.
            recurs = count >= SIGHTINGS and (
                not depth or count >= seen.count(folder) * SEGMENT_SHARE
            )
            for at in links:
                shapes[at] += "/" + word if recurs else _wildcard(word)

    def _query_shape(self, path: str, pairs: list[str]) -> str:
        """Return the sorted keys, with any word that many URLs have, as in ``view=item``."""
        parts = set()
        for pair in pairs[:MOST_PAIRS]:
            key, has_value, value = pair.partition("=")
            if not (has_value and _is_key(key)):
                parts.add("*")
                continue
            count = self._seen.count(path + pair) if value.isalpha() and len(pairs) <= 2 else 0
            recurs = count >= SIGHTINGS and count >= self._seen.count(f"{path}{key}=") * VALUE_SHARE
            parts.add(pair if recurs and len(value) <= 24 else key)
        return "&".join(sorted(parts))
