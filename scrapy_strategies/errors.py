"""The error that users are meant to read."""


class StrategyError(Exception):
    """A bad setting, file or job. The message names the cause and the way out."""
