"""A real Redis server on a loopback port."""

import socket
import subprocess
import threading
import time
from contextlib import suppress

import redis

PASSWORD = "s3cr3t-pass"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, directory, fsync="always", options=()):
        port = self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self._command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self._command += ["--dir", str(directory), "--appendonly", "yes", "--appendfsync", fsync]
        self._command += ["--requirepass", PASSWORD, *options]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        for _ in range(500):
            try:
                self.client.dbsize()
                return
            except redis.ConnectionError:
                time.sleep(0.02)
        raise RuntimeError("Redis did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()


class Relay:
    """Stands between workers and Redis, as a slow line or a name that can be repointed."""

    def __init__(self, server, bytes_per_second=None):
        self.server = server
        self.sent = 0
        self._rate = bytes_per_second
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            client = self._listener.accept()[0]
            redis_end = socket.create_connection(("127.0.0.1", self.server.port))
            for ends in [(client, redis_end), (redis_end, client)]:
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError), target:
            while data := source.recv(16384):
                self.sent += len(data)
                time.sleep(len(data) / self._rate if self._rate else 0)
                target.sendall(data)
