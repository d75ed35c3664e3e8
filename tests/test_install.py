"""The package as users get it: installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

from tests.support import ORDERS, ROOT, require

CRAWL = """
import json, sys, scrapy, scrapy_strategies
from scrapy.crawler import AsyncCrawlerProcess

class Spider(scrapy.Spider):
    name = "spider"
    def parse(self, response):
        yield from response.follow_all(css="a")

process = AsyncCrawlerProcess({"LOG_LEVEL": "ERROR", "REMOTE_CONTROL_ENABLED": False})
crawlers = []
for order in sys.argv[2:]:
    Spider.custom_settings = {"SCHEDULER": f"scrapy_strategies.{order}Scheduler"}
    crawlers.append(process.create_crawler(Spider))
    process.crawl(crawlers[-1], start_urls=[sys.argv[1]])
process.start()
print(json.dumps([scrapy_strategies.__file__, [c.stats["strategy/fetched"] for c in crawlers]]))
"""


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_it_crawls_with_each_order(web, tmp_path):
    copy, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT / "scrapy_strategies", copy / "scrapy_strategies")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    require(shutil.which("git"), "git")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *step, cwd=copy)
    package = f"git+{copy.as_uri()}"
    install = ["install", "--no-deps", "--no-build-isolation", "--target", target, package]
    run(sys.executable, "-m", "pip", *install)

    web.pages = lambda page: [f"{web.address}/{n}" for n in range(3)]
    environment = os.environ | {"PYTHONPATH": str(target)}
    output = run(sys.executable, "-c", CRAWL, web.address, *ORDERS, cwd=tmp_path, env=environment)
    assert json.loads(output) == [str(target / "scrapy_strategies/__init__.py"), [4] * len(ORDERS)]
    for data in ("py.typed", "cluster/scripts/commit.lua", "analysis/report.html"):
        assert (target / "scrapy_strategies" / data).is_file()
