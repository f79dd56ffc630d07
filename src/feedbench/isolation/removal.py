"""Removes what a job has left, even where it, or an overlay, has taken the owner's rights away."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

REAL_ENTRIES = "real-entries"
"""A file in a worker's folder. It lists what the job has really made elsewhere, with a zero byte after each path."""


def remove_worker_folder(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        for entry in (folder / REAL_ENTRIES).read_bytes().split(b"\0")[:-1]:
            remove(os.fsdecode(entry))
    remove(folder)


def remove_scratch(scratch: Path) -> None:
    for folder in scratch.glob("worker-*"):
        remove_worker_folder(folder)
    remove(scratch)


def remove(path: str | os.PathLike[str]) -> None:
    """Never follows a link, since those of a mirror lead to the real files."""
    with contextlib.suppress(OSError):
        os.unlink(path)
    shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path) and not os.path.islink(path):
        _unlock(os.fspath(path))
        shutil.rmtree(path, ignore_errors=True)


def _unlock(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.chmod(folder, stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                _unlock(entry.path)
