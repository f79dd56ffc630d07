"""Reads the memory of a worker and its children from outside, so that timed epochs are not slowed."""

import contextlib
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from feedbench.process.descendants import descendants

_POLL_S = 0.02
_NOT_FROM_FILES = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.MULTILINE)
"""Excludes pages of mapped files, which are not a leak because the kernel can reclaim them."""


@dataclass(frozen=True)
class Snapshot:
    """The memory of a stopped worker."""

    resident_bytes: dict[int, int]
    """By process. Empty on a system without /proc."""
    ended_children_faults: int
    """The page faults of children that have ended. Even a short-lived child raises this count."""

    def growth_since(self, earlier: "Snapshot") -> int:
        both = self.resident_bytes.keys() & earlier.resident_bytes.keys()
        return sum(self.resident_bytes[pid] - earlier.resident_bytes[pid] for pid in both)

    def had_children_since(self, earlier: "Snapshot") -> bool:
        return len(self.resident_bytes) > 1 or self.ended_children_faults > earlier.ended_children_faults


def snapshot(worker_pid: int) -> Snapshot:
    resident, faults = {}, 0
    for pid in (worker_pid, *descendants(worker_pid)):
        with contextlib.suppress(OSError):
            resident[pid] = 1024 * sum(map(int, _NOT_FROM_FILES.findall(Path(f"/proc/{pid}/status").read_bytes())))
    with contextlib.suppress(OSError):
        faults = int(Path(f"/proc/{worker_pid}/stat").read_bytes().rpartition(b")")[2].split()[8])
    return Snapshot(resident, faults)


def peak_of_children(worker_pid: int, train: Callable[[], object]) -> int:
    """The peak total memory of the children during `train`, without the pages that they share with the worker."""
    done = threading.Event()
    held = [_held_by_children(worker_pid)]

    def watch() -> None:
        while not done.wait(_POLL_S):
            held.append(_held_by_children(worker_pid))

    watcher = threading.Thread(target=watch, name="feedbench-memory", daemon=True)
    watcher.start()
    try:
        train()
    finally:
        done.set()
        watcher.join()
    return max(held)


def _held_by_children(worker_pid: int) -> int:
    """The children's private pages, plus one copy of the pages that they share, as a data loader's forks do."""
    resident, private, shared = snapshot(worker_pid).resident_bytes, 0, 0
    of_worker = resident.pop(worker_pid, 0)
    for pid, held in resident.items():
        with contextlib.suppress(psutil.Error):
            own = psutil.Process(pid).memory_full_info().uss
            private, shared = private + own, max(shared, held - own - of_worker)
    return private + shared
