"""Running replays side by side, each in a process of its own."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Generator, Mapping
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from scrapy_strategies.analysis.replayer import Arrivals, Crawl
from scrapy_strategies.errors import StrategyError

# Each process holds a frontier, and with more of them the slowest order still sets the time.
_MOST_PROCESSES = 4
_INTERRUPT_CHECK_SECONDS = 0.1


def usable_processes() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_PROCESSES)


def run_crawls(crawls: Mapping[str, Crawl], processes: int) -> Generator[tuple[str, Arrivals]]:
    """Start the crawls in the given order, and yield their names with batches of their pages."""
    if processes == 1:
        for name, crawl in crawls.items():
            yield from ((name, batch) for batch in crawl())
        return
    # Only a forked process shares the graph, and only Linux forks safely.
    default = "fork" if sys.platform == "linux" else None
    context: Any = multiprocessing.get_context(multiprocessing.get_start_method(True) or default)
    waiting = iter(crawls.items())
    running: dict[Connection, tuple[str, BaseProcess]] = {}
    # A KeyboardInterrupt that is raised during a fork or in a finalizer would be lost.
    interrupts: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
    try:
        while not interrupts:
            for name, crawl in islice(waiting, processes - len(running)):
                receiver, sender = multiprocessing.Pipe(duplex=False)
                process = context.Process(target=_work, args=(crawl, receiver, sender))
                process.start()
                running[receiver] = name, process
                sender.close()
            if not running:
                return
            ready = wait(list(running), _INTERRUPT_CHECK_SECONDS)
            for receiver in [each for each in running if each in ready]:
                name, process = running[receiver]
                try:
                    message = receiver.recv()
                except EOFError, OSError:
                    process.join()
                    receiver.close()
                    del running[receiver]
                    if process.exitcode:
                        raise _failure(name, process.exitcode) from None
                    continue
                if isinstance(message, StrategyError):
                    raise message
                yield name, message
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
        signal.signal(signal.SIGINT, handler)
        if interrupts:
            raise KeyboardInterrupt


def _failure(name: str, exit_code: int) -> StrategyError:
    if exit_code > 0:
        return StrategyError(f"The replay of {name} failed with the error above.")
    return StrategyError(
        f"The replay of {name} was killed by signal {-exit_code}. If memory is short, "
        "--processes 1 needs the least."
    )


def _work(crawl: Crawl, receiver: Connection, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends this process
    receiver.close()  # so that sending fails once the parent is gone
    gc.freeze()  # collections would copy the memory that is shared with the parent
    with suppress(BrokenPipeError):
        try:
            for batch in crawl():
                sender.send(batch)
        except StrategyError as error:
            sender.send(error)
