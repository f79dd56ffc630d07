"""Gives a worker's main thread to the job, as it has in a plain run. The commands are then served by another thread."""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

_waiting: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()


def hand_over(serve_commands: Callable[[], object]) -> NoReturn:
    threading.Thread(target=serve_commands, name="feedbench-commands", daemon=True).start()
    while True:
        _waiting.get()()


def start(job: Callable[[], None]) -> None:
    _waiting.put(job)


def run(job: Callable[[], None]) -> None:
    """Waits for its end. A script that has reached its call keeps the main thread, so call this before any script."""
    done = threading.Event()
    start(job)
    start(done.set)
    done.wait()


def run_waiting() -> None:
    """For a job that keeps the main thread."""
    while threading.current_thread() is threading.main_thread() and not _waiting.empty():
        _waiting.get()()


def flush_output() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        with contextlib.suppress(Exception):  # The user's code may have closed it, or replaced it with any object.
            stream.flush()  # type: ignore[union-attr]


def leave(failure: BaseException | None) -> NoReturn:
    """Ends a child that the user's code has forked, once it returns from that code."""
    flush_output()
    code = failure.code if isinstance(failure, SystemExit) else failure
    os._exit(code if isinstance(code, int) else int(code is not None))
