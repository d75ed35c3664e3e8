"""Feeds of real processes that are killed or run out of disk, with JOBDIR and as workers."""

import resource

import pytest
import scrapy as installed

from tests.feed_support import Project, contents, pages_in
from tests.support import scrapy
from tests.web import Page

OVERWRITE = {"mode": "overwrite"}


@pytest.fixture(params=["jobdir", "workers"])
def project(request):
    return Project(request, request.param)


def run(project, feeds, *more, limit=None, **settings):
    """No file can grow past *limit* bytes, so the write that reaches it is torn."""
    arguments = project.arguments("texts", feeds, *more, **settings)
    return scrapy(
        *arguments, check=False, limits=limit and {resource.RLIMIT_FSIZE: limit}, **project.options
    )


def chain(web, length, seconds):
    names = ["A", *map(str, range(1, length))]
    web.pages = {
        page: Page(names[at + 1 : at + 2], seconds=seconds) for at, page in enumerate(names)
    }


def test_finished_batches_stay_as_they_are_after_a_kill(project, web):
    chain(web, 70, 0.01)
    options = {"batch_item_count": 10}
    feeds = {
        "b-%(batch_id)d.json": options | OVERWRITE,
        "b-%(batch_id)d.csv": options | {"mode": "append"},
        "t-%(batch_time)s.json": options | {"mode": "create"},
    }
    run(project, feeds, "-a", "last=57")
    finished = contents(project.folder, "b-[1-5].*")
    assert len(finished) == 10
    (project.folder / "b-1.csv").rename(project.folder / "b-shipped.csv")
    finished["b-shipped.csv"] = finished.pop("b-1.csv")
    assert run(project, feeds).returncode == 0
    now = contents(project.folder)
    assert finished.items() <= now.items()
    assert "b-1.csv" not in now
    assert not contents(project.folder, ".*")
    for pattern in ("b-*.json", "b-*.csv", "t-*.json"):
        assert set(pages_in(*project.folder.glob(pattern))) == set(web.pages)


@pytest.mark.parametrize(
    ("project", "file"), [("jobdir", "out.jsonl"), ("workers", "out.csv")], indirect=["project"]
)
def test_a_torn_record_is_completed_in_a_moved_project_even_at_the_second_try(project, web, file):
    chain(web, 40, 0.02)
    arguments = project, {file: OVERWRITE}, "-a", "padding=30000"
    assert run(*arguments, limit=900_000).returncode == 1
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    assert run(*arguments, limit=900_100).returncode == 1
    torn = (project.folder / file).read_bytes()
    assert len(torn) == 900_100
    assert run(*arguments).returncode == 0
    assert (project.folder / file).read_bytes().startswith(torn)
    assert set(pages_in(project.folder / file)) == set(web.pages)
    assert list(contents(project.folder)) == [file]


@pytest.mark.parametrize("project", ["jobdir"], indirect=True)
def test_a_kill_before_any_item_is_committed(project, web):
    """The one item is so large that it is written at once."""
    feeds = {"out.jsonl": {"mode": "create"}}
    run(project, feeds, "-a", "last=1", "-a", "padding=2000001")
    assert (project.folder / "out.jsonl").stat().st_size > 1_000_000
    assert run(project, feeds).returncode == 0
    assert pages_in(project.folder / "out.jsonl") == ["A", "A"]


def test_a_file_that_replaces_a_killed_runs_feed_is_left_alone(project, web):
    chain(web, 30, 0.03)
    run(project, {"out.csv": OVERWRITE}, "-a", "last=25")
    (project.folder / "out.csv").rename(project.folder / "first.csv")
    theirs = b"page,text\r\n" + b'theirs,"a\nb"\r\n' * 2000 + b"last,row"
    (project.folder / "out.csv").write_bytes(theirs)
    refused = run(project, {"out.csv": OVERWRITE})
    assert refused.returncode == 1
    assert "out.csv is not as this job left it" in refused.stderr
    assert run(project, {"third.csv": OVERWRITE}).returncode == 0
    assert (project.folder / "out.csv").read_bytes() == theirs
    ours = project.folder / "first.csv", project.folder / "third.csv"
    assert set(pages_in(*ours)) == set(web.pages)


@pytest.mark.parametrize("project", ["workers"], indirect=True)
def test_a_failed_upload_gives_a_failing_exit_code(project):
    storages = '{"bucket": "tests.feed_spiders.Unreachable"}'
    done = run(project, {"bucket://host/a.jl": OVERWRITE}, FEED_STORAGES=storages)
    assert done.returncode == 1
    assert "'finish_reason': 'job_not_saved'" in done.stderr


@pytest.mark.parametrize(
    ("project", "change"),
    [("jobdir", "missing"), ("jobdir", "start_exporting"), ("workers", "never_called")],
    indirect=["project"],
)
def test_a_changed_scrapy_stops_the_job_before_any_page_is_done(project, web, change):
    feeds = {"out.jsonl": {"mode": "append"}}
    chain(web, 5, 0)
    done = run(project, feeds, "-a", f"change={change}")
    assert done.returncode == 1
    assert f"does not work with this Scrapy {installed.__version__}" in done.stderr
    assert run(project, {"again.jsonl": OVERWRITE}).returncode == 0
    assert pages_in(project.folder / "again.jsonl") == sorted(web.pages)
