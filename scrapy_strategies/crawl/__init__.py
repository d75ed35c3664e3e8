"""The parts of the scheduler: Scrapy's requests on one side, the frontier on the other."""
