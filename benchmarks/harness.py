"""What the benchmarks share."""

import json
import os
import subprocess
import sys
from compileall import compile_dir
from functools import cache
from pathlib import Path

EVERY_ORDER = "DepthFirst BreadthFirst PartialPageRank Opic LargeSiteFirst Importance ItemsFirst"
ORDERS = (os.environ.get("ORDERS") or EVERY_ORDER).split()
STOCK = {}
STOCK_SIMPLE = {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}


def ours(order):
    return {"SCHEDULER": f"scrapy_strategies.{order}Scheduler"}


@cache
def compile_package():
    """As pip does for Scrapy. Under PYTHONDONTWRITEBYTECODE, each run would compile ours anew."""
    compile_dir(Path(__file__).parent.parent / "scrapy_strategies", quiet=1)


def start(module, job, output=subprocess.PIPE):
    compile_package()
    command = [sys.executable, "-m", f"benchmarks.{module}", json.dumps(job)]
    return subprocess.Popen(command, stdout=output, text=True)


def result(process):
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{process.args} failed")
    return json.loads(output)


def start_crawl(spider, settings, **arguments):
    return start("spiders", {"spider": spider, "settings": settings, "arguments": arguments})


def crawl(spider, settings, **arguments):
    return result(start_crawl(spider, settings, **arguments))


def rate(run):
    return len(run["fetches"]) / run["seconds"]


def steady_rate(fetches, skip=0.2):
    """Return pages a second, leaving out the first and the last of them."""
    times = sorted(fetch[0] for fetch in fetches)
    times = times[int(len(times) * skip) : int(len(times) * (1 - skip / 2))]
    return (len(times) - 1) / (times[-1] - times[0])


def heading(title, columns=ORDERS):
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}", flush=True)


def row(label, values, style="{:.2f}"):
    print(f"| {label} | {' | '.join(style.format(value) for value in values)} |", flush=True)
