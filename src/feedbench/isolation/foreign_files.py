"""Finds the files and folders of other users and groups that a job is likely to change.

Without privileges, an overlay can copy up only what has the user's own id and primary group, and so can change nothing
below any other folder. `copy_on_write` copies up in advance what is found here.
"""

import contextlib
import itertools
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator

MOST_BYTES = 256 * 2**20
_MOST_FOLDERS = 2000
_MOST_ENTRIES = 200
"""A folder with more entries is taken for data, which a job only reads."""
_ABSOLUTE_PATH = re.compile(r"""(?<![\w./:])~?/[\w.][^\s"':;,{}\\\0]*""")


def paths_in(texts: Iterable[str]) -> list[str]:
    """The absolute paths in a job's arguments, variables or source."""
    return [os.path.expanduser(path) for text in texts for path in _ABSOLUTE_PATH.findall(text)]


def foreign_files(searched: Iterable[str], named: Iterable[str]) -> tuple[str, ...]:
    """Looks at the `named` paths, and at all below the `searched` ones. Gives each folder before its entries."""
    searched = list(dict.fromkeys(map(_existing, searched)))
    named = list(map(_existing, named))  # For root too, since this has an automounter mount them.
    if os.geteuid() == 0:
        return ()
    found = [(path, status) for path in {*searched, *named, *_below(searched)} if (status := _if_changeable(path))]
    folders = [path for path, status in found if stat.S_ISDIR(status.st_mode) and _has_foreign_part(path)]
    files = sorted(
        (status.st_size, path) for path, status in found if stat.S_ISREG(status.st_mode) and _is_foreign(status)
    )
    totals = itertools.accumulate(size for size, _ in files)
    copied = [path for (_, path), total in zip(files, totals, strict=True) if total <= MOST_BYTES]
    return tuple(sorted({each for path in (*folders, *copied) for each in _with_parents(path)}))


def _existing(path: str) -> str:
    """The nearest part of the path that exists."""
    return next(filter(os.path.exists, _with_parents(os.path.realpath(path))), "/")


def _with_parents(path: str) -> Iterator[str]:
    while path != "/":
        yield path
        path = os.path.dirname(path)


def _below(folders: list[str]) -> Iterator[str]:
    waiting, seen = deque(folders), set(folders)
    while waiting and len(seen) < _MOST_FOLDERS:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as listing:
            entries = list(itertools.islice(listing, _MOST_ENTRIES + 1))
            for entry in entries if len(entries) <= _MOST_ENTRIES else ():
                yield (path := os.path.realpath(entry) if entry.is_symlink() else entry.path)
                if entry.is_dir() and path not in seen and not entry.name.startswith("."):
                    seen.add(path)
                    waiting.append(path)


def _if_changeable(path: str) -> os.stat_result | None:
    return os.stat(path) if os.access(path, os.R_OK | os.W_OK) else None


def _is_foreign(status: os.stat_result) -> bool:
    return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())


def _has_foreign_part(path: str) -> bool:
    return any(_is_foreign(os.stat(each)) for each in _with_parents(path))
