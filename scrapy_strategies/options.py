"""The parsed values of the ``STRATEGY_*`` settings."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Options:
    """Each field is the setting of the same name, in upper case after ``STRATEGY_``."""

    bfs_strict: bool = True
    pagerank_every: int | None = None
    opic_new_page_cash: float = 0.0
    site: str = "host"
    site_budget: int | None = None
    budget: int | None = None
    ignore_fields: tuple[str, ...] = ()
    host_patience: float = 120.0
    trap_guard: bool | None = None
    stop_at_coverage: float | None = None
    prior: str | None = None
    graph_export: str | None = None
    page_export: str | None = None
    redis_url: str | None = field(default=None, repr=False)
    job: str | None = None
    shard_by: str = "site"
    shards: int = 32
    lease_seconds: float = 10.0
    round: str | None = None
    revisit: float = 1.0
    item_key: tuple[str, ...] = ()
    changes: str | None = None
    accept_round: str | None = None
    #: Scrapy's DEPTH_LIMIT, if the frontier is to enforce it.
    depth_limit: int | None = None
