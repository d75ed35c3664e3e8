"""Rounds: the spider's own crawl, in which some requests are answered with saved responses."""
