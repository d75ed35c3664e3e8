"""Whole crawls of three documentation sites, which must give the items that stock Scrapy gets."""

import sys
from statistics import geometric_mean

from benchmarks.harness import ORDERS, STOCK_SIMPLE, heading, ours, rate, row
from benchmarks.race import crawls
from benchmarks.server import serving
from benchmarks.sites import SITES, spider_arguments

CASES = {
    "CrawlSpider": ("Rules", {}),
    "response.follow": ("Follow", {}),
    "our LinkExtractor": ("Rules", {"extractor": "scrapy_strategies.LinkExtractor"}),
    "NewLinkExtractor": ("Rules", {"extractor": "scrapy_strategies.NewLinkExtractor"}),
}


def main(sites=SITES):
    heading("Pages/s over stock's")
    ratios = {}
    with serving() as address:
        for site in sites:
            arguments = spider_arguments(site, address)
            # With one host, Scrapy's simpler queue is its faster one.
            field = {each: (each, STOCK_SIMPLE, arguments) for each in ("Rules", "Follow")}
            for case, (spider, extra) in CASES.items():
                field |= {
                    (case, order): (spider, ours(order), arguments | extra) for order in ORDERS
                }
            runs = dict(zip(field, crawls(*field.values()), strict=True))
            for case, (spider, _) in CASES.items():
                stock = runs[spider]
                for order in ORDERS:
                    assert runs[case, order]["items"] == stock["items"], f"{site}, {case}, {order}"
                ratios[site, case] = [
                    stock["seconds"] / runs[case, each]["seconds"] for each in ORDERS
                ]
                pages = f"{len(stock['fetches'])} pages, stock {rate(stock):.0f}/s"
                row(f"{site}, {case} ({pages})", ratios[site, case])
    for label, cases in [
        ("Spider unchanged", ["CrawlSpider", "response.follow"]),
        ("Extractor swapped", ["our LinkExtractor"]),
        ("No requests for known links", ["NewLinkExtractor"]),
    ]:
        columns = zip(*(ratios[site, case] for site in sites for case in cases), strict=True)
        row(f"**{label}**, geometric mean", map(geometric_mean, columns))


if __name__ == "__main__":
    main(sys.argv[1:] or SITES)
