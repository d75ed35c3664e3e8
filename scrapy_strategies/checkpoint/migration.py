"""Reading the rounds of format 2, in which each page kept its request and had a record."""

import json
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from scrapy_strategies.frontier.tickets import FOR_NEXT_RUN, OPEN, RESTING, SCORED, TOO_DEEP
from scrapy_strategies.graph.graph import FETCHED, SEEN, Graph
from scrapy_strategies.graph.state import State, edit, view
from scrapy_strategies.rounds.history import (
    GAVE_ITEMS,
    HAS_ANSWERED,
    HISTORY,
    History,
    saved_labels,
)
from scrapy_strategies.rounds.scores import Visits

_REVISIT_TIER = 4
# Bits of the column "round_marks".
_GONE, _NEEDS_LINK, _HAS_RUN = 8, 32, 16384


def migrate(state: State) -> list[int]:
    """Bring a shard's columns to format 3. Return the tickets whose requests are not needed."""
    pages = state.columns("pages")
    if "round_marks" not in pages.named:
        return []
    number = len(saved_labels(state))
    _move_visits(state, number)
    closed = _carry_on(state)
    for name in ("round_marks", "kept_ticket", "request_expires", *Visits._fields):
        pages.drop(name)
    for name in ("lastmod_moved", "lastmod_lied"):
        state.columns("sites").drop(name)
    return closed


def _move_visits(state: State, number: int) -> None:
    pages, rows = state.columns("pages"), state.columns(HISTORY)
    visited = np.flatnonzero(view(pages.named["last_visit"]))
    rows.resize(len(visited))
    for name in ("key_high", "key_low", *Visits._fields):
        old = pages.named[name]
        edit(rows.column(name, old.typecode))[: rows.size] = view(old)[visited]
    history = History(state)
    edit(history.row_of_page)[visited] = np.arange(1, rows.size + 1)
    edit(history.first_asked)[: rows.size] = 1
    edit(history.last_asked)[: rows.size] = number - 1
    edit(history.flags)[: rows.size] = history.values(history.visits.gave_items) * GAVE_ITEMS


def _carry_on(state: State) -> list[int]:
    """The revisits that the round has yet to make become plain waiting requests."""
    pages, tickets = state.columns("pages").named, state.columns("tickets").named
    flags, marks, kept = (
        edit(tickets["flags"]),
        view(pages["round_marks"]),
        view(pages["kept_ticket"]),
    )
    is_resting = flags & (OPEN | RESTING | TOO_DEEP | FOR_NEXT_RUN) == OPEN | RESTING
    if state.values.pop("round", {}).get("has_reserve"):
        is_due = (marks & (_GONE | _NEEDS_LINK | _HAS_RUN) == 0) & (
            view(pages["request_expires"]) == 0
        )
        reserve = kept[is_due & is_resting[kept]]
        flags[reserve], is_resting[reserve] = OPEN, False
    flags[is_resting] = 0

    is_revisit = view(tickets["tier"]) == _REVISIT_TIER
    edit(tickets["tier"])[is_revisit] = SCORED
    edit(tickets["priority"])[is_revisit] = 0  # it held the revisit's score
    is_seen = (flags[kept] & (OPEN | TOO_DEEP) == OPEN) | (marks & _HAS_RUN > 0)
    edit(pages["flags"])[is_seen] |= SEEN
    closed: list[int] = np.flatnonzero(is_resting).tolist()
    return closed


def apply_records(state: State, stored: Iterable[tuple[int, bytes]]) -> None:
    """For an export, put what revisits have shown into the logs, which have only first visits."""
    history, graph = History(state), Graph(state)
    records: dict[int, dict[str, Any]] = {}
    for key, data in stored:
        row = history.row_of_page[-1 - key]
        if row and not history.flags[row - 1] & HAS_ANSWERED:  # or format 3 has fetched it since
            records[-1 - key] = json.loads(data)
    if not records:
        return
    links = {page: [*targets] for page, targets in graph.links()}
    fetches, exits = [*graph.fetches()], graph.exits()
    for page, record in records.items():
        leads_to = record.get("leads_to")
        exits.pop(page, None)
        if "links" in record:
            links[page] = record["links"]
        if isinstance(leads_to, str):
            exits[page] = leads_to
        elif leads_to is not None:
            graph.flags[page] &= ~FETCHED
            graph.redirect(page, leads_to)

    for name in ("sources", "degrees", "targets", "fetches", "exits"):
        del state.logs[name][:]
    graph.sources.extend(links)
    graph.degrees.extend(map(len, links.values()))
    for targets in links.values():
        graph.targets.extend(array("I", targets))
    for page, url in exits.items():
        graph.add_exit(page, url)
    for page, status, items in fetches:
        graph.add_fetch(page, status, 0 if page in records else items)
    for page, record in records.items():
        graph.add_fetch(page, record.get("status", 0), record.get("items", 0))
