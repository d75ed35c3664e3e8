"""Large-site-first: the site with the most waiting pages goes next."""

from scrapy_strategies.strategies.base import Strategy


class LargeSiteFirst(Strategy):
    """Pages have no scores of their own, so the oldest page of a site goes first."""

    scores_sites = True

    def site_score(self, site: int) -> float:
        return float(self.graph.waiting[site])
