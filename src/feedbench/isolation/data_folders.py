"""Lets a job read folders of many files at full speed.

An overlay adds several microseconds to opening a file. So such a folder is mounted read-only over its overlay.
The parent takes that mount away just before the job's first change there.
"""

import contextlib
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from feedbench.isolation import libc
from feedbench.isolation.held_changes import Change, changes_of
from feedbench.isolation.plan import Plan, is_within
from feedbench.isolation.seccomp import HeldCall, Listener
from feedbench.isolation.shared_clock import SharedClock

_FEWEST_FILES = 500
_FEW_FOLDERS = 16
"""A folder with no more than these is looked into, so that a change in one of them does not slow the others."""
_MOST_SEARCHED, _MOST_MOUNTS = 200, 64
_UNMOUNT = """
import ctypes, os, sys
thread, folder = sys.argv[1:]
libc = ctypes.CDLL(None)
spaces = [os.open(f"/proc/{thread}/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt")]
libc.setns(spaces[0], 0)  # It fails if the job has no user namespace of its own.
sys.exit(libc.setns(spaces[1], 0) or libc.umount2(os.fsencode(folder), 2))  # MNT_DETACH
"""
"""It runs in a process of its own, since one with threads cannot enter a namespace."""


def data_folders(searched: Iterable[str], kept_apart: Iterable[str]) -> tuple[str, ...]:
    """The large folders in or below those that are searched. None of them holds one of `kept_apart`."""
    apart = list(kept_apart)
    found = {each for folder in dict.fromkeys(map(os.path.realpath, searched)) for each in _large(folder, apart)}
    return tuple(sorted(each for each in found if not is_within(each, found - {each}))[:_MOST_MOUNTS])


def _large(folder: str, apart: list[str], depth: int = 0) -> list[str]:
    try:
        entries = list(itertools.islice(os.scandir(folder), _MOST_SEARCHED))
        inner = [os.path.realpath(each) for each in entries if each.is_dir() and not each.name.startswith(".")]
    except OSError:
        return []
    if any(is_within(each, [folder]) for each in apart):
        return [large for each in inner for large in _large(each, apart, 1)] if depth == 0 else []
    if sum(1 for _ in itertools.islice(_entries_below(folder), _FEWEST_FILES)) < _FEWEST_FILES:
        return []
    looks_inside = len(entries) <= _FEW_FOLDERS and depth < 4
    return [large for each in inner if looks_inside for large in _large(each, apart, depth + 1)] or [folder]


def _entries_below(folder: str) -> Iterator[str]:
    """Unlike `os.walk`, it does not list a whole folder first."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry.name
            if entry.is_dir(follow_symlinks=False):
                yield from _entries_below(entry.path)


class DataFolders:
    def __init__(self, plan: Plan, pid: int, listener: Listener) -> None:
        self._listener, self._clock = listener, SharedClock(plan.folder)
        self._mounted = set(plan.data)
        self._pins = {folder: os.open(f"/proc/{pid}/root{folder}", os.O_PATH) for folder in plan.data}
        """They keep the kernel from giving the number of such a mount to another."""
        self._by_mount = {_descriptor_info("self", pin)["mnt_id"]: folder for folder, pin in self._pins.items()}

    def prepare(self, call: HeldCall) -> None:
        """If the call cannot be understood, every such mount goes."""
        try:
            for change in changes_of(call):
                self._prepare(call, change)
        except OSError:
            for folder in list(self._mounted):
                self._uncover(folder, call.thread)

    def close(self) -> None:
        for pin in self._pins.values():
            os.close(pin)

    def _prepare(self, call: HeldCall, change: Change) -> None:
        named = re.search(r"/proc/(?:self|\d+)/fd/(\d+)", change.path)
        if named and os.path.lexists(f"/proc/{call.thread}/fd/{named[1]}"):
            self._renew(call, int(named[1]))
        if not self._mounted:
            return
        entry = _resolved(change.path, call.thread, change.follow)
        if change.action == "create" and os.path.lexists(f"/proc/{call.thread}/root{entry}"):
            return
        takes_along = change.action in ("move", "replace")
        for folder in list(self._mounted):
            if is_within(entry, [folder]) or (takes_along and is_within(folder, [entry])):
                self._uncover(folder, call.thread)

    def _renew(self, call: HeldCall, descriptor: int) -> None:
        """A descriptor stays on the mount on which it was opened, so the caller gets a new one from the overlay."""
        info = _descriptor_info(str(call.thread), descriptor)
        if not (folder := self._by_mount.get(info["mnt_id"])):
            return
        self._uncover(folder, call.thread)
        within_mount = os.readlink(f"/proc/{call.thread}/fd/{descriptor}")
        new = os.open(f"/proc/{call.thread}/root{folder}{within_mount.rstrip('/')}", os.O_RDONLY | os.O_NONBLOCK)
        try:
            if os.path.isfile(new):
                os.lseek(new, int(info["pos"]), os.SEEK_SET)
            self._listener.replace_descriptor(call, descriptor, new)
        finally:
            os.close(new)

    def _uncover(self, folder: str, thread: int) -> None:
        if folder in self._mounted:
            self._mounted.remove(folder)
            with self._clock.stopped():
                subprocess.run([sys.executable, "-I", "-S", "-c", _UNMOUNT, str(thread), folder], check=False)


def _descriptor_info(process: str, descriptor: int) -> dict[str, str]:
    lines = Path(f"/proc/{process}/fdinfo/{descriptor}").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def _resolved(path: str, thread: int, follow: bool) -> str:
    """As the thread sees it, with the links that the job has made."""
    rest, current, links = [part for part in reversed(path.split("/")) if part], "/", 0
    while rest:
        entry = os.path.normpath(os.path.join(current, rest.pop()))
        seen = f"/proc/{thread}" if entry == "/proc/self" else entry
        seen = seen if is_within(seen, ["/proc"]) else f"/proc/{thread}/root{seen}"
        if (rest or follow) and os.path.islink(seen) and (links := links + 1) <= libc.MOST_LINKS:
            target = os.readlink(seen)
            rest += (part for part in reversed(target.split("/")) if part)
            current = "/" if target.startswith("/") else current
        else:
            current = f"/proc/{thread}" if entry == "/proc/self" else entry
    return current
