"""Recrawl rounds: ``fresh FOLDER`` (which has histories of sites), ``size`` or ``disk``."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from urllib.parse import urlsplit

from benchmarks import history
from benchmarks.harness import ORDERS, heading, ours, row
from benchmarks.queues import probe
from tests.support import crawl_arguments, scrapy
from tests.web import Page, Web, name

SHARE = 0.2
POLICIES = {
    "Skip pages that gave items, without a budget": (history.skip_items, None),
    "Nearest the start first": (history.nearest_first, SHARE),
    "Longest unvisited first": (history.longest_unvisited_first, SHARE),
}


def local(url):
    return "http://site.test" + url.partition(urlsplit(url).netloc)[2]


def run_round(web, folder, label, begin, budget=""):
    """Crawl in a real process, and return the items."""
    feed = Path(folder, f"{label}.jsonl")
    settings = {"JOBDIR": Path(folder, "job"), "STRATEGY_ROUND": label, "STRATEGY_BUDGET": budget}
    arguments = ["-a", f"begin={begin}", "-o", feed]
    scrapy(*crawl_arguments(web, "ItemsFirst", "versioned", *arguments, **settings))
    return list(map(json.loads, feed.read_text().splitlines())) if feed.exists() else []


def crawl_history(versions):
    """The feed alone says what is held, so a swallowed change counts against us."""
    web, measures, held = Web(), history.Measures(), {}
    with tempfile.TemporaryDirectory() as folder:
        for number, version in enumerate(versions):
            urls = {name(local(url)): url for url in version}

            def page(address, version=version, urls=urls):
                if address not in urls:
                    return Page(status=404)
                found = version[urls[address]]
                headers = {"Version": found.hash} if found.is_item else {}
                return Page(list(map(local, found.links)), headers=headers)

            web.pages = page
            budget = int(SHARE * len(version)) if number else ""
            items = run_round(web, folder, number, local(next(iter(versions[0]))), budget)
            held |= {urls[item["page"]]: item["version"] for item in items}
            if number:
                measures.add_round(versions[number - 1], version, held)
    web.close()
    return measures


def fresh(folder):
    files = sorted(Path(folder).glob("*.history.jsonl.gz"))
    histories = [list(history.read_versions(file)) for file in files]
    heading("New, fresh", [*(file.name.partition(".")[0] for file in files), "Mean"])

    def show(label, results):
        pairs = [(each.new, each.fresh) for each in results]
        pairs.append(tuple(map(fmean, zip(*pairs, strict=True))))
        row(label, [f"{new:.1%}, {share:.1%}" for new, share in pairs], "{}")

    for label, (policy, share) in POLICIES.items():
        show(label, [history.replay(versions, policy, share) for versions in histories])
    show("**`STRATEGY_ROUND`**", [crawl_history(versions) for versions in histories])


def disk_growth(size=500, rounds=50):
    """Each round, two articles are new, two are removed and twenty have changed."""
    web, sizes = Web(), []

    def page(address):
        kind, number = address.removeprefix("site/").rpartition("/")[::2]
        if kind == "article":
            is_there = 2 * now <= int(number) < 2 * now + size
            version = {"Version": (now + int(number)) // (size // 20)}
            return Page(["site/list/0"], 200 if is_there else 404, version if is_there else {})
        newest = 2 * now + size - 1 - 20 * int(number)
        articles = [f"site/article/{n}" for n in range(newest, newest - 20, -1)]
        return [*articles, f"site/list/{min(int(number) + 1, size // 20 - 1)}"]

    web.pages = page
    with tempfile.TemporaryDirectory() as folder:
        for now in range(rounds):
            run_round(web, folder, now, "site/list/0", size // 5 if now > 1 else "")
            sizes.append(sum(file.stat().st_size for file in Path(folder, "job").iterdir()))
    web.close()
    return sizes[-1] / sizes[1]


def size(pages=1_000_000):
    heading("A million known pages")
    runs = []
    for order in ORDERS:
        with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as folder:

            def saved(job, label, order=order, folder=folder):
                return ours(order) | {"JOBDIR": f"{folder}/{job}", "STRATEGY_ROUND": label}

            probe(saved("job", 1), put=pages, take=pages, hosts=100)
            second = probe(saved("job", 2) | {"STRATEGY_BUDGET": pages // 5}, take=1000)
            assert second["resumed"] == pages
            empty = probe(saved("empty", 1))["resumed_bytes"]
            runs.append((second["open_seconds"], (second["resumed_bytes"] - empty) / pages))
    row("Seconds to start a round", [seconds for seconds, _ in runs], "{:.1f}")
    row("Bytes of memory for each", [size for _, size in runs], "{:.0f}")


def disk():
    heading("A site of steady size", ["ItemsFirst"])
    row("The job on disk after 50 rounds, over that after two", [disk_growth()])


if __name__ == "__main__":
    {"fresh": fresh, "size": size, "disk": disk}[sys.argv[1]](*sys.argv[2:])
