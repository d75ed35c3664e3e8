"""Saving a crawl as it runs, so that it survives any stop."""
