"""The speed of ``compare`` in two checkouts: ``python -m benchmarks.compare GRAPH OTHER_CHECKOUT``.

The checkouts take turns, ROUNDS times (default 3).
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import compile_package


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(checkout, graph):
    """Return the command's seconds and its CPU seconds."""
    compile_package(checkout)
    # With -m, the package in the working directory goes before an installed one.
    command = [sys.executable, "-m", "scrapy", "strategies", "compare", graph]
    began, cpu = time.perf_counter(), cpu_seconds()
    subprocess.check_output(command, cwd=checkout)
    return time.perf_counter() - began, cpu_seconds() - cpu


def main(graph, other):
    if not (other / "scrapy_strategies").is_dir():
        sys.exit(f"{other} is not a checkout of this project.")
    checkouts = {"other": other, "this": Path(__file__).resolve().parent.parent}
    seconds = {name: [] for name in checkouts}
    for _ in range(int(os.environ.get("ROUNDS", 3))):
        for name, checkout in checkouts.items():
            wall, cpu = run(checkout, graph)
            print(f"{name:5} {wall:6.1f} s, {cpu:6.1f} s of CPU", flush=True)
            seconds[name].append(wall)
    ratio = median(seconds["other"]) / median(seconds["this"])
    print(f"This checkout is {ratio:.2f} times as fast (medians).")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*(Path(each).resolve() for each in sys.argv[1:]))
