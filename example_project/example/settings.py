SCHEDULER = "scrapy_strategies.ItemsFirstScheduler"

BOT_NAME = "example"
SPIDER_MODULES = ["example.spiders"]
DOWNLOADER_MIDDLEWARES = {"example.demo_web.DemoWeb": 10}
LOG_LEVEL = "INFO"

# As `scrapy startproject` writes them.
ROBOTSTXT_OBEY = True
CONCURRENT_REQUESTS_PER_DOMAIN = 1
DOWNLOAD_DELAY = 1
FEED_EXPORT_ENCODING = "utf-8"
FEED_MODE = "create"
