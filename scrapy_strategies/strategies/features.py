"""What ItemsFirst knows of a link before it is followed, as numbered features."""

import re
from array import array
from collections.abc import Callable, Iterator
from math import log2
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.kinds import public_name
from scrapy_strategies.graph.records import Link
from scrapy_strategies.graph.state import Names, State, view
from scrapy_strategies.strategies.base import PREFIX

#: How many features a link can have. The last is what its siblings have given.
WIDTH = 24
#: Words are cut short, so that "testing" and "testings" are one.
LETTERS = 7
TEXT_WORDS = 8
#: One part of a long list may give items and another none.
MOST_SIBLINGS = 30
# A feature's number takes two bytes. Once names have used up their share of the numbers, further
# features are hashed to the rest. Words run out first, which leaves room for new kinds of page.
MOST_WORDS, MOST_NAMES, MOST_FEATURES = 30_000, 45_000, 1 << 16
#: The first variance of each sort of weight: how quickly it is learned.
VARIANCES = {"callback": 1, "shape": 1, "kind": 1, "link": 1, "word": 0.4, "siblings": 0.1}
#: The features that say whether a page gave items in the crawl of ``STRATEGY_PRIOR``.
GAVE_EARLIER, GAVE_NONE_EARLIER = 1, 2

_ROWS, _NAMES = PREFIX + "features", PREFIX + "feature_names"
_find_words = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Z]?[^\W\d_A-Z]{2,}").findall


def words_of(text: str) -> list[str]:
    """Split at camel case too: "readHTMLFile" has "read", "html" and "file"."""
    return [word[:LETTERS].lower() for word in _find_words(normalize("NFC", text))]


def shown_words(state: State) -> Iterator[tuple[str, float]]:
    """Yield the words that are no part of a token, with their weights for an item."""
    if _ROWS in state.groups:
        names, columns = Names(state, _NAMES).names, state.columns(_ROWS).named
        for feature in np.flatnonzero(view(columns["is_public_word"])).tolist():
            yield names[feature], columns["item_weight"][feature]


def _text_class(text: str) -> str:
    words = text.split(maxsplit=2)
    if len(words) == 1 and words[0].isdigit():
        return "number"
    return "long" if len(words) > 2 else "short" if words else "none"


