"""The example project on a real Scrapyd."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from tests.redis_server import free_port
from tests.support import ROOT, scheduler, wait_until
from tests.web import Page

PAGES = 40


class Scrapyd:
    def __init__(self, port, directory):
        self.address, self.directory = f"http://127.0.0.1:{port}/", directory

    def call(self, action, *form):
        data = urlencode([("project", "example"), *form])
        path, body = (
            (f"listjobs.json?{data}", None)
            if action == "listjobs"
            else (f"{action}.json", data.encode())
        )
        with urlopen(self.address + path, body) as response:
            answer = json.load(response)
        assert answer["status"] == "ok", answer
        return answer

    def is_up(self):
        try:
            return bool(urlopen(self.address + "daemonstatus.json").read())
        except OSError:
            return False

    def schedule(self, job, url, order, *settings):
        settings = [f"SCHEDULER={scheduler(order)}", "DOWNLOAD_DELAY=0", *settings]
        form = [("spider", "site"), ("jobid", job), ("url", url)]
        self.call("schedule", *form, *(("setting", each) for each in settings))

    def wait(self):
        wait_until(lambda: not any(map(self.call("listjobs").get, ("pending", "running"))), 120)

    def urls(self, job):
        lines = (self.directory / f"items/example/site/{job}.jl").read_text().splitlines()
        return [json.loads(line)["url"] for line in lines]


@pytest.fixture
def scrapyd(tmp_path):
    port, programs = free_port(), Path(sys.executable).parent
    (tmp_path / "scrapyd.conf").write_text(
        f"[scrapyd]\nhttp_port = {port}\npoll_interval = 0.2\nmax_proc = 2\njobs_to_keep = 20\n"
        "items_dir = items\njobs_dir = jobs\n"
    )
    project = shutil.copytree(ROOT / "example_project", tmp_path / "project")
    config = project / "scrapy.cfg"
    config.write_text(config.read_text().replace("localhost:6800", f"127.0.0.1:{port}"))
    server = Scrapyd(port, tmp_path)
    with subprocess.Popen(
        [programs / "scrapyd"], cwd=tmp_path, stdout=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(server.is_up)
            subprocess.run(
                [programs / "scrapyd-deploy"], cwd=project, check=True, capture_output=True
            )
            yield server
        finally:
            process.terminate()


def test_each_job_has_its_order_and_a_cancelled_job_resumes(scrapyd, web):
    web.pages = lambda page: Page(body="".join(f'<a href="/{n}"></a>' for n in range(PAGES)))
    start = f"{web.address}/0"
    expected = sorted(f"{web.address}/{n}" for n in range(PAGES))
    orders = "DepthFirst", "ItemsFirst"
    for order in orders:
        scrapyd.schedule(order, start, order)
    scrapyd.wait()
    for order in orders:
        assert sorted(scrapyd.urls(order)) == expected
        assert (
            f"Order: {order}." in (scrapyd.directory / f"logs/example/site/{order}.log").read_text()
        )

    web.hits.clear()
    scrapyd.schedule("long", start, "Opic", "DOWNLOAD_DELAY=0.2")
    wait_until(lambda: len(web.hits) > 6)
    scrapyd.call("cancel", ("job", "long"))
    scrapyd.wait()
    assert 0 < len(scrapyd.urls("long")) < PAGES
    scrapyd.schedule("long", start, "Opic")
    scrapyd.wait()
    assert sorted(scrapyd.urls("long")) == expected


def test_a_job_that_is_scheduled_again_with_a_new_round_reports_its_changes(scrapyd, web, tmp_path):
    titles = dict.fromkeys(range(PAGES), "old")

    def page(address):
        number = int(address.rpartition("/")[2])
        links = "".join(f'<a href="/{n}"></a>' for n in titles) if number == 0 else ""
        return Page(body=f"<title>{titles[number]}</title>{links}")

    web.pages = page
    changes = tmp_path / "changes.jsonl"
    settings = [f"STRATEGY_CHANGES={changes}", "STRATEGY_ITEM_KEY=url"]
    for label in ("monday", "tuesday"):
        round_ = f"STRATEGY_ROUND={label}"
        scrapyd.schedule("nightly", f"{web.address}/0", "ItemsFirst", round_, *settings)
        scrapyd.wait()
        titles |= {7: "changed", PAGES: "new"}
    assert len(set(scrapyd.urls("nightly"))) == PAGES + 1
    events = map(json.loads, changes.read_text().splitlines()[PAGES:])
    assert [(each["change"], each["item"]["url"]) for each in events] == [
        ("changed", f"{web.address}/7"),
        ("new", f"{web.address}/{PAGES}"),
    ]
