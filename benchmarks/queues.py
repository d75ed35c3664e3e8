"""Scheduler time and memory for each request."""

from benchmarks.harness import ORDERS, STOCK, heading, ours, result, row, start


def probe(settings, **job):
    return result(start("probe", {"settings": settings, **job}))


def microseconds(figures):
    return (figures["in"] + figures["out"]) * 1e6


def main():
    heading("Scheduler alone")
    for hosts in (1, 1000, 20_000):

        def best(settings, take, hosts=hosts):
            runs = (probe(settings, put=60_000, take=take, hosts=hosts) for _ in range(2))
            return min(map(microseconds, runs))

        stock = best(STOCK, 20_000 if hosts == 1 else 300)
        times = [best(ours(order), 20_000) for order in ORDERS]
        label = f"Hosts: {hosts:,}. Times as fast as stock, in plus out (stock {stock:,.0f} µs)"
        row(label, [stock / each for each in times])

    stock = probe(STOCK, put=200_000, hosts=1)["bytes"]
    runs = {
        (size, hosts): [probe(ours(order), put=size, take=20_000, hosts=hosts) for order in ORDERS]
        for size, hosts in [(100_000, 1), (1_000_000, 1), (1_000_000, 20_000)]
    }
    for hosts in (1, 20_000):
        label = f"Hosts: {hosts:,}. Bytes per waiting request at a million (stock {stock:,.0f})"
        row(label, [run["bytes"] for run in runs[1_000_000, hosts]], "{:.0f}")
    pairs = zip(runs[1_000_000, 1], runs[100_000, 1], strict=True)
    growth = [microseconds(large) / microseconds(small) for large, small in pairs]
    row("Time per request at a million waiting, over that at 100,000", growth)


if __name__ == "__main__":
    main()
