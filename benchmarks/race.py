"""Timing several processes fairly on a machine whose speed drifts.

Only one runs at a time, for a moment, and the turn goes to the one that is furthest behind. So all
of them meet the same drift. Each is charged for its own turns only.
"""

import json
import os
import signal
import tempfile
import time
from pathlib import Path

from benchmarks.harness import start

TURN_SECONDS = 0.05
STEP, END = b".", b"$"


def reporter(job):
    """In a contender, return the function to call with STEP as it goes, and then with END."""
    file = os.open(job.get("progress", os.devnull), os.O_WRONLY | os.O_APPEND)
    return lambda mark: os.write(file, mark)


class Contender:
    def __init__(self, module, job, folder):
        self.progress, self.output = Path(folder, "progress"), Path(folder, "output")
        self.progress.touch()
        with self.output.open("w") as output:
            job = job | {"progress": str(self.progress)}
            self.process = start(module, job, output)
        self.process.send_signal(signal.SIGSTOP)
        self.marks = b""
        #: When it had made how many steps, by its own clock, which starts at its first.
        self.times = [(0.0, 0)]

    def take_turn(self):
        began = time.perf_counter()
        self.process.send_signal(signal.SIGCONT)
        time.sleep(TURN_SECONDS)
        self.process.send_signal(signal.SIGSTOP)
        seconds = time.perf_counter() - began
        was_running = self.marks and not self.marks.endswith(END)
        self.marks = self.progress.read_bytes()
        if was_running:
            self.times.append((self.times[-1][0] + seconds, len(self.marks)))


def race(module, jobs):
    """Return each job's result, with "seconds" and "times" by its own clock."""
    with tempfile.TemporaryDirectory() as scratch:
        everyone = [Contender(module, job, tempfile.mkdtemp(dir=scratch)) for job in jobs]
        try:
            while running := [each for each in everyone if each.process.poll() is None]:
                min(running, key=lambda each: len(each.marks)).take_turn()
        finally:
            for each in everyone:
                each.process.kill()
        assert not any(each.process.returncode for each in everyone), "a contender failed"
        return [
            json.loads(each.output.read_text())
            | {"seconds": each.times[-1][0], "times": each.times}
            for each in everyone
        ]


def crawls(*contenders):
    """Race crawls, each given as its spider, its settings and its spider's arguments."""
    names = ("spider", "settings", "arguments")
    return race("spiders", [dict(zip(names, each, strict=True)) for each in contenders])
