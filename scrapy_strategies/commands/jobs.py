"""``status``, ``export`` and ``delete``."""

import argparse
import json
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from scrapy.settings import BaseSettings

from scrapy_strategies.analysis.crawled import crawled_web, write_graph, write_pages
from scrapy_strategies.commands.printing import print_table, printable
from scrapy_strategies.commands.rounds import describe_rounds, print_rounds, write_items
from scrapy_strategies.commands.sources import redis_job, stored_job
from scrapy_strategies.errors import StrategyError
from scrapy_strategies.frontier.frontier import Frontier
from scrapy_strategies.frontier.learned import largest_kinds, telling_words
from scrapy_strategies.frontier.tickets import POSTPONED
from scrapy_strategies.graph.graph import FETCHED, FOREIGN
from scrapy_strategies.graph.state import State, view
from scrapy_strategies.lifecycle.failed_pages import EXAMPLES
from scrapy_strategies.options import Options
from scrapy_strategies.paths import check_distinct, export_path
from scrapy_strategies.settings import read_options, read_table_path
from scrapy_strategies.strategies.base import Strategy
from scrapy_strategies.strategies.large_site_first import LargeSiteFirst
from scrapy_strategies.urls import public_url


def status(arguments: argparse.Namespace, settings: BaseSettings) -> None:
    job = stored_job(arguments, settings, read_options(settings), frozenset({"urls"}))
    report = job.about | _summarise(job.states, arguments.top) | describe_rounds(job)
    if report["state"] != "running":
        report["held_hosts"] = {}
    if arguments.json:
        print(json.dumps(report, indent=2))
        return
    sites, pages = report.pop("largest_sites"), report.pop("next_pages")
    kinds, words, failures, held = map(report.pop, ("kinds", "words", "failures", "held_hosts"))
    rounds = report.pop("rounds", None)
    if rounds:
        report["round"] = rounds[-1]["label"]
    for name, value in report.items():
        print(f"{name.capitalize():9}", f"{value:,}" if type(value) is int else printable(value))
    if report["state"] == "finished" and report["waiting"]:
        print("\nThe waiting requests were over their site's budget, or could not be read.")
    if rounds:
        print_rounds(rounds)
    if held:
        print()
        print_table([["Held hosts", "Cause"], *map(list, held.items())])
    for each in failures:
        print(f"\nFailed, {printable(each['reason'])}: {each['pages']:,}")
        for url in each["examples"]:
            print(" ", printable(url))
    if sites:
        print()
        rows = [[each["site"], f"{each['waiting']:,}", f"{each['fetched']:,}"] for each in sites]
        print_table([["Largest sites", "Waiting", "Fetched"], *rows])
    if kinds:
        print()
        rows = [[kind, *map("{:,}".format, figures)] for kind, *figures in map(dict.values, kinds)]
        print_table([["Largest kinds of page", "Fetched", "Items", "Waiting"], *rows])
    for effect, each in words.items():
        if each:
            print(f"\nWords that {effect} the chance of an item:", printable(", ".join(each)))
    if pages:
        print()
        rows = [[each["url"], f"{each['score']:.6g}", str(each["priority"])] for each in pages]
        print_table([["Next pages", "Score", "Priority"], *rows])


def export(arguments: argparse.Namespace, settings: BaseSettings) -> None:
    graph = arguments.graph or (None if arguments.pages or arguments.items else "graph.tsv.gz")
    if arguments.items and not arguments.items.lower().endswith((".jsonl", ".jl", ".ndjson")):
        raise StrategyError(f"--items must be a path that ends in .jsonl, not {arguments.items!r}.")
    wanted = [
        (write, read_table_path(option, template))
        for write, option, template in [
            (write_graph, "--graph", graph),
            (write_pages, "--pages", arguments.pages),
        ]
        if template
    ]
    job = stored_job(arguments, settings, read_options(settings))
    paths = [export_path(template, {"name": job.about["spider"]}) for _, template in wanted]
    check_distinct(paths)
    if arguments.items:
        path = export_path(arguments.items, {"name": job.about["spider"]})
        print(f"Wrote {path} ({write_items(job, path):,} items)")
    if not wanted:
        return
    web = crawled_web(job.states)
    for (write, _), path in zip(wanted, paths, strict=True):
        write(web, path)
        print(f"Wrote {path} ({len(web):,} pages, {len(web.targets):,} links)")


