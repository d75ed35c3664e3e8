"""The crawl orders, one to a file: page numbers in, scores out."""
