"""The Scrapy settings of every test crawl."""

SPIDER_MODULES = ["tests.spiders"]
DOWNLOADER_MIDDLEWARES = {"tests.spiders.ViaProxy": 10}
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
LOG_LEVEL = "INFO"
LOG_COLOR = False
DOWNLOAD_DELAY_JITTER = 0
