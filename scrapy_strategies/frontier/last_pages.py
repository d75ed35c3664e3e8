"""Pages that go after all others, because they closed the spider in an earlier run."""

from scrapy_strategies.graph.state import State


class LastPages:
    """Holds their tickets back. The page that closed the spider longest ago is released first."""

    def __init__(self, state: State) -> None:
        self._saved: list[int] = state.values.setdefault("last_pages", [])
        #: The tickets that are held back, by page.
        self.tickets: dict[int, list[int]] = {page: [] for page in self._saved}

    def __len__(self) -> int:
        return sum(map(len, self.tickets.values()))

    def add(self, page: int) -> None:
        """Takes effect when the job is next loaded."""
        if page not in self._saved:
            self._saved.append(page)

    def release(self) -> list[int]:
        """Return the tickets of one page."""
        for page, tickets in self.tickets.items():
            if tickets:
                self._saved.remove(page)
                return self.tickets.pop(page)
        return []
