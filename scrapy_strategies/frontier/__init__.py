"""Pages, links and waiting requests as numbers. Nothing here imports Scrapy."""
