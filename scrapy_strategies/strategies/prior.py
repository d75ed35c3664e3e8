"""What an earlier crawl knows."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

#: A page that the earlier crawl lacks starts ahead of this share of the pages that it has.
NEW_PAGE_QUANTILE = 0.9


class Prior(dict[str, float]):
    """The earlier PageRank of each comparable URL, on a scale where the mean is 1."""

    def __init__(
        self, ranks: Mapping[str, float], item_counts: Mapping[str, int] | None = None
    ) -> None:
        super().__init__(ranks)
        #: How many items each fetched page gave.
        self.item_counts = item_counts or {}

    @cached_property
    def new_page_rank(self) -> float:
        ranks = np.fromiter(self.values(), float, len(self))
        return max(1.0, float(np.quantile(ranks, NEW_PAGE_QUANTILE)))
