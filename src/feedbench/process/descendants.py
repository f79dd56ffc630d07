"""The processes that a worker has started, and how to end them all without leaving their resources behind."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

END_SIGNAL = getattr(signal, "SIGUSR2", signal.SIGTERM)  # Windows, which only reads results, has no SIGUSR2.
"""Asks a worker to run its exit handlers. Not SIGTERM: children would inherit the handler, which would break pools."""
EXIT_HANDLERS_S = 5.0

_CHILDREN_S = 1.0
_TRACKER_S = 10.0
"""A resource tracker is a new Python, which may still be starting on a busy machine."""
_POLL_S = 0.002


class _Process(NamedTuple):
    """The start time distinguishes a process from a later one with the same id."""

    pid: int
    started: bytes


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):  # The thread has ended.
                children += map(int, (thread / "children").read_bytes().split())
    return [each for child in children for each in (child, *descendants(child))]


def family_of(leader: int) -> list[int]:
    """A worker and all that it started, even if the process between them has ended."""
    return [leader, *descendants(leader), *_group_members(leader)]


def end_worker(pid: int) -> None:
    """Ends a worker that leads a process group, and all that it started. The caller is its parent, and reaps it."""
    family = _running(descendants(pid))  # A child in a session of its own can be found only while the worker lives.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, END_SIGNAL)
        os.killpg(pid, signal.SIGCONT)
    _wait_for(_running([pid]), EXIT_HANDLERS_S)
    family |= _running([*descendants(pid), *_group_members(pid)])
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)

    # Python's resource tracker frees shared memory and semaphores once all its users are gone, so it ends last.
    trackers = set(filter(_is_resource_tracker, family))
    for processes, seconds in ((family - trackers, _CHILDREN_S), (trackers, _TRACKER_S)):
        _send(processes, signal.SIGTERM)
        _wait_for(processes, seconds)
        _send(processes, signal.SIGKILL)
    signal_group(pid, signal.SIGKILL)


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _running(pids: Iterable[int]) -> set[_Process]:
    running = set()
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] != b"Z":
                running.add(_Process(pid, fields[19]))
    return running


def _still_running(processes: set[_Process]) -> set[_Process]:
    return processes & _running(process.pid for process in processes)


def _group_members(leader: int) -> list[int]:
    members = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(pid := int(entry.name)) == leader != pid:
                members.append(pid)
    return members


def _is_resource_tracker(process: _Process) -> bool:
    with contextlib.suppress(OSError):
        return b".resource_tracker" in Path(f"/proc/{process.pid}/cmdline").read_bytes()
    return False


def _send(processes: set[_Process], number: int) -> None:
    for process in _still_running(processes):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def _wait_for(processes: set[_Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while _still_running(processes) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
