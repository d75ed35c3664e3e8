"""Who should hold which shard. Every worker works out the same answer for itself."""

from scrapy_strategies.cluster.overview import Overview


def balance(overview: Overview, me: str) -> tuple[list[str], int]:
    """Return the free shards that *me* should take, and how many of its own to give up.

    Only shards with work count, so that a crawl of three sites keeps three workers busy.
    """
    load = {worker: 0 for worker, state in sorted(overview.workers.items()) if state != "leaving"}
    if me not in load:
        return [], 0
    free = []
    for shard in sorted(overview.busy_shards()):
        owner = overview.owners.get(shard)
        if owner in load:
            load[owner] += 1
        elif owner not in overview.workers:
            free.append(shard)
    take, give = [], 0
    for shard in free:
        load[lightest := min(load, key=load.__getitem__)] += 1
        if lightest == me:
            take.append(shard)
    while True:
        lightest, heaviest = min(load, key=load.__getitem__), max(load, key=load.__getitem__)
        if load[heaviest] - load[lightest] < 2:
            return take, give
        load[heaviest] -= 1
        load[lightest] += 1
        give += heaviest == me
