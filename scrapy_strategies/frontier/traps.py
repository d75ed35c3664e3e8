"""Noticing families of URLs that grow without leading anywhere.

A new page joins a family by how its URL differs from that of the page that links to it. A
family is suspected once several of its pages have led to nothing but more of the same.
"""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from zlib import crc32

from scrapy_strategies.graph.graph import Graph
from scrapy_strategies.graph.records import Visit
from scrapy_strategies.urls import without_credentials

logger = logging.getLogger(__name__)

STRIKES = 3
# A calendar has a few kinds of step. Pages with this many are merely numbered.
MANY_STEPS = 24
CROWD = 100
WARN_AFTER = 50
_NAMED_IN_LOG = 20
_RECENT = 4096

# The kind of a family is in the low two bits of its number.
COUNTER, LENGTHENING, FILTERS = 1, 2, 3
_KINDS = {
    COUNTER: "a number that counts on and on",
    LENGTHENING: "a path that keeps getting longer",
    FILTERS: "combinations of the same few values",
}
_NUMBER = re.compile(r"([0-9]{1,18})")
_WORD = re.compile(r"[^\W_]+")


def _family(kind: int, name: str) -> int:
    return crc32(name.encode(errors="replace")) & ~3 | kind


def _split_at_numbers(url: str) -> list[str]:
    """Leave out what a redirect commonly changes between a link and the page that it leads to."""
    bare = url.partition("://")[2].removeprefix("www.") or url
    return _NUMBER.split(bare.replace("/?", "?").removesuffix("/"))


