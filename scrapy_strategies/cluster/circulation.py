"""Keeping seeded rank moving between shards, so that a shared crawl sees its true coverage.

Left alone, rank crosses to another shard only with a new link, and a shard passes on what it
has been sent only while it fetches. The coverage bound counts all such rank as not yet fetched.
"""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic

import numpy as np

from scrapy_strategies.cluster.shard import SharedShard
from scrapy_strategies.graph.graph import FOREIGN, REQUESTED
from scrapy_strategies.graph.state import view
from scrapy_strategies.lifecycle.dispatch import WORK_SECONDS
from scrapy_strategies.strategies.flow import DAMPING, SLICE_PAGES

# Each pass stores a shard's ranks anew, so large shards get one less often.
PAGES_PER_SECOND = 10_000


class Circulation:
    def __init__(self, target: float) -> None:
        # Rank that is left lying may cost a tenth of the room above the target.
        self._negligible_share = max(1 - target, 0.01) * (1 - DAMPING) / 10
        self._pass: Iterator[None] = iter(())
        self._due = 0.0

    def work(self, shards: list[SharedShard], rank_per_shard: float) -> None:
        """Do a few milliseconds of a pass over *shards*."""
        deadline = monotonic() + WORK_SECONDS
        for _ in self._pass:
            if monotonic() > deadline:
                return
        if monotonic() >= self._due:
            pages = sum(len(shard.frontier.graph) for shard in shards)
            self._due = monotonic() + pages / PAGES_PER_SECOND
            negligible = rank_per_shard * self._negligible_share
            self._pass = (step for shard in shards for step in _pass_on(shard, negligible))


def _pass_on(shard: SharedShard, negligible: float) -> Iterator[None]:
    graph, seeded = shard.frontier.graph, shard.frontier.scoring.seeded
    assert seeded is not None
    if seeded.seeded.unsettled() > negligible:
        for _ in seeded.seeded.settle():
            seeded.seeded.touch()
            yield
    for start in range(0, len(graph), SLICE_PAGES):
        pages = slice(start, start + SLICE_PAGES)
        is_foreign = view(graph.flags)[pages] & (FOREIGN | REQUESTED) == FOREIGN
        has_rank = view(seeded.seeded.rank)[pages] > negligible / len(graph)
        shard.send_shares((start + np.flatnonzero(is_foreign & has_rank)).tolist())
        yield
