"""Reading feeds strictly, and running one job as JOBDIR or as workers."""

import csv
import json

from tests.support import crawl_arguments, environment


def items_in(*paths):
    items = []
    for path in paths:
        with open(path, newline="", encoding="utf-8-sig") as file:
            if path.suffix == ".csv":
                items += csv.DictReader(file, strict=True)
            else:
                items += json.load(file) if path.suffix == ".json" else map(json.loads, file)
    return items


def pages_in(*paths):
    return sorted(item["page"] for item in items_in(*paths))


def contents(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


class Project:
    """A folder in which a job is run, with feeds and a JOBDIR that are relative to it."""

    def __init__(self, request, kind):
        self.web = request.getfixturevalue("web")
        self.folder = request.getfixturevalue("tmp_path") / "project"
        self.folder.mkdir()
        self.settings = {"SPIDER_MODULES": "tests.feed_spiders"}
        if kind == "workers":
            url = request.getfixturevalue("redis_server").url
            self.environment = environment(STRATEGY_REDIS_URL=url)
            self.settings |= {"STRATEGY_JOB": "job", "STRATEGY_LEASE_SECONDS": 2}
        else:
            self.environment = environment()
            self.settings["JOBDIR"] = "job"

    def arguments(self, spider, feeds, *more, **settings):
        settings = self.settings | {"FEEDS": json.dumps(feeds)} | settings
        return crawl_arguments(self.web, "Opic", spider, *more, **settings)

    @property
    def options(self):
        return {"cwd": self.folder, "env": self.environment}
