"""Our link extractor beside Scrapy's on every page of the sites: the same links, and how fast."""

import time

from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor as StockExtractor

from benchmarks.harness import heading, row
from benchmarks.sites import SITES, root
from scrapy_strategies import LinkExtractor


def main():
    heading("Link extraction, parsing aside", ["Pages", "Links", "Times as fast"])
    for site in SITES:
        extractors, seconds, pages, links = [StockExtractor(), LinkExtractor()], [0, 0], 0, 0
        for file in sorted(root(site).rglob("*.html")):
            url = f"http://docs.test/{file.relative_to(root(site))}"
            response = HtmlResponse(url, body=file.read_bytes())
            _ = response.selector, response.base_url
            found = []
            for index, extractor in enumerate(extractors):
                began = time.perf_counter()
                found.append(extractor.extract_links(response))
                seconds[index] += time.perf_counter() - began
            assert found[0] == found[1], url
            pages, links = pages + 1, links + len(found[0])
        row(site, [pages, links, round(seconds[0] / seconds[1], 1)], "{:,}")


if __name__ == "__main__":
    main()
