"""Keeping seeded rank moving between shards, so that a shared crawl sees its true coverage.

Left alone, rank crosses to another shard only with a new link, and a shard passes on what it
has been sent only while it fetches. The coverage bound counts all such rank as not yet fetched.
"""

from collections.abc import Iterator
from time import monotonic

import numpy as np

from scrapy_strategies.cluster.router import NO_LINK
from scrapy_strategies.cluster.shard import HeldShard
from scrapy_strategies.graph.graph import FOREIGN, REQUESTED
from scrapy_strategies.graph.state import view
from scrapy_strategies.lifecycle.refreshing import WORK_SECONDS
from scrapy_strategies.strategies.flow import DAMPING, SLICE_PAGES

# Each pass stores a shard's ranks anew, so large shards get one less often.
PAGES_PER_SECOND = 10_000


class RankExchange:
    """Now and then settles each shard's seeded rank, and sends on what foreign pages hold."""

    def __init__(self, target: float) -> None:
        # Rank that is too small to send may lower the bound by a tenth of (1 - target).
        self._negligible_share = max(1 - target, 0.01) * (1 - DAMPING) / 10
        self._pass: Iterator[None] = iter(())
        self._due = 0.0

    def work(self, shards: list[HeldShard], rank_per_shard: float) -> None:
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


def _pass_on(shard: HeldShard, negligible: float) -> Iterator[None]:
    graph, seeded = shard.frontier.graph, shard.frontier.seeded
    assert seeded is not None
    if seeded.flow.unsettled() > negligible:
        yield from seeded.flow.settle()
    for start in range(0, len(graph), SLICE_PAGES):
        pages = slice(start, start + SLICE_PAGES)
        is_foreign = view(graph.flags)[pages] & (FOREIGN | REQUESTED) == FOREIGN
        has_rank = view(seeded.flow.rank)[pages] > negligible / len(graph)
        shard.outbox.send_scores((start + np.flatnonzero(is_foreign & has_rank)).tolist(), NO_LINK)
        yield
