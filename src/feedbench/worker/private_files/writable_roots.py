"""Lets a job remove a writable folder and make it again, as many do to clear it. The kernel lets it only be emptied."""

import functools
import os
from collections.abc import Collection
from typing import Any

from feedbench.isolation.mirror_state import real_name


def install(folders: Collection[str]) -> None:
    remove, make = os.rmdir, os.mkdir
    removed: set[str] = set()

    def root_of(path: Any, keywords: dict[str, Any]) -> str | None:
        name = real_name(os.path.realpath(os.fsdecode(path))) if keywords.get("dir_fd") is None else None
        return name if name in folders else None

    @functools.wraps(remove)
    def rmdir(path: Any, **keywords: Any) -> None:
        if (root := root_of(path, keywords)) and not os.listdir(root):
            removed.add(root)
        else:
            remove(path, **keywords)

    @functools.wraps(make)
    def mkdir(path: Any, *arguments: Any, **keywords: Any) -> None:
        if removed and (root := root_of(path, keywords)) in removed:
            removed.discard(root)
        else:
            make(path, *arguments, **keywords)

    os.rmdir, os.mkdir = rmdir, mkdir
