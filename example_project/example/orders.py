"""An order of our own: `scrapy crawl site -s SCHEDULER=example.orders.MostLinkedScheduler`."""

from scrapy_strategies import Strategy, StrategyScheduler


class MostLinked(Strategy):
    """The page with the most in-links goes next; one with a query string needs two more."""

    def discovered(self, page, url, source):
        self.scores[page] = -2 if "?" in url else 0

    def visited(self, visit):
        for page in visit.links:
            self.scores[page] += 1


class MostLinkedScheduler(StrategyScheduler):
    strategy = MostLinked
