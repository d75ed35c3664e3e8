"""Workers on a Redis server that is restricted, far away, replaced, or not quite the usual kind."""

import json
import re
import subprocess
import time

import msgpack
import pytest

from scrapy_strategies.cluster.router import REQUEST
from tests.redis_server import PASSWORD, RedisServer, Relay, free_port
from tests.support import crawl_arguments, environment, read_pages, scrapy, wait_until


def use(cluster, url):
    cluster.environment = environment(STRATEGY_REDIS_URL=url)


def run(cluster, **options):
    return scrapy(*cluster.arguments(0, **options), env=cluster.environment, check=False)


@pytest.mark.parametrize("denied", ["-@stream", "-rpush", "-hdel", "-xtrim"])
def test_a_command_that_redis_denies_stops_the_worker_and_loses_nothing(cluster, web, denied):
    cluster.site(size=40, seconds=0.2)
    client = cluster.redis.client
    client.execute_command("ACL", "SETUSER", "worker", "on", ">pw", "~*", "+@all", denied)
    use(cluster, cluster.redis.url.replace(f":{PASSWORD}", "worker:pw"))
    done = run(cluster, STRATEGY_LEASE_SECONDS=1)
    assert done.returncode == 1
    assert "'finish_reason': 'job_not_saved'" in done.stderr
    client.execute_command("ACL", "SETUSER", "worker", "+@all")
    assert run(cluster).returncode == 0
    assert set(cluster.pages()) == set(web.pages)
    assert json.loads(cluster.command("status", "--json").stdout)["fetched"] == 40


def test_a_last_commit_that_fails(cluster, web):
    client = cluster.redis.client

    def break_the_job(page):
        time.sleep(0.5)
        client.execute_command("ACL", "SETUSER", "default", "-rpush")

    web.pages = break_the_job
    done = run(cluster, CLOSESPIDER_PAGECOUNT=1)
    assert done.returncode == 1
    assert "'finish_reason': 'job_not_saved'" in done.stderr


def test_workers_follow_an_address_that_is_repointed(cluster, web, tmp_path):
    cluster.site(size=150, seconds=0.2)
    old = cluster.redis
    (tmp_path / "new").mkdir()
    new = RedisServer(tmp_path / "new", options=["--masterauth", PASSWORD])
    try:
        old.client.config_set("repl-diskless-sync-delay", 0)
        new.client.replicaof("127.0.0.1", old.port)
        wait_until(lambda: new.client.info()["master_link_status"] == "up")
        relay = Relay(old)
        use(cluster, relay.url)
        cluster.start()
        cluster.fetched(40)
        old.client.config_set("masterauth", PASSWORD)
        old.client.execute_command("FAILOVER")
        wait_until(lambda: new.client.info()["role"] == "master")
        relay.server = new
        cluster.finish()
    finally:
        new.stop()
    assert set(cluster.pages()) == set(web.pages)


@pytest.mark.parametrize("host", ["site", "other"])
def test_many_links_over_a_slow_line(cluster, web, host):
    """At this speed, storing the links takes longer than a lease and than any time-out."""
    web.pages = {"A": [f"{host}/{n}-{'x' * 200}" for n in range(4000)]}
    use(cluster, Relay(cluster.redis, bytes_per_second=350_000).url)
    worker = cluster.start(CLOSESPIDER_PAGECOUNT=3, STRATEGY_LEASE_SECONDS=3)
    assert worker.wait(90) == 0
    assert "WARNING: Waiting for Redis" not in cluster.log(0)
    client = cluster.redis.client
    stored = sum(map(client.hlen, client.keys("*:requests:*")))
    for inbox in client.keys("*:inbox:*"):
        for _, fields in client.xrange(inbox):
            stored += sum(kind == REQUEST for kind, *_ in msgpack.unpackb(fields[b"messages"]))
    assert stored + len(web.hits) == 4001


def peak_megabytes(log):
    return int(re.search(r"Peak: (\d+) MB", log)[1])


def test_a_large_text_in_every_request_on_redis(cluster, web):
    web.pages = {"A": [f"{'site' if n % 2 else 'other'}/{n}" for n in range(600)]}
    cluster.redis.client.config_set("proto-max-bulk-len", "50mb")
    cluster.redis.client.config_set("appendonly", "no")
    first = cluster.start(spider="shared_text", CLOSESPIDER_PAGECOUNT=300)
    assert first.wait(90) == 0
    cluster.start(spider="shared_text")
    cluster.finish(1)
    assert len(cluster.pages()) == 601
    assert max(peak_megabytes(cluster.log(number)) for number in range(2)) < 220


def test_a_large_text_in_every_request_with_jobdir(web, tmp_path):
    web.pages = {"A": range(600)}
    feed = tmp_path / "items.jsonl"
    done = scrapy(*crawl_arguments(web, "Opic", "shared_text", "-o", feed, JOBDIR=tmp_path / "j"))
    assert len(read_pages(feed)) == 601
    assert peak_megabytes(done.stderr) < 220


@pytest.mark.parametrize("query", ["protocol=3", "decode_responses=True", "db=3&client_name=me"])
def test_options_in_the_url(cluster, web, query):
    cluster.site(size=20, seconds=0)
    use(cluster, f"{cluster.redis.url}?{query}")
    cluster.start()
    cluster.finish()
    assert cluster.pages() == sorted(web.pages)
    assert json.loads(cluster.command("status", "--json").stdout)["fetched"] == 20


def test_the_nodes_of_a_redis_cluster(cluster, web, tmp_path):
    nodes = []
    try:
        for number in range(2):
            (tmp_path / f"node{number}").mkdir()
            options = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
            nodes.append(RedisServer(tmp_path / f"node{number}", options=options))
        right, wrong = nodes
        right.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        bus = right.client.config_get("cluster-port")["cluster-port"]
        wrong.client.execute_command("CLUSTER MEET", "127.0.0.1", right.port, bus)
        for node in nodes:
            wait_until(lambda n=node: n.client.cluster("info")["cluster_state"] == "ok")
        use(cluster, wrong.url)
        assert f"Cluster keeps this job on the node 127.0.0.1:{right.port}" in run(cluster).stderr
        use(cluster, right.url)
        assert run(cluster).returncode == 0
        assert cluster.pages() == ["A"]
    finally:
        for node in nodes:
            node.stop()


def test_scripts_declare_every_key_that_they_use(cluster, web, tmp_path):
    cluster.site(size=60, seconds=0.05)
    monitor = ["redis-cli", "-p", str(cluster.redis.port), "--no-auth-warning", "-a", PASSWORD]
    with open(tmp_path / "commands", "w") as file:
        process = subprocess.Popen([*monitor, "monitor"], stdout=file)
    cluster.start_together(2, DOWNLOAD_DELAY=0.05)
    cluster.finish()
    process.terminate()
    process.wait()
    declared, used = [], 0
    for line in (tmp_path / "commands").read_text().splitlines()[1:-1]:
        command, *arguments = re.findall(r'"((?:[^"\\]|\\.)*)"', line)
        if command == "EVALSHA":
            declared = arguments[2 : 2 + int(arguments[1])]
        elif " lua] " in line and arguments:
            assert arguments[0] in declared
            used += 1
    assert used > 100
