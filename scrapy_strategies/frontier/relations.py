"""Telling a new URL from a variation of known ones, such as ``?day=9`` after ``?day=8``."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from scrapy_strategies.graph.families import MEMBER, NEW, STEP, VIEW
from scrapy_strategies.graph.kinds import MOST_PAIRS, SIGHTINGS, Address
from scrapy_strategies.graph.state import State
from scrapy_strategies.graph.text_counts import TextCounts

#: A calendar has a few sizes of step. Pages with this many are merely numbered.
MANY_STEPS = 24
SHORTEST_TOKEN = 6

# Separators may be escaped several times over, as in a next= within a next=.
_split_values = re.compile(r"[/?&=,;+|]|%(?:25)*(?:2[FC6B]|3[FDAB]|7C)", re.IGNORECASE).split
_split_at_numbers = re.compile(r"([0-9]{1,18})").split
_has_digit = re.compile(r"[0-9]").search
_ends_in_date = re.compile(r"\b(19|20)\d\d[-/][01]?\d[-/][0-3]?\d$").search
_QUERY_VALUE = re.compile(r"=[^&]*")


def _values(path: str) -> list[str]:
    return [*filter(None, _split_values(path))]


def _count_numbered(values: list[str]) -> int:
    return len([*filter(_has_digit, values)])


def _is_token(part: str) -> bool:
    value = part.rpartition("=")[2]
    return len(value) >= SHORTEST_TOKEN and bool(_has_digit(value))


class Page(NamedTuple):
    address: Address
    shape: str


@dataclass(slots=True)
class _Source:
    """The linking page, taken apart once for all its links."""

    address: Address
    shape: str
    is_view: bool
    gave_items: bool
    new_links: int
    #: Its segments and pairs, without session ids.
    parts: list[str]
    values: list[str]
    #: Its path and query as text, number, text, number and so on.
    pieces: list[str]


class Relations:
    """Remembers the URLs, values and steps that a crawl has seen, and compares new URLs."""

    def __init__(self, state: State) -> None:
        self._seen = TextCounts(state, "url_parts")

    def relate(
        self, source: Page, relation: int, gave_items: bool, links: list[Page], all_new: bool
    ) -> list[tuple[int, str]]:
        """Return the relation of each new link, and the kind under which it is judged."""
        host, segments, pairs = source.address
        if all_new and len(links) > 1:
            self._note_session_ids(host, segments + pairs, links)
        self._note_tracking_ids(links)
        has_sessions = self._seen.count("sessions " + host)
        parts = self._without_sessions(host, segments + pairs) if has_sessions else segments + pairs
        path = "/".join(parts)
        linking = _Source(
            *source,
            relation == VIEW,
            gave_items,
            len(links),
            parts,
            _values(path),
            _split_at_numbers(path),
        )
        related = []
        for link in links:
            parts = link.address.segments + link.address.pairs
            if has_sessions:
                parts = self._without_sessions(link.address.host, parts)
            related.append(self._relate(linking, link, parts))
        return related

    def _relate(self, source: _Source, link: Page, parts: list[str]) -> tuple[int, str]:
        host, shape, path = link.address.host, link.shape, "/".join(parts)
        kind = host + (_QUERY_VALUE.sub("", shape) if "=" in shape else shape)
        if self._seen.add(f"{host}/{path}"):
            return VIEW, kind
        added_at = self._added_to_known_url(source, link.address, parts)
        if added_at == 0:  # all first folders, such as the languages, are judged together
            return VIEW, f"{host}/*/" + "".join(shape.split("/", 2)[2:])
        if added_at is not None:
            return VIEW, kind
        if host != source.address.host:
            return NEW, kind
        if len(source.pieces) > 1:
            pieces = _split_at_numbers(path)
            if pieces[::2] == source.pieces[::2]:
                return self._by_step(host, source.pieces, pieces), kind
        if _ends_in_date(path):  # any calendar can make up another
            return VIEW, kind
        return self._by_values(source, link, kind, parts)

    def _added_to_known_url(
        self, source: _Source, address: Address, parts: list[str]
    ) -> int | None:
        """Return the place of a worded first folder or pair that is often added to known URLs.

        Those are languages, currencies and print views.
        """
        seen, host = self._seen, address.host
        if len(parts) < 2:
            return None
        first_pair = max(len(parts) - min(len(address.pairs), MOST_PAIRS), 1)
        # What grows below the linking page has its first folder from there: a section, say.
        folder = source.address.segments
        is_below = len(source.parts) > 1 and address.segments[:-1] == folder and not address.pairs
        for at in () if is_below else (0, *range(first_pair, len(parts))):
            if _has_digit(parts[at]):
                continue
            rest = f"{host}/" + "/".join(parts[:at] + parts[at + 1 :])
            addition = f"added {host} {parts[at]}"
            if seen.count(rest):
                if seen.add(addition):
                    return at
            elif seen.count(addition) > 1 and seen.add("variant of " + rest):
                return at
        return None

    def _by_step(self, host: str, before: list[str], after: list[str]) -> int:
        """Relate two URLs that differ only in their numbers."""
        counter = host + "0".join(before[::2])
        if self._seen.count("steps " + counter) >= MANY_STEPS:
            return NEW
        at = next((at for at in range(1, len(before), 2) if before[at] != after[at]), 1)
        if self._seen.add(f"{counter} {at} {int(after[at]) - int(before[at])}"):
            return STEP
        self._seen.add("steps " + counter)
        return NEW

    def _by_values(
        self, source: _Source, link: Page, kind: str, parts: list[str]
    ) -> tuple[int, str]:
        """Relate a URL by the values that it has and the linking URL has not."""
        host, segments, _ = link.address
        values = _values("/".join(parts))
        added = sorted(set(values).difference(source.values))
        folder = source.address.segments
        # Words appended to a path count for the whole host, or each new depth would look new.
        appends = len(segments) > len(folder) > 1 and segments[: len(folder)] == folder
        unseen = [
            value
            for value in added
            if not self._seen.add(f"{host if appends and not _has_digit(value) else kind} {value}")
        ]
        if self._is_action_on_item(source, link, parts):
            return VIEW, kind
        if source.is_view and all(map(_has_digit, unseen)):
            subject = set(source.values).difference(_values(source.shape))
            if not subject.isdisjoint(values):  # as a diff of the page whose history links to it
                return VIEW, kind
        if unseen:
            return MEMBER if any(self._tokens_on_known_url(link.address)) else NEW, kind
        numbers = _count_numbered(added) or _count_numbered(values) - _count_numbered(source.values)
        if numbers == 1 and link.shape != source.shape:
            return MEMBER, kind
        if appends and not link.address.pairs and segments[-1].isalpha():
            return VIEW, f"{host}/.../{segments[-1]}"  # one family at whatever depth
        return VIEW, kind

    def _is_action_on_item(self, source: _Source, link: Page, parts: list[str]) -> bool:
        """Whether this is an item's URL plus a key that other items add too, as to reply."""
        host, segments, pairs = link.address
        if not (source.gave_items and pairs and segments == source.address.segments):
            return False
        key = f"action {host} {pairs[-1].partition('=')[0]}"
        return set(source.parts) < set(parts) and self._seen.add(key) >= source.new_links

    def _note_session_ids(self, host: str, source_parts: list[str], links: list[Page]) -> None:
        """A token that suddenly stands in every link, whatever its path, is a session id."""
        shared = set.intersection(*({*each.segments, *each.pairs} for each, _ in links))
        for part in sorted(shared.difference(source_parts)):
            key, is_pair, _ = part.rpartition("=")
            has_changed = is_pair and any(each.startswith(key + "=") for each in source_parts)
            if has_changed or _is_token(part):
                paths = {tuple(filter(part.__ne__, each.segments)) for each, _ in links}
                if len(paths) > 1:
                    self._note_session_id(host, part)

    def _note_tracking_ids(self, links: list[Page]) -> None:
        """A token that one page adds to several known URLs is a tracking id."""
        added = Counter(
            (address.host, pair)
            for address, _ in links
            if address.pairs
            for pair in self._tokens_on_known_url(address)
        )
        for (host, pair), count in added.items():
            if count >= SIGHTINGS:
                self._note_session_id(host, pair)

    def _tokens_on_known_url(self, address: Address) -> Iterator[str]:
        """Yield each pair with a token without which this is a known URL."""
        host, segments, pairs = address
        for pair in filter(_is_token, pairs[-MOST_PAIRS:]):
            if self._seen.count(f"{host}/" + "/".join([*segments, *filter(pair.__ne__, pairs)])):
                yield pair

    def _note_session_id(self, host: str, part: str) -> None:
        self._seen.add(f"session {host} {part.partition('=')[0]}")
        self._seen.add("sessions " + host)

    def _without_sessions(self, host: str, parts: list[str]) -> list[str]:
        count = self._seen.count
        return [part for part in parts if not count(f"session {host} {part.partition('=')[0]}")]
