"""Responses as bytes. A site's pages share most of their text, so a few serve as a dictionary."""

import json
import secrets
from collections import Counter, OrderedDict
from compression import zstd
from ipaddress import ip_address

import numpy as np
from scrapy import Request
from scrapy.http import HtmlResponse, JsonResponse, Response, TextResponse, XmlResponse

from scrapy_strategies.compat.downloader import given_encoding
from scrapy_strategies.rounds.results import Attempt, Packed
from scrapy_strategies.rounds.shard import ShardRound
from scrapy_strategies.rounds.tables import RoundStore

#: A larger response is not saved, and so is downloaded in every round.
MOST_BYTES = 8 << 20
CLASSES = Response, TextResponse, HtmlResponse, XmlResponse, JsonResponse

_LEVEL = 6
# A group's dictionary is made of its 4th to 6th pages, so that tiny sites get none.
_PAGES_WITHOUT, _SAMPLES, _SAMPLE_BYTES = 3, 3, 64 << 10
# It is made anew after so many rounds, to follow a redesign.
_DICTIONARY_ROUNDS = 30
_IN_MEMORY = 64
# A dictionary's number begins with the round in which it was made.
_ROUND_SHIFT = 48


class SavedResponses:
    """A saved response is the number of its dictionary, then a zstd frame of its head and body."""

    def __init__(self, store: RoundStore) -> None:
        self._store = store
        self._dictionaries: OrderedDict[int, zstd.ZstdDict] = OrderedDict()
        self._samples: OrderedDict[tuple[int, int], list[bytes]] = OrderedDict()
        self._pages = Counter[tuple[int, int]]()

    async def load(self, attempt: Attempt, request: Request) -> Response:
        """Raises some exception if it is missing or damaged."""
        row = await self._row(attempt.shard.history.index.key(attempt.row))
        dictionary = await self._dictionary(int.from_bytes(row[:8]))
        head, _, body = zstd.decompress(row[8:], zstd_dict=dictionary).partition(b"\n")
        cls, status, headers, url, protocol, address, more = json.loads(head)
        return CLASSES[cls](
            url or request.url,
            status=status,
            headers={_bytes(name): [*map(_bytes, values)] for name, values in headers},
            body=body,
            flags=["cached"],
            protocol=protocol,
            ip_address=address and ip_address(address),
            **more,
        )

    async def pack(self, attempt: Attempt, request: Request, response: Response) -> Packed:
        encoding = given_encoding(response)
        head = [
            CLASSES.index(type(response)),
            response.status,
            [
                [name.decode("latin1"), [value.decode("latin1") for value in values]]
                for name, values in response.headers.items()
                if name != b"Set-Cookie"
            ],
            response.url != request.url and response.url,
            response.protocol,
            response.ip_address and str(response.ip_address),
            {"encoding": encoding} if encoding else {},
        ]
        data = b"\n".join([json.dumps(head).encode(), response.body])
        number = self._dictionary_for(attempt, data)
        dictionary = await self._dictionary(number)
        frame = zstd.compress(data, _LEVEL, zstd_dict=dictionary and dictionary.as_digested_dict)
        return Packed(number.to_bytes(8) + frame, number)

    def _dictionary_for(self, attempt: Attempt, data: bytes) -> int:
        shard = attempt.shard
        if shard.newest_dictionaries is None:
            shard.newest_dictionaries = _newest_dictionaries(shard)
        group: int = shard.history.group[attempt.row]
        if group in shard.newest_dictionaries:
            return shard.newest_dictionaries[group]
        key = id(shard), group
        self._pages[key] += 1
        if self._pages[key] <= _PAGES_WITHOUT:
            return 0
        is_long = len(data) > 2 * _SAMPLE_BYTES
        samples = self._samples.setdefault(key, [])
        samples.append(data[:_SAMPLE_BYTES] + data[-_SAMPLE_BYTES:] if is_long else data)
        if len(samples) < _SAMPLES:
            if len(self._samples) > _IN_MEMORY:
                self._samples.popitem(last=False)
            return 0
        content = b"".join(self._samples.pop(key))
        number = shard.number << _ROUND_SHIFT | secrets.randbits(_ROUND_SHIFT)
        shard.add_dictionary(number, zstd.compress(content, _LEVEL))
        shard.newest_dictionaries[group] = number
        self._keep(number, content)
        return number

    async def _dictionary(self, number: int) -> zstd.ZstdDict | None:
        if number and number not in self._dictionaries:
            self._keep(number, zstd.decompress(await self._row(number.to_bytes(8))))
        if number:
            self._dictionaries.move_to_end(number)
        return self._dictionaries.get(number)

    def _keep(self, number: int, content: bytes) -> None:
        self._dictionaries[number] = zstd.ZstdDict(content, is_raw=True)
        if len(self._dictionaries) > _IN_MEMORY:
            self._dictionaries.popitem(last=False)

    async def _row(self, key: bytes) -> bytes:
        row = await self._store.response_row(key)
        if row is None:
            raise LookupError("it is missing from the job")
        return row


def _newest_dictionaries(shard: ShardRound) -> dict[int, int]:
    history = shard.history
    numbers, first = np.unique(history.values(history.dictionary), return_index=True)
    groups = history.values(history.group)[first]
    return {
        group: number
        for group, number in zip(groups.tolist(), numbers.tolist(), strict=True)
        if number and shard.number - (number >> _ROUND_SHIFT) < _DICTIONARY_ROUNDS
    }


def _bytes(text: str) -> bytes:
    return text.encode("latin1")
