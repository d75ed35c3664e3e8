"""Scrapy's dupefilters, and what goes into its fingerprints."""

import re
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from scrapy import Request, dupefilters
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.request import fingerprint

_is_hex = re.compile("(?:[0-9a-f]{2})+").fullmatch
_TEXT = b"\0as text\0"
_DISK_DUPEFILTER = getattr(dupefilters, "DiskDupeFilter", None)
#: The frontier's index stands in for these.
STOCK_DUPEFILTERS = {RFPDupeFilter, _DISK_DUPEFILTER or RFPDupeFilter}


def _is_fingerprinted(meta_key: str) -> bool:
    plain = Request("http://example.com/?b&a")
    return fingerprint(plain.replace(meta={meta_key: "set"})) != fingerprint(plain)


FINGERPRINTS_VERBATIM_URL = _is_fingerprinted("verbatim_url")
FINGERPRINTS_HANDLER = _is_fingerprinted("download_handler")


def has_own_database(cls: type) -> bool:
    return _DISK_DUPEFILTER in cls.__mro__[1:]


def take_over_fingerprints(dupefilter: Any, saved: bytes, write: Callable[[bytes], None]) -> None:
    """Replace an RFPDupeFilter's file with *write*, and give it those of earlier runs.

    Each is saved after two bytes of its length. Before Scrapy 2.19 the file has lines of hex.
    """

    def write_line(line: str) -> None:
        text = line.removesuffix("\n")  # hex, unless request_fingerprint() is overridden
        data = bytes.fromhex(text) if _is_hex(text) else _TEXT + text.encode()
        write(len(data).to_bytes(2) + data)

    if dupefilter.file is None:
        return
    dupefilter.file.close()
    Path(dupefilter.file.name).unlink(missing_ok=True)
    if "b" in dupefilter.file.mode:
        dupefilter._fingerprints.update(_split(saved))
        dupefilter.file = SimpleNamespace(write=write, flush=_nothing, close=_nothing)
    else:
        dupefilter.fingerprints.update(map(_as_text, _split(saved)))
        dupefilter.file = SimpleNamespace(write=write_line, flush=_nothing, close=_nothing)


def _nothing() -> None:
    pass


def _as_text(data: bytes) -> str:
    return data.removeprefix(_TEXT).decode() if data.startswith(_TEXT) else data.hex()


def _split(saved: bytes) -> Iterator[bytes]:
    file = BytesIO(saved)
    while length := file.read(2):
        yield file.read(int.from_bytes(length))
