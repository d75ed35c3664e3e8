"""The errors that users are meant to read."""

from scrapy.exceptions import IgnoreRequest


class StrategyError(Exception):
    """A bad setting, file or job. The message names the cause and the way out."""


class BudgetSpent(IgnoreRequest):
    """A download that a callback or a pipeline has asked for would exceed STRATEGY_BUDGET."""
