from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from example import demo_shop


class ShopSpider(CrawlSpider):
    """Collects the products of the demo shop: `scrapy crawl shop -O products.jsonl`.

    It follows every link, and knows nothing of crawl orders. With `-a day=2` it finds the shop
    as it is a day later.
    """

    name = "shop"
    start_urls = [demo_shop.HOME]
    rules = [Rule(LinkExtractor(), callback="parse_page", follow=True)]
    # Nobody needs to be polite to the demo web.
    custom_settings = {"DOWNLOAD_DELAY": 0, "ROBOTSTXT_OBEY": False}

    def parse_page(self, response):
        price = response.css(".price::text").get()
        if price:
            yield {"url": response.url, "name": response.css("h1::text").get(), "price": price}
