"""The Scrapy settings of every test crawl."""

import gc

from scrapy.settings import default_settings

gc.set_threshold(50_000)  # collections took a tenth of the suite's time

SPIDER_MODULES = ["tests.spiders", "tests.shop"]
DOWNLOADER_MIDDLEWARES = {"tests.spiders.ViaProxy": 10}
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
LOG_LEVEL = "INFO"
LOG_VERSIONS = []
LOG_COLOR = False
if hasattr(default_settings, "DOWNLOAD_DELAY_JITTER"):
    DOWNLOAD_DELAY_JITTER = 0
else:
    RANDOMIZE_DOWNLOAD_DELAY = False
