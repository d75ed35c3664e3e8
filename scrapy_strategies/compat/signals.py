"""Who listens to Scrapy's signals, which only PyDispatcher's own registry can tell."""

from typing import Any

from pydispatch import dispatcher
from scrapy import signals
from scrapy.crawler import Crawler


def listeners(crawler: Crawler, signal: object) -> list[Any]:
    return list(dispatcher.liveReceivers(dispatcher.getAllReceivers(crawler, signal)))


def replace_listener(crawler: Crawler, signal: object, old: object, new: object) -> None:
    """Give *new* the place of *old*, since listeners are called in order."""
    references = dispatcher.connections.get(id(crawler), {}).get(signal, [])
    for at, reference in enumerate(references):
        if list(dispatcher.liveReceivers([reference])) == [old]:
            references[at] = new


def listeners_version(crawler: Crawler) -> object:
    """Return a value that changes when the listeners to scheduled or dropped requests do."""
    own = dispatcher.connections.get(id(crawler), {})
    return (
        [*own.get(signals.request_scheduled, ()), *own.get(signals.request_dropped, ())],
        dispatcher.Any in own,
        sum(map(len, dispatcher.connections.get(id(dispatcher.Any), {}).values())),
    )
