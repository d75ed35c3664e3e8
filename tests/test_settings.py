import pytest
from pytest_twisted import ensureDeferred
from scrapy.settings import Settings

from scrapy_strategies import StrategyError
from scrapy_strategies.settings import READERS, read_options
from tests.support import ROOT, crawl, crawl_arguments, random_site, read_pages, scrapy, some_orders


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("STRATEGY_BFS_STRICT", "maybe"),
        ("STRATEGY_PAGERANK_EVERY", 0),
        ("STRATEGY_PAGERANK_EVERY", "2.5"),
        ("STRATEGY_OPIC_NEW_PAGE_CASH", "inf"),
        ("STRATEGY_OPIC_NEW_PAGE_CASH", "nan"),
        ("STRATEGY_SITE", "tld"),
        ("STRATEGY_SITE_BUDGET", True),
        ("STRATEGY_STOP_AT_COVERAGE", 95),
        ("STRATEGY_GRAPH_EXPORT", "graph.xlsx"),
    ],
)
def test_a_bad_value_is_refused(setting, value):
    with pytest.raises(StrategyError, match=f"^{setting} must be .+, not {value!r}"):
        read_options(Settings({setting: value}))


def test_values_may_be_strings():
    settings = {
        "STRATEGY_BFS_STRICT": "False",
        "STRATEGY_SITE": "Domain",
        "STRATEGY_SITE_BUDGET": "7",
    }
    options = read_options(Settings(settings))
    assert (options.bfs_strict, options.site, options.site_budget) == (False, "domain", 7)


@pytest.mark.parametrize("reactor", [True, False])
def test_a_refusal_is_one_line_and_spares_the_feed(web, tmp_path, reactor):
    feed = tmp_path / "items.jsonl"
    feed.write_text("kept")
    settings = {"STRATEGY_SITE": "x", "LOG_LEVEL": "ERROR", "TWISTED_REACTOR_ENABLED": reactor}
    done = scrapy(*crawl_arguments(web, "Opic", "follow", "-O", feed, **settings), check=False)
    (line,) = done.stderr.splitlines()
    assert line.endswith("""STRATEGY_SITE must be "host" or "domain", not 'x'.""")
    assert (done.returncode, feed.read_text(), web.hits) == (1, "kept", [])


@ensureDeferred
async def test_warnings_and_log_lines(web, caplog):
    caplog.set_level("INFO")
    web.pages = {"A": range(4)}
    settings = {
        "STRATEGY_BFS_STRIKT": False,
        "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
        "STRATEGY_JOB": "job",
        "LOGSTATS_INTERVAL": 0.1,
        "DOWNLOAD_DELAY": 0.15,
    }
    await crawl(web, "Opic", settings=settings)
    assert "Unknown setting STRATEGY_BFS_STRIKT. Did you mean STRATEGY_BFS_STRICT?" in caplog.text
    assert "STRATEGY_JOB is set, but STRATEGY_REDIS_URL is not" in caplog.text
    assert caplog.text.count("has no effect") == 1
    assert "SCHEDULER_MEMORY_QUEUE has no effect" in caplog.text
    assert "Early dropping of repeats: on. Waiting requests: packed" in caplog.text
    assert "waiting, 1 sites, 4 links" in caplog.text


def test_a_misspelt_scheduler_gets_the_list_of_real_ones(web):
    done = scrapy(*crawl_arguments(web, "OPIC"), check=False)
    assert "There is no OPICScheduler. Choose one of: BreadthFirstScheduler" in done.stderr


def test_an_empty_redis_url_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("STRATEGY_REDIS_URL", "redis://127.0.0.1:1")
    assert read_options(Settings()).redis_url
    assert not read_options(Settings({"STRATEGY_REDIS_URL": ""})).redis_url


@some_orders
def test_without_a_reactor(web, order, tmp_path):
    start, web.pages = random_site(2, hosts=3)
    more = ["-a", f"begin={start}", "-O", tmp_path / "items.jsonl"]
    settings = {"TWISTED_REACTOR_ENABLED": False, "DOWNLOAD_DELAY": 0.01}
    done = scrapy(*crawl_arguments(web, order, "follow", *more, **settings))
    assert read_pages(tmp_path / "items.jsonl") == sorted(web.pages)
    assert "ERROR" not in done.stderr


def test_every_setting_is_in_the_reference():
    reference = (ROOT / "docs/settings.md").read_text()
    assert [name for name in READERS if f"`{name}`" not in reference] == []
