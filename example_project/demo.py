"""Gives stock Scrapy and each order the same requests for the demo shop. `make demo` runs this.

docs/demo-plot.png is a copy of the items.png that it writes.
"""

import json
import os
import shutil
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

from matplotlib.figure import Figure
from scrapy import signals
from scrapy.crawler import AsyncCrawlerRunner
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.log import configure_logging
from scrapy.utils.project import get_project_settings
from scrapy.utils.reactor import install_reactor
from twisted.internet.task import react

PROJECT = Path(__file__).resolve().parent
OUTPUT = PROJECT.parent / "demo-output"
BUDGET = 200
STOCK = "Stock Scrapy"
# The crawls, each with its colour in the plot.
COLOURS = {
    STOCK: "#000000",
    "ItemsFirst": "#D55E00",
    "Importance": "#0072B2",
    "PartialPageRank": "#009E73",
    "Opic": "#E69F00",
    "BreadthFirst": "#CC79A7",
    "LargeSiteFirst": "#56B4E9",
    "DepthFirst": "#6A3D9A",
}


def settings_for(order):
    if order == STOCK:
        return {"SCHEDULER": "scrapy.core.scheduler.Scheduler", "CLOSESPIDER_PAGECOUNT": BUDGET}
    return {"SCHEDULER": f"scrapy_strategies.{order}Scheduler", "STRATEGY_BUDGET": BUDGET}


async def crawl(runner, settings, **arguments):
    """Crawl the shop, and return how many items it had given after 0, 1, 2... requests."""
    items = {}

    def count_response(response):
        items[response] = 0

    def count_item(response):
        items[response] += 1

    crawler = runner.create_crawler("shop")
    crawler.settings.setdict(settings, "cmdline")
    crawler.signals.connect(count_response, signals.response_received)
    crawler.signals.connect(count_item, signals.item_scraped)
    await runner.crawl(crawler, **arguments)
    return [0, *accumulate(items.values())]


async def crawl_in_every_order(runner):
    curves = {}
    print(f"Real crawls of the demo shop, with one spider and {BUDGET} requests each:\n")
    print(f"{'Order':15}  Items  Items per request")
    for order in COLOURS:
        # CLOSESPIDER_PAGECOUNT lets the requests under way finish. Those are over the budget.
        curves[order] = (await crawl(runner, settings_for(order)))[: BUDGET + 1]
        items = curves[order][-1]
        bar = "#" * round(40 * items / BUDGET)
        print(f"{order:15}  {items:5}  {items / BUDGET:.2f} {bar}", flush=True)
    return curves


def plot(curves, path):
    figure = Figure(figsize=(8.6, 4), layout="constrained")
    axes = figure.add_subplot()
    for order, curve in sorted(curves.items(), key=lambda pair: -pair[1][-1]):
        axes.plot(
            curve,
            "--" if order == STOCK else "-",
            color=COLOURS[order],
            linewidth=2.5 if order in (STOCK, "ItemsFirst") else 1.2,
            label=f"{order}: {curve[-1]}",
        )
    axes.set(title="One spider on the demo shop", xlabel="Requests", ylabel="Items")
    axes.set(xlim=(0, BUDGET), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path)


async def two_days(runner):
    print("\nThe shop on two days, with STRATEGY_ROUND:\n")
    changes = OUTPUT / "changes.jsonl"
    job = {"JOBDIR": OUTPUT / "job", "STRATEGY_ITEM_KEY": "url", "STRATEGY_CHANGES": changes}
    for day in 1, 2:
        crawler = runner.create_crawler("shop")
        crawler.settings.setdict(job | {"STRATEGY_ROUND": day, "STRATEGY_REVISIT": 0.1}, "cmdline")
        await runner.crawl(crawler, day=day)
        stats = crawler.stats.get_stats()
        print(
            "Day {day}: {strategy/downloaded} downloads for {item_scraped_count} products: "
            "{strategy/items_new} new, {strategy/items_changed} changed, "
            "{strategy/items_removed} removed".format(day=day, **stats)
        )
    print()
    for event in map(json.loads, changes.read_text().splitlines()):
        if event["round"] == "2":
            item, before = event["item"], event.get("before")
            was = f", was {before['price']}" if before else ""
            print(f"  {event['change']:8} {item['name']}: {item['price']}{was}")


async def demo(settings):
    runner = AsyncCrawlerRunner(settings)
    curves = await crawl_in_every_order(runner)
    plot(curves, OUTPUT / "items.png")
    await two_days(runner)
    print("\nThat job, as `scrapy strategies compare` replays it:\n", flush=True)
    compare = ["compare", OUTPUT / "job", "--budget", str(BUDGET), "--html", OUTPUT / "report.html"]
    subprocess.run([sys.executable, "-m", "scrapy", "strategies", *compare], check=True)
    print(f"Plot of the real crawls: {OUTPUT / 'items.png'}")


def main():
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir()
    os.chdir(PROJECT)
    settings = get_project_settings()
    settings["LOG_LEVEL"] = "WARNING"
    settings["TELNETCONSOLE_ENABLED"] = settings["REMOTE_CONTROL_ENABLED"] = False
    configure_logging(settings)
    install_reactor(settings["TWISTED_REACTOR"])
    react(lambda reactor: deferred_from_coro(demo(settings)))


if __name__ == "__main__":
    main()
