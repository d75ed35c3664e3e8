"""Real worker processes on a real Redis server."""

import json

from tests.redis_server import PASSWORD
from tests.support import crawl_arguments, environment, random_site, scrapy, wait_until
from tests.web import Page


class Cluster:
    def __init__(self, web, redis_server, spawn, directory):
        self.web, self.redis, self.spawn, self.directory = web, redis_server, spawn, directory
        self.environment = environment(STRATEGY_REDIS_URL=redis_server.url)
        self.workers = []
        self.begin = "A"

    def site(self, size, seconds, hosts=8):
        self.begin, links = random_site(11, size=size, hosts=hosts)
        self.web.pages = {page: Page(links[page], seconds=seconds) for page in links}

    def arguments(self, feed, order="Opic", spider="follow", begin=None, **settings):
        more = ["-a", f"begin={self.begin if begin is None else begin}"]
        more += ["-O", self.directory / f"{feed}.jsonl"]
        return crawl_arguments(self.web, order, spider, *more, **{"STRATEGY_JOB": "job"} | settings)

    def start(self, count=1, **options):
        for _ in range(count):
            number = len(self.workers)
            arguments = self.arguments(number, **options)
            self.workers.append(self.spawn(arguments, f"{number}.log", env=self.environment))
        return self.workers[-1]

    def live(self):
        return len(self.redis.client.keys("*:lease:*"))

    def start_together(self, count, **options):
        """Hold the start page back until every worker is there."""
        pages = self.web.pages
        self.web.pages = lambda page: wait_until(lambda: self.live() >= count) or pages.get(page)
        self.start(count, **options)
        wait_until(lambda: self.live() >= count)
        self.web.pages = pages

    def finish(self, *numbers):
        for number in numbers or range(len(self.workers)):
            assert self.workers[number].wait(90) == 0, self.log(number)
            assert "'finish_reason': 'finished'" in self.log(number)
            assert "ERROR" not in self.log(number)
            assert PASSWORD not in self.log(number)

    def log(self, number):
        return (self.directory / f"{number}.log").read_text()

    def pages(self, number="*"):
        """A killed worker's last line may be torn."""
        texts = [feed.read_text() for feed in self.directory.glob(f"{number}.jsonl")]
        return sorted(json.loads(line)["page"] for text in texts for line in text.split("\n")[:-1])

    def command(self, *arguments, check=True):
        options = {"env": self.environment, "cwd": self.directory, "check": check}
        return scrapy("strategies", *arguments, "--job", "job", **options)

    def fetched(self, count):
        wait_until(lambda: len(self.web.hits) >= count)
