"""Which known pages a round revisits first: those likeliest to give a new link or a changed item.

Time is counted in rounds. A page's rates come from its own visits and, while those are few, from
the visits of pages like it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

DECAY = 0.9  # evidence loses a tenth of its weight each round, because sites change their habits
PRIOR_WEIGHT = 3.0  # a guess counts as this many observations
ITEM_RATE = 0.08  # added for each item: a new template or an edit can change the quietest one
PAGE_RATE = 0.001  # added for each page, so that none waits for ever
DEPTH_FACTOR = 0.15  # until visits show otherwise, new links appear near the start pages
# Added to a page's rate of new links, divided by the number of pages at its depth or nearer.
NEAR_FINDS = 0.5
NEW_LINK_WEIGHT = 40.0  # a missing item is worse than a stale one, and one list shows several
# Lifts a page whose peers have changed unexpectedly above a usual revisit, which scores about 1.
SURPRISE_WEIGHT = 3.0
DEEPEST = 7  # pages deeper than this are alike
UNIT = 1024  # counts are fixed-point; decay keeps them under 1 / (1 - DECAY), so they fit 16 bits


class Visits(NamedTuple):
    """What each page's visits have shown, in 12 bytes a page. All columns start as zeros."""

    last_visit: NDArray[np.uint16]  # rounds count from 1; 0 is never
    last_change: NDArray[np.uint16]
    last_gap: NDArray[np.uint8]  # rounds between the last two visits; 0 before a revisit
    gave_items: NDArray[np.uint8]
    watched: NDArray[np.uint16]  # decayed count of the rounds that revisits have covered
    changes: NDArray[np.uint16]  # decayed count of the revisits that gave changed items
    finds: NDArray[np.uint16]  # decayed count of the revisits that linked to a never-seen page


def record_visit(
    visits: Visits, page: int, now: int, *, changed: bool, gave_items: bool, new_links: int
) -> None:
    """Note that *page* was fetched in round *now*, and was not gone."""
    previous = int(visits.last_visit[page])
    visits.last_visit[page] = now
    visits.gave_items[page] = gave_items
    if changed or not previous:
        visits.last_change[page] = now
    # On a first visit everything is new, which says nothing about rates. A repeat within one
    # round covers no time.
    if not 0 < previous < now:
        return
    visits.last_gap[page] = min(now - previous, 255)
    kept = DECAY ** (now - previous)
    covered = (1 - kept) / (1 - DECAY)
    if changed or new_links:
        covered = (1 + covered) / 2  # it happened about halfway, and what came later is unseen
    for column, amount in (
        (visits.watched, covered),
        (visits.changes, changed),
        (visits.finds, new_links > 0),
    ):
        column[page] = int(int(column[page]) * kept + amount * UNIT)


def revisit_scores(visits: Visits, kinds: Integers, depths: Integers, now: int) -> Floats:
    """Return each page's score in round *now*. The highest is revisited first.

    Every page must have been visited before.
    """
    gave_items = visits.gave_items > 0
    watched = visits.watched / UNIT
    groups = kinds.astype(np.int64) * 2 + gave_items
    base_rate = gave_items * ITEM_RATE
    change_rate = _rates(visits.changes / UNIT, watched, groups, base_rate)

    # The first page of a list finds what its later pages do not, so depths are kept apart.
    levels = np.minimum(depths, DEEPEST).astype(np.int64)
    guess = DEPTH_FACTOR**levels
    find_rate = _rates(visits.finds / UNIT, watched, groups * (DEEPEST + 1) + levels, guess)

    # Visits go by the square root of the rate. Going by the rate itself would spend the budget
    # on pages that are stale again at once.
    rate = change_rate + find_rate + base_rate + PAGE_RATE
    scores: Floats = (now - visits.last_visit.astype(np.float64)) * np.sqrt(rate)
    # A new item is wanted in its first round, so a likely list is worth a visit at any age.
    # A quiet spell must not rule out the few pages near the start.
    as_near = np.cumsum(np.bincount(levels))[levels]
    scores += NEW_LINK_WEIGHT * (find_rate + NEAR_FINDS / as_near)
    scores += SURPRISE_WEIGHT * _surprise(visits, groups, change_rate)
    return scores


def _rates(events: Floats, watched: Floats, groups: Integers, guess: Floats) -> Floats:
    """Return events a round: each page's leans on its group's, and the group's on *guess*."""
    _, groups = np.unique(groups, return_inverse=True)
    group_events = np.bincount(groups, events)[groups]
    group_watched = np.bincount(groups, watched)[groups]
    group_rate = (group_events + PRIOR_WEIGHT * guess) / (group_watched + PRIOR_WEIGHT)
    rates: Floats = (events + PRIOR_WEIGHT * group_rate) / (watched + PRIOR_WEIGHT)
    return rates


def _surprise(visits: Visits, groups: Integers, change_rate: Floats) -> Floats:
    """Return the share of each page's peers that had changed, beyond what their rates explain.

    Its peers are the pages of its group that were visited in the same round as it, and once since.
    """
    latest = (groups << 16) + visits.last_visit
    keys, cells = np.unique([latest, latest - visits.last_gap], return_inverse=True)
    as_waiting, as_peer = cells.reshape(2, -1)
    revisited = visits.last_gap > 0
    expected = 1 - (1 - np.minimum(change_rate, 1)) ** visits.last_gap
    excess = revisited * ((visits.last_change == visits.last_visit) - expected)
    peers = np.bincount(as_peer, revisited, len(keys))
    shares = np.bincount(as_peer, excess, len(keys)) / (peers + PRIOR_WEIGHT)
    surprise: Floats = np.maximum(shares[as_waiting], 0)
    return surprise
