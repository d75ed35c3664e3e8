"""Items per request, learned in a tree of ever finer sets of pages."""

from __future__ import annotations

from zlib import crc32

from scrapy_strategies.graph.state import State
from scrapy_strategies.strategies.base import PREFIX

ROOT = 0
#: An outcome counts this much less with each later outcome of the same node.
FORGETTING = 0.02
#: A node passes about this many outcomes on to its parent at full weight.
PASSED_ON = 3


class YieldTree:
    """Each node has the items and requests of its pages, and starts from its parent's rate."""

    def __init__(self, state: State) -> None:
        self.nodes = nodes = state.columns(PREFIX + "yields")
        self.parent = nodes.column("parent", "I")
        self._label = nodes.column("label", "I")
        self.items = nodes.column("items", "d")
        self.requests = nodes.column("requests", "d")
        #: How many outcomes a node has had, and how many of its requests are in progress.
        self.tries = nodes.column("tries", "I")
        self.in_progress = nodes.column(None, "I")
        nodes.resize(nodes.size or 1)
        self._children = {
            self.parent[node] << 32 | self._label[node]: node for node in range(1, nodes.size)
        }

    def child(self, parent: int, label: str) -> int:
        """Return the node under *parent* that has *label*, new or known."""
        code = crc32(label.encode("utf-8", "replace"))
        node = self._children.get(parent << 32 | code)
        if node is None:
            node = self._children[parent << 32 | code] = self.nodes.add_row()
            self.parent[node], self._label[node] = parent, code
        return node

    def rate(self, node: int) -> float:
        """Return the expected items per request. The parent's rate counts as one request."""
        items: float = self.items[node]
        requests: float = self.requests[node]
        if node == ROOT:
            return items / requests if requests else 0.0
        return (items + self.rate(self.parent[node])) / (requests + 1)

    def learn(self, node: int, kind: int, items: float, requests: float) -> None:
        """Count an outcome for *node* and all above it.

        Above the node *kind*, each child counts about alike however large it is. Otherwise the
        largest kind would set the guess for every new one.
        """
        while True:
            self._count(node, items, requests, 1.0)
            if node == kind:
                break
            node = self.parent[node]
        weight = 1.0
        while node != ROOT:
            weight = min(weight, PASSED_ON / (PASSED_ON - 1 + self.tries[node]))
            node = self.parent[node]
            self._count(node, items / requests, 1.0, weight)

    def _count(self, node: int, items: float, requests: float, weight: float) -> None:
        kept = 1 - FORGETTING * weight
        self.items[node] = self.items[node] * kept + weight * items
        self.requests[node] = self.requests[node] * kept + weight * requests
        self.tries[node] += 1
