"""Processes that are forked from a server that has done the imports.

A new interpreter spends a second on those, and the tests start hundreds.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scrapy import cmdline

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.preloaded"], on_error="fail")


class Scrapy:
    """Has the methods of ``Popen`` that the tests need. *limits* are those of ``setrlimit``."""

    def __init__(self, arguments, stdout, stderr, env, cwd=None, limits=None):
        self.args = [*map(str, arguments)]
        for path in (stdout, stderr):
            Path(path).touch()
        options = self.args, stdout, stderr, env, cwd or os.getcwd(), limits or {}
        self._process = _CONTEXT.Process(target=_execute, args=options)
        self._process.start()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()


def run(arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = Scrapy(arguments, *outputs, **options)
        try:
            code = process.wait(200)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, code, *map(Path.read_text, outputs))


def call(function, *arguments):
    """Return what *function* returns in a process of its own."""
    with ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(function, *arguments).result()


def _execute(arguments, stdout, stderr, env, cwd, limits):
    for descriptor, path in enumerate([stdout, stderr], 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = [str(cwd), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    for name, value in limits.items():
        resource.setrlimit(name, (value, value))
    multiprocessing.set_start_method(None, force=True)  # as in a new interpreter
    cmdline.execute(["scrapy", *arguments])
