"""A real Redis server on a loopback port."""

import socket
import subprocess
import time

import redis

PASSWORD = "s3cr3t-pass"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, directory, fsync="always"):
        port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self._command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self._command += ["--dir", str(directory), "--appendonly", "yes", "--appendfsync", fsync]
        self._command += ["--requirepass", PASSWORD]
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
