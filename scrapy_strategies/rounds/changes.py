"""Which items are new, changed and removed: what a round has given, against what was reported."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.options import Options
from scrapy_strategies.rounds.items import StoredItem, compared, digest
from scrapy_strategies.rounds.results import FAILED, GONE
from scrapy_strategies.rounds.tables import GIVEN, OUTCOMES, REPORTED, Tables
from scrapy_strategies.rounds.tally import Totals

# All of an item that a comparison needs, so that millions fit in memory.
_ENTRY = np.dtype(
    [
        *((name, "u8") for name in ("key", "identity", "kind", "digest", "page")),
        *((name, "u2") for name in ("downloaded_in", "missing_since", "callback")),
    ]
)
Entries = NDArray[Any]
# If a page has turned empty and this many items are missing, a captcha may be the cause.
_MANY_MISSING, _MANY_MISSING_SHARE = 10, 0.1


@dataclass
class Evidence:
    """What a round can say about the items that it has not given."""

    number: int
    totals: Totals
    #: It has run to its end, and all its lists and new pages were downloaded.
    is_whole: bool
    #: The user vouches for it.
    is_accepted: bool
    #: The callbacks whose items have been seen to move from one page to another.
    moving: set[str]


class Changes:
    """Reads both tables. Each attribute is an array of entries."""

    def __init__(self, tables: Tables, options: Options, evidence: Evidence) -> None:
        self._tables, self._options, self._evidence = tables, options, evidence
        self._callbacks: dict[str, int] = {}
        #: How many of the given items have a field of STRATEGY_ITEM_KEY.
        self.with_key = 0
        self._given = given = np.fromiter(self._entries(GIVEN), _ENTRY)
        reported = np.fromiter(self._entries(REPORTED), _ENTRY)

        _follow_new_classes(reported, given)
        # After a change of the key or the ignored fields, several rows can be one item.
        reported = reported[
            np.lexsort((-reported["downloaded_in"].astype(int), reported["identity"]))
        ]
        is_first = _is_first(reported["identity"])
        self.merged, reported = reported[~is_first], reported[is_first]

        self.current = current = self._newest(given, reported)
        is_known = np.isin(current["identity"], reported["identity"])
        is_given = np.isin(reported["identity"], current["identity"])
        now, before = current[is_known], reported[is_given]
        has_moved = now["page"] != before["page"]
        evidence.moving |= self._names(before["callback"][has_moved])
        # A saved page can still show an item as it was before it moved to another page.
        is_stale = has_moved & (now["downloaded_in"] < before["downloaded_in"])
        differs = (now["digest"] != before["digest"]) & ~is_stale
        is_newer = (now["key"] != before["key"]) | (now["downloaded_in"] != before["downloaded_in"])
        is_newer &= ~(differs | is_stale)

        self.new = current[~is_known]
        self.changed, self.changed_from = now[differs], before[differs]
        #: The same values, but from a newer download or with other ignored fields.
        self.renewed, self.renewed_from = now[is_newer], before[is_newer]
        self.returned = before[(before["missing_since"] > 0) & ~(differs | is_newer)]
        missing = reported[~is_given]
        is_removed = self._is_removed(missing)
        self.removed, self.unconfirmed = missing[is_removed], missing[~is_removed]

    def _entries(self, table: str) -> Iterator[tuple[int, ...]]:
        key_fields, ignored = self._options.item_key, self._options.ignore_fields
        for key, data in self._tables.rows(table):
            item = StoredItem.of(data)
            identity = values = digest(compared(item.fields, ignored))
            id_ = [item.fields.get(name) for name in key_fields]
            kind = 0
            if any(each is not None for each in id_):
                kind = _kind(item.kind)
                identity = digest(id_) ^ kind
                self.with_key += table == GIVEN
            callback = self._callbacks.setdefault(item.callback, len(self._callbacks))
            key_number, page = int.from_bytes(key), int.from_bytes(item.page)
            yield key_number, identity, kind, values, page, *item[1:3], callback

    def _newest(self, given: Entries, reported: Entries) -> Entries:
        """Return one entry for each item. Of equally new ones, keep the one that was reported."""
        now, before = (each["identity"] + each["digest"] for each in (given, reported))
        is_reported = np.isin(now, before)
        is_same_row = np.isin(given["key"], reported["key"])
        age = -given["downloaded_in"].astype(int)
        given = given[
            np.lexsort((given["key"], ~is_same_row, ~is_reported, age, given["identity"]))
        ]
        is_first = _is_first(given["identity"])
        is_twin = ~is_first[1:] & (given["downloaded_in"][1:] == given["downloaded_in"][:-1])
        #: How many items have lost out to one with the same key and other values.
        self.conflicts = int(np.count_nonzero(is_twin & (np.diff(given["digest"]) != 0)))
        return given[is_first]

    def _is_removed(self, missing: Entries) -> NDArray[np.bool_]:
        evidence, given, pages = self._evidence, self._given, missing["page"]
        outcomes: dict[bytes, list[int]] = {FAILED: [], GONE: []}
        for page, outcome in self._tables.rows(OUTCOMES):
            outcomes[outcome].append(int.from_bytes(page))
        has_failed = np.isin(pages, np.array(outcomes[FAILED], "u8"))
        is_gone = np.isin(pages, np.array(outcomes[GONE], "u8"))
        if evidence.is_accepted:
            is_gone |= evidence.is_whole
            return is_gone
        # A round without any item proves nothing, as when its start URL has the date in it.
        is_whole = evidence.is_whole and len(given) > 0
        is_first_night = ~is_gone & ~(missing["missing_since"] > 0)
        many = max(_MANY_MISSING, _MANY_MISSING_SHARE * len(given))
        is_doubted = evidence.totals["emptied"] > 0 and is_first_night.sum() > many
        is_removed: NDArray[np.bool_] = (is_gone | is_whole) & ~has_failed
        is_removed &= ~(is_first_night & is_doubted)
        return is_removed & ~self._may_have_moved(missing)

    def _may_have_moved(self, missing: Entries) -> NDArray[np.bool_]:
        """Where pages give several items each, a missing one may be on a page not downloaded.

        That is ruled out once all of those have been downloaded since it went missing, unless
        items keep moving between them, as in an API that is paged by offset.
        """
        evidence, given = self._evidence, self._given
        totals, doubt = evidence.totals, np.zeros(len(missing), bool)
        # If the very response that gave an item no longer does, the spider has changed.
        lost_from, read_now = (each["page"] + each["downloaded_in"] for each in (missing, given))
        is_on_saved_page = np.isin(lost_from, read_now)
        has_page = np.isin(missing["page"], given["page"])
        for name, callback in self._callbacks.items():
            # An API's first page often has a callback of its own, so slices all count as one list.
            related = totals.paged if name in totals.paged else {name}
            numbers = [self._callbacks[each] for each in related if each in self._callbacks]
            pages = [each["page"][np.isin(each["callback"], numbers)] for each in (given, missing)]
            saved = [totals.oldest_saved[each] for each in related if each in totals.oldest_saved]
            saved += [0] * len(related & totals.failing)
            if not saved or all(len(np.unique(each)) == len(each) for each in pages):
                continue
            since, is_its = missing["missing_since"], missing["callback"] == callback
            is_ruled_out = (since > 0) & (since <= min(saved)) & related.isdisjoint(evidence.moving)
            doubt |= is_its & ~is_ruled_out & (has_page | (name in totals.paged))
        return doubt & ~is_on_saved_page

    def _names(self, callbacks: Entries) -> set[str]:
        names = list(self._callbacks)
        return {names[each] for each in np.unique(callbacks).tolist()}


@cache
def _kind(class_name: str) -> int:
    """A product and a review can have the same key, so the item's class is part of its identity."""
    return digest(class_name)


def _follow_new_classes(reported: Entries, given: Entries) -> None:
    """If a class is no longer given, its items live on in new ones that have their keys."""
    is_left = (reported["kind"] != 0) & ~np.isin(reported["kind"], given["kind"])
    if not is_left.any():
        return
    kinds = np.unique(given["kind"])
    for kind in kinds[kinds != 0]:
        renamed = reported["identity"] ^ reported["kind"] ^ kind
        lives_on = is_left & np.isin(renamed, given["identity"])
        lives_on &= ~np.isin(renamed, reported["identity"])
        reported["identity"][lives_on] = renamed[lives_on]
        is_left &= ~lives_on


def _is_first(values: Entries) -> NDArray[np.bool_]:
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return is_first


def keys_of(entries: Entries) -> list[bytes]:
    return [key.to_bytes(8) for key in entries["key"].tolist()]


def read_items(tables: Tables, table: str, entries: Entries) -> list[StoredItem]:
    return [StoredItem.of(data) for data in tables.find(table, keys_of(entries)) if data]
