"""What the trap guard has found out about pages whose URLs only vary known ones."""

from typing import Any

from numpy.typing import NDArray

from scrapy_strategies.graph.state import Columns, Names, State, view

# How a new URL relates to those known before. NEW pages are never judged.
NEW = 0
MEMBER = 1  # one more of a numbered series, such as the days of a month
STEP = 2  # the linking URL with a number counted on
VIEW = 3  # a known page, or known values, in another form

# A family loses one credit for each page that leads nowhere, and is a suspected trap at none.
FIRST_CREDIT, REWARD, MOST_CREDIT = 3, 2, 12


class Families:
    """A family is the pages of one kind that have one relation. Family 0 stands for none."""

    def __init__(self, state: State, pages: Columns) -> None:
        self.of_page = pages.column("family", "I")
        self.relation = pages.column("relation", "B")
        self._numbers = Names(state, "family_names")
        #: Columns with a row for each family.
        self.columns = state.columns("families")
        self._credit = self.columns.column("credit", "B")
        self.number(NEW, "")

    def find(self, relation: int, kind: str) -> int:
        return self._numbers.get(f"{relation}{kind}", 0)

    def number(self, relation: int, kind: str) -> int:
        """Like ``find``, but add the family if it is new."""
        family = self._numbers[f"{relation}{kind}"]
        if family == self.columns.size:
            self._credit[self.columns.add_row()] = FIRST_CREDIT
        return family

    def describe(self, family: int) -> tuple[int, str]:
        """Return the arguments of ``number``, which mean the same in every shard."""
        name = self._numbers.names[family]
        return int(name[0]), name[1:]

    def is_suspected(self, family: int) -> bool:
        return not self._credit[family]

    def are_suspected(self, pages: NDArray[Any]) -> NDArray[Any]:
        """Return for each page whether its family is suspected."""
        suspected: NDArray[Any] = view(self._credit)[view(self.of_page)[pages]] == 0
        return suspected

    def judge(self, family: int, passed: bool) -> None:
        credit = self._credit[family] + (REWARD if passed else -1)
        self._credit[family] = max(0, min(credit, MOST_CREDIT))
