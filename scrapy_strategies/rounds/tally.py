"""A round's counts. Each shard keeps its own, and workers add them up."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

#: Plain values, which are saved and sent as JSON. ``Totals`` says what they mean.
Tally = dict[str, Any]

PAGE_FIGURES = "new", "changed", "unchanged", "gone", "not_visited"


def new_tally() -> Tally:
    return {"counts": {}, "oldest_saved": {}, "paged": [], "failing": []}


class Totals(Counter[str]):
    """The sum of the shards' counts."""

    def __init__(self, tallies: Iterable[Tally]) -> None:
        super().__init__()
        #: For each callback, the round in which the oldest of its saved answers was downloaded.
        self.oldest_saved: dict[str, int] = {}
        #: The callbacks whose pages may be slices of one long list, as an API's are.
        self.paged: set[str] = set()
        #: The callbacks of failed pages that may have had items.
        self.failing: set[str] = set()
        for tally in tallies:
            self.failing.update(tally["failing"])
            self.update(tally["counts"])
            self.paged.update(tally["paged"])
            for callback, number in tally["oldest_saved"].items():
                self.oldest_saved[callback] = min(number, self.oldest_saved.get(callback, number))

    @property
    def uncovered(self) -> int:
        """How many lists and new pages have failed, or have not been downloaded."""
        return self["uncovered"] + self["set_aside"] + self["left_out"]

    def page_figures(self) -> dict[str, int]:
        return {name: self[name] for name in PAGE_FIGURES}