class TrapGuard:
    def __init__(self, graph: Graph, *, postpones: bool) -> None:
        self.postpones = postpones
        self.suspected = 0
        self._graph = graph
        self.family = graph.pages.column("trap_family", "I")
        self._families = graph.state.columns("trap_families")
        self._numbers = self._families.column("family", "I")
        self._strikes = self._families.column("strikes", "B")
        self._steps = self._families.column("steps", "B")
        self._rows = {self._numbers[row]: row for row in range(self._families.size)}
        # Steps and query values seen lately, by hash: a cache that is saved with the job.
        recent = graph.state.columns("trap_recent")
        self._recent = recent.column("hash", "I")
        recent.resize(_RECENT)
        self._named: set[int] = set()
        self._fetched_suspects = 0

    def suspects(self, page: int) -> bool:
        row = self._rows.get(self.family[page])
        return row is not None and self._strikes[row] >= STRIKES and self._steps[row] < MANY_STEPS

    def join(self, page: int, family: int) -> None:
        """Pass a family on to a redirect's target, or to a page of another shard."""
        if family and not self.family[page]:
            self.family[page] = family

    def inspect(self, visit: Visit) -> None:
        """Sort the pages that *visit* has found into families, and judge its own."""
        own = self.family[visit.page]
        if not visit.found and not own:
            return
        if not self.postpones and self.suspects(visit.page):
            self._warn(visit)
        parent = visit.url.partition("#")[0]
        productive, repeats = self._sort_found(parent, visit.found) if visit.found else (False, ())
        if not own:
            return
        kind = own & 3
        if kind == LENGTHENING:
            if own in repeats:
                self._strike(own, parent)
        elif productive:
            self._pardon(own)
        elif kind == FILTERS or own in repeats:
            self._strike(own, parent)

    def _sort_found(self, parent: str, found: list[tuple[int, str]]) -> tuple[bool, set[int]]:
        """Return whether any page is really new, and the families that *parent* has added to."""
        crowds = self._crowds(found) if len(found) >= CROWD else {}
        pieces = _split_at_numbers(parent)
        shape, numbers = pieces[::2], pieces[1::2]
        counter = _family(COUNTER, "0".join(shape))
        if self._is_merely_numbered(counter):
            numbers = []
        path = parent.partition("?")[0]
        folders = (path + "/", path[: path.rfind("/") + 1])
        site = str(self._graph.site[found[0][0]])
        productive, families = False, set()
        for page, full_url in found:
            url = full_url.partition("#")[0]
            family, derived = crowds.get(page, 0), False
            if not family and "&" in url and url.startswith(path + "?"):
                family = self._recombination(path, url)
            if not family and numbers:
                pieces = _split_at_numbers(url)
                if pieces[::2] == shape:
                    family = self._repeated_step(counter, numbers, pieces[1::2])
                elif pieces[1::2] == numbers:
                    derived = True  # another view of the same day or record
            if not family:
                productive = productive or not derived
                family = self._lengthening(site, folders, url)
            if family:
                self.family[page] = family
                families.add(family)
        return productive, families

    def _seen_before(self, text: str) -> bool:
        code = crc32(text.encode(errors="replace"))
        cell = code % _RECENT
        if self._recent[cell] == code:
            return True
        self._recent[cell] = code
        return False

    def _repeated_step(self, family: int, before: list[str], after: list[str]) -> int:
        step = [int(new) - int(old) for old, new in zip(before, after, strict=True) if old != new]
        if self._seen_before(f"{family} {step}"):
            return family
        row = self._row(family)
        self._steps[row] = min(self._steps[row] + 1, MANY_STEPS)
        return 0

    def _is_merely_numbered(self, family: int) -> bool:
        row = self._rows.get(family)
        return row is not None and self._steps[row] == MANY_STEPS

    def _recombination(self, path: str, url: str) -> int:
        pairs = url[len(path) + 1 :].split("&")
        seen = [self._seen_before(f"{path} {pair}") for pair in pairs]
        return _family(FILTERS, path) if all(seen) else 0

    @staticmethod
    def _lengthening(site: str, folders: tuple[str, str], url: str) -> int:
        if url.startswith(folders[0]):
            added = url[len(folders[0]) :]
        elif not url.startswith(folders[1]) or "/" not in (added := url[len(folders[1]) :]):
            return 0
        added = added.partition("?")[0].strip("/")
        # Numbered folders inside numbered folders are dates and real hierarchies.
        return 0 if not added or added.isdigit() else _family(LENGTHENING, f"{site} {added}")

    @staticmethod
    def _crowds(found: list[tuple[int, str]]) -> dict[int, int]:
        """Find large groups of links that are spelled with far fewer words than they are many."""
        groups: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        for page, url in found:
            path, mark, _ = url.partition("?")
            folders = path.split("/")
            groups[path if mark else f"{folders[:4]} {len(folders)}"].append((page, url))
        crowds: dict[int, int] = {}
        for name, group in groups.items():
            if len(group) >= CROWD:
                words = set(_WORD.findall(" ".join([url for _, url in group])))
                if 2 * len(words) <= len(group):
                    crowds.update(dict.fromkeys(dict(group), _family(FILTERS, name)))
        return crowds

    def _row(self, family: int) -> int:
        """Return the row of a family whose strikes are about to change."""
        row = self._rows.get(family)
        if row is None:
            row = self._rows[family] = self._families.add_row()
            self._numbers[row] = family
        return row

    def _strike(self, family: int, url: str) -> None:
        row = self._row(family)
        if self._strikes[row] >= STRIKES or self._is_merely_numbered(family):
            return
        self._strikes[row] += 1
        if self._strikes[row] >= STRIKES and self.postpones and family not in self._named:
            self._named.add(family)
            self.suspected += 1
            level = logging.INFO if self.suspected <= _NAMED_IN_LOG else logging.DEBUG
            logger.log(
                level,
                "Suspected trap (%s): postponing pages like %s",
                _KINDS[family & 3],
                without_credentials(url),
            )

    def _pardon(self, family: int) -> None:
        row = self._rows.get(family)
        if row is not None and self._strikes[row] > 0:
            self._strikes[row] = 0

    def _warn(self, visit: Visit) -> None:
        self._fetched_suspects += 1
        if self._fetched_suspects == WARN_AFTER:
            logger.warning(
                "The crawl seems to be in a trap (%s) at %s. "
                "STRATEGY_TRAP_GUARD = True postpones such pages.",
                _KINDS[self.family[visit.page] & 3],
                without_credentials(visit.url),
            )