def delete(arguments: argparse.Namespace, settings: BaseSettings) -> None:
    if arguments.source or not arguments.job:
        raise StrategyError(
            "Name a job in Redis with --job NAME. To delete a JOBDIR job, delete its directory."
        )
    server = redis_job(arguments.job, read_options(settings))
    with server.reachable():
        workers = server.live_workers()
        if workers:
            raise StrategyError(
                f"The job {server.name!r} has live workers ({workers}). Stop them first; a killed "
                "one counts until its lease runs out."
            )
        server.delete()
    print(f"Deleted the job {server.name!r}.")


def _frontier(state: State) -> tuple[str, Frontier]:
    """Queue a job's requests by their saved scores, without importing the code that it names."""
    name = state.values.pop("signature")[0].rpartition(".")[2]
    strategy = LargeSiteFirst if name == LargeSiteFirst.__name__ else Strategy
    guarded = bool((view(state.columns("tickets").column("tier", "B")) == POSTPONED).any())
    return name, Frontier(strategy, Options(trap_guard=guarded), state)


def _summarise(states: list[State], top: int) -> dict[str, Any]:
    order, counts = "", Counter[str]()
    waiting, fetched = Counter[str](), Counter[str]()
    upcoming = []
    held: dict[str, str] = {}
    failed: defaultdict[str, list[str]] = defaultdict(list)
    frontiers = [*map(_frontier, states)]
    for name, frontier in frontiers:
        order = name
        graph = frontier.graph
        counts.update(fetched=graph.pages_fetched, waiting=frontier.waiting)
        counts.update(links=graph.counts["links"])
        flags, sites = view(graph.flags)[: len(graph)], view(graph.site)[: len(graph)]
        done = np.bincount(
            sites[(flags & FETCHED > 0) & ~graph.stand_ins()], minlength=len(graph.sites)
        )
        for site in np.unique(sites[flags & FOREIGN == 0]).tolist():
            waiting[graph.sites.names[site]] += graph.waiting[site]
            fetched[graph.sites.names[site]] += int(done[site])
        urls = graph.urls()
        held |= frontier.state.values.get("held", {})
        for page, reason in frontier.failures.by_page().items():
            failed[reason].append(urls[page])
        for _ in range(top):
            ticket = frontier.peek()
            if not ticket:
                break
            page = frontier.tickets.page[ticket]
            strategy = frontier.strategy
            score = strategy.site_score(graph.site[page]) or strategy.scores[page]
            priority = frontier.tickets.priority[ticket]
            priority = int(priority) if priority.is_integer() else priority
            entry = {"url": public_url(urls[page]), "score": score, "priority": priority}
            upcoming.append((frontier.standing(ticket) if len(states) > 1 else (), entry))
            frontier.dispatch(ticket)
    largest = sorted(waiting, key=lambda site: (-waiting[site], -fetched[site]))[:top]
    return {
        "order": order,
        **{name: counts[name] for name in ("fetched", "waiting", "links")},
        "failed": sum(map(len, failed.values())),
        "sites": len(waiting),
        "held_hosts": held,
        "failures": [
            {"reason": reason, "pages": len(urls), "examples": [*map(public_url, urls[:EXAMPLES])]}
            for reason, urls in sorted(failed.items(), key=lambda each: -len(each[1]))
        ],
        "largest_sites": [
            {"site": site, "waiting": waiting[site], "fetched": fetched[site]} for site in largest
        ],
        "kinds": [each._asdict() for each in largest_kinds((f for _, f in frontiers), top)],
        "words": telling_words((f for _, f in frontiers), top),
        "next_pages": [entry for _, entry in sorted(upcoming, key=lambda each: each[0])[:top]],
    }