class Features:
    """Keeps the features of the first link to each page. Link 0 stands for none."""

    def __init__(self, graph: Graph, days_since: Callable[[float], float]) -> None:
        state = graph.state
        self._kinds = graph.kinds
        self._days_since = days_since
        #: Columns with a row for each feature.
        self.rows = state.columns(_ROWS)
        self._first_precision = self.rows.column("first_precision", "f")
        # Whether a feature is a word that may be shown, since it is no part of a token.
        self._is_public_word = self.rows.column("is_public_word", "B")
        self._names = Names(state, _NAMES, is_exported=True)

        self.link_of = graph.pages.column(PREFIX + "link", "I")
        self.links = state.columns(PREFIX + "links")
        self._siblings = self.links.column("siblings", "I")
        self._cells = state.columns(PREFIX + "link_features")
        self._features = self._cells.column("feature", "H")

        # Siblings are the new links of one kind on one page.
        self._groups = state.columns(PREFIX + "siblings")
        self._tried = self._groups.column("tried", "B")
        self._giving = self._groups.column("giving", "B")
        self._siblings_feature = self._groups.column("feature", "H")
        if not self._names:
            for name in ("no feature", "gave earlier", "gave none earlier"):
                self._number(name, "link")
            self._add_link([], self._groups.add_row())

    def of(self, page: int) -> list[int]:
        link = self.link_of[page]
        own = self._features[link * WIDTH : (link + 1) * WIDTH]
        return [*filter(None, own), self._siblings_feature[self._siblings[link]]]

    def of_many(self, pages: NDArray[Any]) -> NDArray[Any]:
        """Like ``of``, with a column for each page, filled up with 0."""
        links = view(self.link_of)[pages]
        table = view(self._features)[: self._cells.size].reshape(-1, WIDTH)
        features = np.ascontiguousarray(table.take(links, axis=0).T)
        features[-1] = view(self._siblings_feature)[view(self._siblings)[links]]
        in_use: NDArray[Any] = features[features.any(axis=1)]
        return in_use

    def add(self, links: list[Link], source_gave: str) -> None:
        """Describe the new links of one page."""
        placed: dict[int, int] = {}
        groups: dict[int, int] = {}
        for link in links:
            kind = self._kinds.of_page[link.page]
            if not placed.setdefault(kind, 0) % MOST_SIBLINGS:
                groups[kind] = self._groups.add_row()
                self._describe_siblings(groups[kind])
            placed[kind] += 1
            features = self._describe(link, kind, source_gave)
            features += self._words(link, WIDTH - 1 - len(features))
            self.link_of[link.page] = self._add_link(features, groups[kind])

    def tell_siblings(self, page: int, gave_items: bool) -> None:
        group = self._siblings[self.link_of[page]]
        if self._tried[group] < MOST_SIBLINGS:
            self._tried[group] += 1
            self._giving[group] += gave_items
            self._describe_siblings(group)

    def _describe_siblings(self, group: int) -> None:
        tried, giving = self._tried[group], self._giving[group]
        share = (giving > 0) + (giving > tried / 4) + (giving > tried * 2 / 3)
        name = f"siblings {min(tried.bit_length(), 4)} {share}"
        self._siblings_feature[group] = self._number(name, "siblings")

    def _describe(self, link: Link, kind: int, source_gave: str) -> list[int]:
        number = self._number
        features = [
            # A replay knows no callbacks, and only start pages commonly have one of their own.
            number("callback " + (link.callback if link.source else "<start>"), "callback"),
            # The shape has no host, so one site teaches the next.
            number("shape " + self._kinds.shape(link.page), "shape"),
            number(f"kind {kind}", "kind"),
            number(f"text {kind} {_text_class(link.text)}", "link"),
            number(f"source {kind} {source_gave}", "link"),
        ]
        if link.sitemap_priority is not None:
            features.append(number(f"priority {link.sitemap_priority:.1f}", "link"))
        if link.lastmod is not None:
            features.append(number(f"age {int(log2(1 + self._days_since(link.lastmod)))}", "link"))
        if link.earlier_items is not None:
            features.append(GAVE_EARLIER if link.earlier_items else GAVE_NONE_EARLIER)
        return features

    def _words(self, link: Link, most: int) -> list[int]:
        """Those of the link's text come first, and then the URL's, from its end."""
        location = link.url.partition("#")[0]
        path = location.partition("://")[2].partition("/")[2] if "://" in location else location
        text_words = words_of(link.text)[:TEXT_WORDS]
        words = [*dict.fromkeys(text_words + words_of(unquote(path))[::-1])][:most]
        known = len(self._names)
        features = [self._number(word, "word") for word in words]
        if len(self._names) > known:
            public = words_of(unquote(public_name("/" + path)))
            if "/" not in link.text:  # or it may spell out the URL
                public += text_words
            for word, feature in zip(words, features, strict=True):
                if known <= feature < len(self._names):
                    self._is_public_word[feature] = word in public
        return features

    def _number(self, name: str, sort: str) -> int:
        number = self._names.get(name)
        if number is None:
            if len(self._names) < (MOST_WORDS if sort == "word" else MOST_NAMES):
                number = self._names[name]
            else:
                hashed = crc32(name.encode(errors="replace"))
                number = MOST_NAMES + hashed % (MOST_FEATURES - MOST_NAMES)
            self.rows.resize(max(self.rows.size, number + 1))
            if not self._first_precision[number]:
                self._first_precision[number] = 1 / VARIANCES[sort]
        return number

    def _add_link(self, features: list[int], siblings: int) -> int:
        link = self.links.add_row()
        self._siblings[link] = siblings
        start = link * WIDTH
        self._cells.resize(start + WIDTH)
        # New rows are always saved, so this write need not be tracked.
        memoryview(self._features)[start : start + len(features)] = array("H", features)
        return link
