"""Lets a job remove a writable folder and make it again, as many do to clear it. The kernel lets it only be emptied."""

import os
from collections.abc import Collection
from typing import Any

from feedbench.isolation.mirror_state import real_name
from feedbench.observer import patching


def install(folders: Collection[str]) -> None:
    removed: set[str] = set()

    def root_of(path: Any, keywords: dict[str, Any]) -> str | None:
        name = real_name(os.path.realpath(os.fsdecode(path))) if keywords.get("dir_fd") is None else None
        return name if name in folders else None

    def rmdir(remove: Any, path: Any, **keywords: Any) -> None:
        if (root := root_of(path, keywords)) and not os.listdir(root):
            removed.add(root)
        else:
            remove(path, **keywords)

    def mkdir(make: Any, path: Any, *arguments: Any, **keywords: Any) -> None:
        if removed and (root := root_of(path, keywords)) in removed:
            removed.discard(root)
        else:
            make(path, *arguments, **keywords)

    patching.wrap(os, "rmdir", rmdir)
    patching.wrap(os, "mkdir", mkdir)
