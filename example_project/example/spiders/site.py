from urllib.parse import urlsplit

import scrapy
from scrapy.http import HtmlResponse

from example import demo_web
from scrapy_strategies import NewLinkExtractor


class SiteSpider(scrapy.Spider):
    """Crawls a site and its subdomains: `scrapy crawl site -a url=... -O pages.jsonl`.

    Without a URL it crawls the demo web.
    """

    name = "site"
    links = NewLinkExtractor()

    @classmethod
    def from_crawler(cls, crawler, url=None, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        if url is None:
            url = demo_web.HOME
            # Nobody needs to be polite to the demo web.
            crawler.settings.setdict({"DOWNLOAD_DELAY": 0, "ROBOTSTXT_OBEY": False}, "spider")
        spider.url = url if "://" in url else f"https://{url}"
        spider.allowed_domains = [(urlsplit(spider.url).hostname or "").removeprefix("www.")]
        return spider

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        if not isinstance(response, HtmlResponse):
            return
        yield {
            "url": response.url,
            "title": response.xpath("normalize-space(//title)").get(),
            "heading": response.xpath("normalize-space(//h1)").get(),
            "description": response.css("meta[name=description]::attr(content)").get(""),
            "depth": response.meta.get("depth", 0),
        }
        yield from response.follow_all(self.links.extract_links(response))
