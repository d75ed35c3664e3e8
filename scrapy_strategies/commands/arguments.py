"""The command line of each action."""

import argparse
import math
from collections.abc import Callable


def _at_least(kind: type[int | float], low: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be {low} or more")
        return value

    return number


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    return name, value


def add_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(
        dest="action", required=True, prog="scrapy strategies", title="Actions", metavar="ACTION"
    )

    def action(name: str, summary: str, source: str, source_help: str) -> argparse.ArgumentParser:
        each = actions.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        each.add_argument("source", metavar=source, nargs="?", help=source_help)
        each.add_argument(
            "--job",
            metavar="NAME",
            help="a job in Redis; STRATEGY_REDIS_URL comes from the settings or the environment",
        )
        each.add_argument(
            "-s",
            "--set",
            action="append",
            default=[],
            type=_setting,
            metavar="NAME=VALUE",
            help="set a setting (may be repeated)",
        )
        return each

    graph = "GRAPH_OR_JOBDIR", "an edge list (TSV or CSV, plain or .gz), or a job directory"
    order = action("order", "print the order in which a graph's pages would be fetched", *graph)
    order.add_argument(
        "--scheduler",
        metavar="CLASS_PATH",
        help="such as scrapy_strategies.OpicScheduler (default: the project's, or Importance)",
    )
    compare = action("compare", "replay a graph in every order, and recommend one", *graph)
    compare.add_argument(
        "--scheduler",
        metavar="CLASS_PATH",
        action="append",
        default=[],
        help="also replay this scheduler of your own (may be repeated)",
    )
    compare.add_argument("--html", metavar="FILE", help="write a report with the curves")
    compare.add_argument(
        "--processes",
        type=_at_least(int, 1),
        metavar="N",
        help="replays at once (default: 1 on a small graph, else one for each core, up to 4)",
    )
    for each in (order, compare):
        each.add_argument(
            "--start",
            metavar="URL",
            action="append",
            help="a start page (may be repeated; default: the first line's source)",
        )
        each.add_argument("--pages", metavar="FILE", help="a page table, for its item counts")
        each.add_argument(
            "--budget",
            type=_at_least(int, 1),
            metavar="N",
            help="stop after this many requests (default: STRATEGY_BUDGET, or none)",
        )
        time = each.add_argument_group("simulated time")
        time.add_argument(
            "--concurrency",
            type=_at_least(int, 1),
            metavar="N",
            help="fetches at once (default: 1, or 16 with --delay)",
        )
        time.add_argument(
            "--delay",
            type=_at_least(float, 0),
            default=0.0,
            metavar="SECONDS",
            help="between two fetches from one host; compare then measures by time (default: 0)",
        )
        time.add_argument(
            "--latency",
            type=_at_least(float, 0.001),
            default=0.2,
            metavar="SECONDS",
            help="how long a fetch takes (default: 0.2)",
        )

    directory = "JOBDIR", "a job directory; the crawl may be running"
    export = action("export", "write a job's link graph, its pages or its items", *directory)
    export.add_argument(
        "-o",
        "--graph",
        metavar="FILE",
        help=".tsv or .csv, with .gz to compress (default without others: graph.tsv.gz)",
    )
    export.add_argument("--pages", metavar="FILE", help="PageRank, depth, status and more, by page")
    export.add_argument("--items", metavar="FILE", help="the items of a job with rounds, as .jsonl")
    status = action("status", "show a job's counts, largest sites and next pages", *directory)
    status.add_argument("--json", action="store_true", help="print JSON")
    status.add_argument(
        "-n",
        "--top",
        type=_at_least(int, 0),
        default=10,
        metavar="N",
        help="how many sites and pages to list (default: 10)",
    )
    action("delete", "delete a job from Redis", "JOBDIR", argparse.SUPPRESS)
