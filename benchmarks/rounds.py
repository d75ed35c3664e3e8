"""Rounds in real crawls: ``shop``, ``fresh FOLDER`` (of histories), ``large`` or ``disk``."""

import inspect
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from urllib.parse import urlsplit

from scrapy.utils.reactor import install_reactor
from twisted.internet.defer import Deferred
from twisted.internet.task import react

from benchmarks import history, sites
from benchmarks.harness import crawl, heading, ours, row
from benchmarks.server import serving
from tests.nights import Nights, by_sku
from tests.shop import EveryLink, FromSitemap, Lists, Shop
from tests.spiders import Versioned
from tests.web import Page, Web, name

SHARE = 0.2
POLICIES = {
    "Skip pages that gave items, without a budget": (history.skip_items, None),
    "Nearest the start first": (history.nearest_first, SHARE),
    "Longest unvisited first": (history.longest_unvisited_first, SHARE),
}


def new_job(folder, spider):
    nights = Nights(Web(), Path(tempfile.mkdtemp(dir=folder)))
    nights.spider = spider
    return nights


def job_bytes(job):
    return sum(file.stat().st_size for file in Path(job).iterdir())


async def shop(folder):
    heading("1,000 products, 14 nights", ["Requests", "New products found", "Prices right"])
    for label, spider, related, share, revisit in [
        ("Lists, a budget of a fifth", Lists, 0, 0.2, None),
        ("Lists, `STRATEGY_REVISIT = 0.1`", Lists, 0, None, 0.1),
        ("A sitemap, a budget of a tenth", FromSitemap, 0, 0.1, None),
        ("A sitemap, `STRATEGY_REVISIT = 0.1`", FromSitemap, 0, None, 0.1),
        ("Every link, with related products, a fifth", EveryLink, 3, 0.2, None),
    ]:
        nights, figures = new_job(folder, spider), []
        site = Shop(nights.web, 1000, per_list=20)
        site.related = related
        whole = len((await nights.next()).fetched)
        for _ in range(14):
            before = set(site.products)
            site.next_day()
            result = await nights.next(budget=share and int(share * whole), revisit=revisit)
            feed, truth = by_sku(result.items), by_sku(site.items())
            found = fmean(sku in feed for sku in truth.keys() - before)
            right = fmean(feed.get(sku) == item for sku, item in truth.items())
            figures.append((len(result.fetched) / whole, found, right))
        row(label, map(fmean, zip(*figures, strict=True)), "{:.1%}")


def local(url):
    return "http://site.test" + url.partition(urlsplit(url).netloc)[2]


async def crawl_history(folder, versions):
    """Each round's feed alone says what is held, so an item that it lacks counts against us."""
    nights, measures = new_job(folder, Versioned), history.Measures()
    begin = {"begin": local(next(iter(versions[0])))}
    for number, version in enumerate(versions):
        urls = {name(local(url)): url for url in version}

        def page(address, version=version, urls=urls):
            if address not in urls:
                return Page(status=404)
            found = version[urls[address]]
            headers = {"Version": found.hash} if found.is_item else {}
            return Page(list(map(local, found.links)), headers=headers)

        nights.web.pages = page
        budget = int(SHARE * len(version)) if number else None
        result = await nights.next(budget=budget, arguments=begin, STRATEGY_ITEM_KEY="page")
        held = {urls.get(item["page"]): item["version"] for item in result.items}
        if number:
            measures.add_round(versions[number - 1], version, held)
    return measures


async def fresh(folder, source):
    files = sorted(Path(source).glob("*.history.jsonl.gz"))
    histories = [list(history.read_versions(file)) for file in files]
    heading("New, fresh", [*(file.name.partition(".")[0] for file in files), "Mean"])

    def show(label, results):
        pairs = [(each.new, each.fresh) for each in results]
        pairs.append(tuple(map(fmean, zip(*pairs, strict=True))))
        row(label, [f"{new:.1%}, {share:.1%}" for new, share in pairs], "{}")

    for label, (policy, share) in POLICIES.items():
        show(label, [history.replay(versions, policy, share) for versions in histories])
    show("**`STRATEGY_ROUND`**", [await crawl_history(folder, each) for each in histories])


def large(folder, pages=100_000, delay=0.005):
    """A tree in which a tenth of the pages are lists. Only those are downloaded again."""
    job = ours("ItemsFirst") | {"JOBDIR": f"{folder}/rounds", "BENCH_TIMES_STEPS": True}
    with serving() as address:
        runs = [
            crawl("Follow", job | settings, first=f"{address}/tree/{pages}/0")
            for settings in (
                {"JOBDIR": f"{folder}/plain"},
                {"STRATEGY_ROUND": 1},
                {"STRATEGY_ROUND": 2, "STRATEGY_REVISIT": 0, "DOWNLOAD_DELAY": delay},
            )
        ]
    assert runs[0]["items"] == runs[1]["items"] == runs[2]["items"]
    heading(f"{int(pages):,} pages", ["`JOBDIR` alone", "A first round", "Nine tenths saved"])
    row(
        "CPU, over that of `JOBDIR` alone",
        [r["cpu_seconds"] / runs[0]["cpu_seconds"] for r in runs],
    )
    row("Seconds", [run["seconds"] for run in runs], "{:.0f}")
    row("Longest step, ms", [run["longest_step"] * 1000 for run in runs], "{:.0f}")
    times = [time for time, url, began in runs[2]["fetches"] if time == began]
    rate = len(times) / (times[-1] - times[0])
    print(
        f"\n{len(times):,} saved answers at {rate:.0f} a second; the delay allows {1 / delay:.0f}."
    )


async def disk(folder):
    heading("KB for a page", sites.SITES)
    with serving() as address:
        sizes = []
        for site in sites.SITES:
            settings = ours("ItemsFirst") | {"JOBDIR": f"{folder}/{site}", "STRATEGY_ROUND": 1}
            run = crawl("Follow", settings, **sites.spider_arguments(site, address))
            bodies = run["stats"]["downloader/response_bytes"]
            sizes.append(
                [n / len(run["fetches"]) / 1000 for n in (bodies, job_bytes(settings["JOBDIR"]))]
            )
    for label, values in zip(
        ["Downloaded", "The whole job"], zip(*sizes, strict=True), strict=True
    ):
        row(label, values, "{:.1f}")

    nights, sizes = new_job(folder, Lists), []
    site = Shop(nights.web, 300, per_list=20)
    for night in range(50):
        site.folder = f"day{night:02}"
        await nights.next()
        sizes.append(job_bytes(nights.job) / 1000)
    rounds = 1, 6, 12, 20, 35, 50
    heading("All product URLs change each night", [f"Round {number}" for number in rounds])
    row("The job, KB", [sizes[number - 1] for number in rounds], "{:.0f}")


async def main(benchmark, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        run = {"shop": shop, "fresh": fresh, "large": large, "disk": disk}[benchmark]
        if inspect.iscoroutine(result := run(folder, *arguments)):
            await result


if __name__ == "__main__":
    install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
    react(lambda reactor: Deferred.fromCoroutine(main(*sys.argv[1:])))
