"""The memory that this process and its children hold. Pages of mapped files are left out: the kernel reclaims them."""

from __future__ import annotations

import contextlib
import os
import re
import time

_OWN = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.MULTILINE)
_PRIVATE = re.compile(rb"^Private_Dirty:\s*(\d+) kB", re.MULTILINE)
_RARELY = 400
"""Reading the children takes at most one part in this many of the time."""


class Memory:
    def __init__(self) -> None:
        self._children_bytes = 0
        self._due = 0.0

    def read(self) -> tuple[int, int]:
        """The bytes of all, and the children's part of that. A child counts only with pages that are its alone."""
        if time.monotonic() >= self._due:
            began = time.thread_time()
            self._children_bytes = sum(_sum(_PRIVATE, f"/proc/{pid}/smaps_rollup") for pid in _descendants(os.getpid()))
            self._due = time.monotonic() + _RARELY * (time.thread_time() - began)
        return _sum(_OWN, "/proc/self/status") + self._children_bytes, self._children_bytes


def _sum(pattern: re.Pattern[bytes], path: str) -> int:
    return 1024 * sum(map(int, pattern.findall(_read(path))))


def _descendants(pid: int) -> list[int]:
    found, waiting = [], [pid]
    while waiting:
        folder = f"/proc/{waiting.pop()}/task"
        with contextlib.suppress(OSError):
            children = [int(each) for task in os.listdir(folder) for each in _read(f"{folder}/{task}/children").split()]
            found += children
            waiting += children
    return found


def _read(path: str) -> bytes:
    """Empty for a process or a thread that has ended."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""
