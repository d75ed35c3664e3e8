"""A link's card: the largest part of a page round the link that leads to no other such page.

In a shop's list, that is the tile with a product's name and price.
"""

import json
import re
from collections import defaultdict
from itertools import islice
from typing import Any

from lxml import etree
from scrapy.http import Response

from scrapy_strategies.graph.kinds import address_of, url_shape

_DIGITS = re.compile(r"\d+")
_MANY = object()
_JSON_START = re.compile(rb"\s*[\[{]").match


def _look_of(anchor: Any) -> tuple[object, ...]:
    """Links to pages of one kind come from one place in a template, and so look alike."""
    parent, classes = anchor.getparent(), anchor.get("class", "").split()
    first_class = _DIGITS.sub("", classes[0]) if classes else ""
    return parent is not None and parent.tag, first_class, url_shape(anchor.get("href", ""))


def _text(element: Any) -> bytes:
    words = etree.tostring(element, method="text", encoding="utf-8", with_tail=False).split()
    return b" ".join(words)


class HtmlCards:
    """The cards of one page."""

    def __init__(self, root: Any) -> None:
        self._looks = {anchor: _look_of(anchor) for anchor in root.iter("a")}
        self._alike: defaultdict[object, list[Any]] = defaultdict(list)
        for anchor, look in self._looks.items():
            self._alike[look].append(anchor)
        self._cards: dict[Any, list[Any]] = {}
        self._texts: dict[Any, bytes] = {}

    def text(self, anchor: Any) -> bytes:
        if anchor not in self._cards:
            self._find_cards(self._alike[self._looks[anchor]])
        for element in self._cards[anchor]:
            if element not in self._texts:
                self._texts[element] = _text(element)
        card = self._cards[anchor]
        return b" ".join(self._texts[each] + (each.tail or "").strip().encode() for each in card)

    def _find_cards(self, anchors: list[Any]) -> None:
        leads_to: dict[Any, object] = {}
        for anchor in anchors:
            href = anchor.get("href", "").partition("#")[0]
            for element in anchor.iterancestors():
                if leads_to.get(element) in (href, _MANY):
                    break
                leads_to[element] = _MANY if element in leads_to else href
        tops = []
        for top in anchors:
            while (parent := top.getparent()) is not None and leads_to[parent] is not _MANY:
                top = parent
            tops.append(top)
        # Without an element for each card, its other parts follow it, as <dd> follows <dt>.
        following, others = 0, set(tops)
        for count, sibling in enumerate(islice(tops[0].itersiblings("*"), 8)):
            if sibling in others:
                following = count
                break
        for anchor, top in zip(anchors, tops, strict=True):
            rest = islice(top.itersiblings("*"), following)
            self._cards[anchor] = [top, *(each for each in rest if each not in others)]


class JsonCards:
    """In JSON, a card is the object in a list that has the URL, or the id at the end of it."""

    def __init__(self, response: Response) -> None:
        self._cards: dict[str, object] = {}
        try:
            if _JSON_START(response.body):
                self._add(json.loads(response.body))
        except ValueError, RecursionError:
            self._cards.clear()

    def text(self, url: str) -> bytes:
        _, segments, pairs = address_of(url)
        ends = [*(pair.partition("=")[2] for pair in pairs), *segments[:-3:-1]]
        for end in ends:
            card = self._cards.get(end.removesuffix(".json"), _MANY)
            if card is not _MANY:
                return json.dumps(card, sort_keys=True).encode()
        return b""

    def _add(self, value: object) -> None:
        if isinstance(value, dict):
            for each in value.values():
                self._add(each)
        elif isinstance(value, list):
            cards = [each for each in value if isinstance(each, dict)]
            # Ids are in the fields that differ on every card, where an equal price is mere chance.
            for name in sorted(cards[0], key=_is_not_id) if cards else ():
                ends = [str(card.get(name)).rstrip("/").rpartition("/")[2] for card in cards]
                if len(set(ends)) == len(cards):
                    for end, card in zip(ends, cards, strict=True):
                        self._cards.setdefault(end.removesuffix(".json"), card)
            if len(cards) == 1:  # it may only wrap the list
                self._add(cards[0])


def _is_not_id(name: str) -> bool:
    return not name.lower().endswith("id")
