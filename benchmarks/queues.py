"""Scheduler time and memory for each request."""

import sys

from benchmarks.harness import ORDERS, STOCK, heading, ours, result, row, start
from benchmarks.race import race


def probe(settings, **job):
    return result(start("probe", {"settings": settings, **job}))


def microseconds(figures):
    return (figures["in"] + figures["out"]) * 1e6


def times():
    for hosts in (1, 1000, 20_000):
        size = {"put": 60_000, "hosts": hosts}
        first = {"settings": STOCK, "take": 300 if hosts > 1000 else 20_000, **size}
        others = [{"settings": ours(order), "take": 20_000, **size} for order in ORDERS]
        first, *runs = race("probe", [first, *others])
        stock = microseconds(first)
        label = f"{hosts:,} host{'s' * (hosts > 1)}: times as fast as stock ({stock:,.0f} µs)"
        row(label, [stock / microseconds(run) for run in runs], "{:.1f}")
        whole = [stock / ((run["in"] + run["out_and_done"]) * 1e6) for run in runs]
        row("The same, with our work when a request ends", whole, "{:.1f}")


def million():
    stock = probe(STOCK, put=50_000, hosts=1)["bytes"]
    jobs = [{"put": size, "take": 20_000, "hosts": 1} for size in (100_000, 1_000_000)]
    pairs = [race("probe", [job | {"settings": ours(order)} for job in jobs]) for order in ORDERS]
    label = f"Bytes per waiting request, at a million (stock {stock:,.0f})"
    row(label, [large["bytes"] for _, large in pairs], "{:.0f}")
    growth = [microseconds(large) / microseconds(small) for small, large in pairs]
    row("Time per request at a million waiting, over that at 100,000", growth)


def broad_million():
    sizes = [probe(ours(order), put=1_000_000, hosts=20_000)["bytes"] for order in ORDERS]
    row("Bytes per waiting request, at a million over 20,000 hosts", sizes, "{:.0f}")


if __name__ == "__main__":
    heading("Scheduler alone")
    for part in (times, million, broad_million):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
