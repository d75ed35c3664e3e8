"""What the history says about a round before it begins: which pages are worth a download."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.rounds.history import (
    HAS_RESPONSE,
    HINTS,
    IS_LIST,
    IS_SPARED,
    WAS_REPEATED,
    History,
)
from scrapy_strategies.rounds.scores import Visits, revisit_scores

#: What one move of a hint adds to its count, which is halved first.
MOVE_WEIGHT = 100
# Until downloads show otherwise, a hint is as good as if 4 of 5 moves had come with a change.
_PRIOR_HITS, _PRIOR_MOVES = 4 * MOVE_WEIGHT, 5 * MOVE_WEIGHT
_LIKELY = 0.5
#: Lists that need more of the budget than this compete with the other pages.
LISTS_SHARE = 0.9
# The same during a wave of changes that no hint shows, as after a new template.
_LISTS_SHARE_IN_A_WAVE, _WAVE_SHARE, _LEAST_WAVE = 0.3, 0.4, 3
# Even then, about this share goes to the lists nearest the start, such as a login and its steps.
_NEAREST_SHARE, _LEAST_NEAREST = 0.1, 4


class Forecast:
    """A score for each known page, and how well each of its hints foretells a change."""

    def __init__(self, history: History, number: int) -> None:
        self._history = history
        self._number = number
        self._scores = np.zeros(len(history), np.float32)
        rows = np.flatnonzero(history.values(history.last_visit))
        if len(rows):
            columns: list[Any] = list(history.visits)
            visits = Visits(*(history.values(column)[rows] for column in columns))
            kinds, depths = (history.values(each)[rows] for each in (history.kind, history.depth))
            self._scores[rows] = revisit_scores(visits, kinds, depths, number)
        _, groups = np.unique(history.values(history.group), return_inverse=True)
        self._groups = groups.astype(np.uint32)
        #: By sort of hint and group of pages: the share of moves that have come with a change.
        self._precision = [
            (np.bincount(groups, history.values(hits)) + _PRIOR_HITS)
            / (np.bincount(groups, history.values(moves)) + _PRIOR_MOVES)
            for hits, moves in zip(history.hits, history.moves, strict=True)
        ]

    def has_likely_changed(self, row: int, moved: int) -> bool:
        """*moved* has a bit for each sort of hint."""
        group = self._groups[row]
        return any(
            moved >> sort & 1 and precision[group] >= _LIKELY
            for sort, precision in enumerate(self._precision)
        )

    def rank(
        self, rows: NDArray[Any], moved: NDArray[Any]
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return the scores of some pages, and which have probably changed and so go first.

        A hint that moves on few pages is cheap to follow, even if it is often wrong. One that moves
        on most, like a lastmod that is always the present, has to be right more often than not.
        """
        scores, groups = self._scores[rows].astype(float), self._groups[rows]
        chance = np.zeros(len(rows))
        for sort in range(len(HINTS)):
            has_moved = moved >> sort & 1
            share = np.bincount(groups, has_moved)[groups] / np.bincount(groups)[groups]
            precision = self._precision[sort][groups]
            is_believed = precision >= np.minimum(share, _LIKELY)
            chance = np.maximum(chance, has_moved * is_believed * precision)
            scores *= 1 + has_moved * (1 - share) * precision / _LIKELY
        return scores + 1000 * chance, chance > 0

    def spare_lists(self, budget: float, since: int) -> int:
        """Mark the lists that do not fit *budget*, if all pages asked for *since* a round recur.

        Return how many of those may still be downloaded, if their hints move.
        """
        history = self._history
        is_asked = history.values(history.last_asked) >= since
        can_be_saved = is_asked & history.having(HAS_RESPONSE) & ~history.having(WAS_REPEATED)
        is_list = can_be_saved & history.having(IS_LIST)
        needed = np.count_nonzero(is_asked & ~can_be_saved)
        # Pages that the last round could not reach may have many more behind them.
        is_behind = (is_asked & (history.values(history.last_visit) == 0)).any()
        new = int(np.count_nonzero(history.values(history.first_asked) >= since))
        if since == 1 and not is_behind:
            new = 0
        for_new = min(budget / 2, budget / 20 + needed + 2 * new)
        if is_behind:
            fits = is_list.sum() + for_new <= budget
        else:
            share = _LISTS_SHARE_IN_A_WAVE if self._is_in_a_wave(since) else LISTS_SHARE
            fits = is_asked.sum() <= budget or is_list.sum() + needed <= share * budget
        if fits:
            return 0
        scores = np.where(can_be_saved, self._scores, -np.inf)
        scores[self._nearest(is_list, budget)] = np.inf
        chosen = np.argsort(-scores, kind="stable")[: round(budget - for_new)]
        history.set_flag(IS_SPARED, is_list, True)
        history.set_flag(IS_SPARED, chosen, False)
        return int(np.count_nonzero(~is_list[chosen]) + budget / 20)

    def _is_in_a_wave(self, since: int) -> bool:
        """Whether many of the last round's revisits have found a change that had no hint."""
        history, visits = self._history, self._history.visits
        last_visit = history.values(visits.last_visit)
        is_revisit = (last_visit >= since) & (history.values(visits.last_gap) > 0)
        is_revisit &= (history.values(visits.gave_items) > 0) & ~history.having(IS_LIST)
        for hits in history.hits:
            is_revisit &= history.values(hits) < MOVE_WEIGHT
        changed = np.count_nonzero(is_revisit & (history.values(visits.last_change) == last_visit))
        return bool(changed >= max(_LEAST_WAVE, _WAVE_SHARE * np.count_nonzero(is_revisit)))

    def _nearest(self, is_list: NDArray[np.bool_], budget: float) -> NDArray[np.bool_]:
        most = min(max(_NEAREST_SHARE * budget, _LEAST_NEAREST), budget / 2)
        depths = self._history.values(self._history.depth)
        levels = np.searchsorted(np.cumsum(np.bincount(depths[is_list])), most, side="right")
        return is_list & (depths < levels)
