"""Paths with placeholders such as ``%(name)s``, as feeds have them."""

import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from scrapy import Spider

from scrapy_strategies.errors import StrategyError
from scrapy_strategies.urls import without_credentials

PLACEHOLDER = re.compile(r"%\((\w+)\)[-+#0 ]*\d*(?:\.\d+)?[a-zA-Z]")


def attributes_in(template: str, spider: Spider) -> dict[str, object]:
    names = PLACEHOLDER.findall(template)
    return {name: getattr(spider, name) for name in names if hasattr(spider, name)}


def fill(template: str, values: Mapping[str, object]) -> Path:
    try:
        return Path(PLACEHOLDER.sub(lambda match: match[0] % values, template))
    except (KeyError, TypeError, ValueError) as error:
        raise StrategyError(
            f"{without_credentials(template)} has a placeholder that cannot be filled: {error}."
        ) from None


def export_path(template: str, values: dict[str, object]) -> Path:
    """Fill in ``%(time)s`` and *values*, and check that the file can be written."""
    time = datetime.now(UTC).replace(microsecond=0).isoformat().replace(":", "-")
    path = fill(template, values | {"time": time})
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if "://" in template or path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise StrategyError(
            f"{without_credentials(template)} is not a local file that can be written."
        )
    return path


def path_for(setting: str, template: str, spider: Spider) -> Path:
    """Like ``export_path``, with the spider's attributes for placeholders."""
    try:
        return export_path(template, attributes_in(template, spider))
    except StrategyError as error:
        raise StrategyError(f"{setting}: {error}") from None


def check_distinct(paths: list[Path]) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise StrategyError(f"Two exports would both be written to {paths[-1]}. Give each a file.")
