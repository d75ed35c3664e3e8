"""ItemsFirst: the most items for each request."""

from scrapy_strategies.strategies.importance import Importance


class ItemsFirst(Importance):
    """Where items tell pages nothing, link importance decides."""
