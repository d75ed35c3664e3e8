"""Signals of scrapy-strategies, to connect to as to Scrapy's own."""

#: An item is new, changed or removed since the last round. Handlers may take the arguments
#: ``change``, ``round``, ``item``, ``before`` and ``spider``, and may be coroutines.
item_changed = object()
