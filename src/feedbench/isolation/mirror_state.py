"""What a worker and its parent both know of a mirror: its place, and what has changed in it."""

import contextlib
import io
import os
from pathlib import Path

from feedbench.isolation.shared_clock import shared_number

LINK_MARK = "/."
"""Starts the target of each link that stands for a real entry. It tells them from the links that a user has made."""

_NAME = "mirror-of-files"


def is_mirrored(path: str) -> bool:
    return f"/{_NAME}/" in f"{path}/"


def real_name(path: str) -> str:
    """The path that one in a mirror stands for."""
    return path.partition(f"/{_NAME}")[2] or "/" if is_mirrored(path) else path


def real_entry(path: str) -> str | None:
    """If the path is one of a mirror's own links, the entry that it stands for."""
    with contextlib.suppress(OSError, ValueError):
        if (target := os.readlink(path)).startswith(f"{LINK_MARK}/"):
            return target.removeprefix(LINK_MARK)
    return None


class MirrorState:
    """Only the parent writes it. The worker reads it from shared memory, so that a look costs no system call."""

    def __init__(self, folder: str) -> None:
        self.root = os.path.join(folder, _NAME)
        self._journal = Path(folder, "mirror-journal")
        self._journal_bytes = shared_number(Path(folder, "mirror-journal-bytes"))

    def add_change(self, name: str) -> None:
        with self._journal.open("ab") as journal:
            journal.write(os.fsencode(name) + b"\0")
            size = journal.tell()
        self._journal_bytes[0] = size

    def changes_after(self, start: int) -> tuple[list[str], int]:
        """The real names of the entries that have changed since a place in the journal, and the journal's end."""
        end = int(self._journal_bytes[0])
        if start == end:
            return [], end
        with io.FileIO(self._journal) as journal:  # Not `open`, which the worker has replaced.
            return os.fsdecode(os.pread(journal.fileno(), end - start, start)).split("\0")[:-1], end
