"""The link graph as numbers in flat arrays. Nothing here imports Scrapy."""
