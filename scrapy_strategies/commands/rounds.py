"""What ``status`` and ``export`` say of a job's rounds."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scrapy_strategies.commands.printing import print_table
from scrapy_strategies.commands.sources import StoredJob
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.rounds.history import saved_labels
from scrapy_strategies.rounds.items import StoredItem
from scrapy_strategies.rounds.summary import SHOWN_ROUNDS, Rounds, Summary, read_summaries
from scrapy_strategies.rounds.tables import REPORTED
from scrapy_strategies.rounds.tally import Totals, new_tally

_COUNTS = "items", "new", "changed", "removed", "unconfirmed", "downloaded", "saved", "oldest"


def describe_rounds(job: StoredJob) -> dict[str, Any]:
    """Return the present round's pages, and the summaries of the last rounds."""
    labels = _labels(job)
    if not labels:
        return {}
    with job.tables() as tables:
        rounds = Rounds(labels, read_summaries(tables))
    totals = Totals(state.values.get("tally") or new_tally() for state in job.states)
    numbers = range(1, len(labels) + 1)[-SHOWN_ROUNDS:]
    names = "number", "label", "state", *_COUNTS, "needed"
    summaries = (asdict(rounds.summary(number)) for number in numbers)
    return {
        "round": {"label": labels[-1], **totals.page_figures()},
        "rounds": [{name: each[name] for name in names} for each in summaries],
    }


def print_rounds(summaries: list[dict[str, Any]]) -> None:
    rows = [
        [each["label"], each["state"], *(f"{each[name]:,}" for name in _COUNTS)]
        for each in summaries
    ]
    print()
    print_table([["Round", "State", *map(str.capitalize, _COUNTS)], *rows])
    print("Downloaded and Saved are requests. Oldest is the oldest saved answer's age, in rounds.")
    if advice := Summary(**summaries[-1]).advice:
        print(advice)


def write_items(job: StoredJob, path: Path) -> int:
    labels, count = ["", *_labels(job)], 0
    if len(labels) == 1:
        raise StrategyError("Only a job with rounds keeps its items. Crawl with STRATEGY_ROUND.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with job.tables() as tables, path.open("w") as file:
            for _, data in tables.rows(REPORTED):
                item, count = StoredItem.of(data), count + 1
                print(
                    json.dumps({"round": labels[item.downloaded_in], "item": item.fields}),
                    file=file,
                )
    except OSError as error:
        raise StrategyError(f"{path} cannot be written: {error}.") from None
    return count


def _labels(job: StoredJob) -> list[str]:
    return max(map(saved_labels, job.states), key=len, default=[])
