"""Hosts that misbehave, beside stock Scrapy: real crawls on a simulated clock."""

from benchmarks.harness import heading, row
from tests.simulation import simulate
from tests.support import STOCK
from tests.troubles import TROUBLES


def main():
    heading("Ours, and stock's", ["Items", "Requests", "Seconds to the last item", "To the end"])
    for label, crawl in TROUBLES.items():
        runs = simulate([crawl, crawl | {"order": STOCK}])
        figures = [
            (len(run["items"]), len(run["requests"]), run["last_item"], run["seconds"])
            for run in runs
        ]
        row(
            label,
            [f"{ours:,.0f} / {stock:,.0f}" for ours, stock in zip(*figures, strict=True)],
            "{}",
        )


if __name__ == "__main__":
    main()
