import asyncio
import gc
import shutil

import pytest

from tests.cluster import Cluster
from tests.nights import Nights
from tests.redis_server import RedisServer
from tests.support import launch, require
from tests.web import Web

# The Twisted that Scrapy 2.14 asks for expects a loop to exist before its reactor.
asyncio.set_event_loop(asyncio.new_event_loop())


def pytest_collection_finish():
    gc.freeze()  # so that collections pass over all that has been imported


@pytest.fixture
def web():
    server = Web()
    yield server
    server.close()


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for name in ("STRATEGY_REDIS_URL", "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def redis_server(tmp_path):
    require(shutil.which("redis-server"), "redis-server")
    server = RedisServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def spawn(tmp_path):
    """Start ``scrapy`` in the background; whatever is still running at the end is killed."""
    processes = []

    def start(arguments, log="log", **options):
        processes.append(launch(arguments, tmp_path / log, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def cluster(web, redis_server, spawn, tmp_path):
    return Cluster(web, redis_server, spawn, tmp_path)


@pytest.fixture
def nights(web, tmp_path, caplog):
    caplog.set_level("INFO")
    return Nights(web, tmp_path)
