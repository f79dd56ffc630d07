"""Sends the file functions of Python's standard library through the mirror."""

import builtins
import bz2
import contextlib
import functools
import io
import os
import pathlib
import shutil
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

from feedbench.worker.private_files.mirror import Mirror
from feedbench.worker.private_files.translation import Translate, translated

_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def install(mirror: Mirror) -> None:
    read, write, replace = mirror.to_read, mirror.to_write, mirror.to_replace
    paths: dict[str, tuple[Translate | None, ...]] = {
        **dict.fromkeys(("stat", "lstat", "access", "listdir"), (read,)),
        **dict.fromkeys(("remove", "unlink"), (replace,)),
        **dict.fromkeys(("mkdir", "rmdir"), (mirror.to_fill,)),
        **dict.fromkeys(("chmod", "chown", "truncate", "utime", "setxattr"), (write,)),
        **dict.fromkeys(("rename", "replace"), (replace, replace)),
        "symlink": (None, replace),
        "link": (write, replace),
        "chdir": (mirror.to_enter,),
    }
    for name, translations in paths.items():
        setattr(os, name, _with_paths(mirror, getattr(os, name), translations))
    _replace_opening(mirror)
    _hide_links(mirror)

    remove_tree = shutil.rmtree

    @functools.wraps(remove_tree)
    def remove_private_tree(path: Any, *options: Any, **more: Any) -> None:
        mirror.remove_tree(os.fsdecode(path), *options, **more)

    shutil.rmtree = remove_private_tree  # type: ignore[assignment]
    if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10 has kept the original functions there.
        for name in (paths.keys() | {"scandir"}) & vars(accessor).keys():
            setattr(accessor, name, staticmethod(getattr(os, name)))
        accessor.open = staticmethod(io.open)


def _with_paths(mirror: Mirror, function: Any, translations: tuple[Translate | None, ...]) -> Callable[..., Any]:
    names = ("path",) if len(translations) == 1 else ("src", "dst")

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if mirror.thread.direct:
            return function(*arguments, **keywords)
        given = [*arguments, *(keywords.pop(name) for name in names[len(arguments) :] if name in keywords)]
        for place, (name, translate) in enumerate(zip(names[: len(given)], translations, strict=False)):
            if translate:
                given[place] = translated(
                    given[place], translate, keywords.get(f"{name}_dir_fd", keywords.get("dir_fd"))
                )
        return function(*given, **keywords)

    return call


def _replace_opening(mirror: Mirror) -> None:
    open_file, open_descriptor = io.open, os.open

    def translation(changes: bool, keeps_content: bool) -> Translate:
        if mirror.thread.direct:
            return str
        return functools.partial(mirror.to_write, keep_content=keeps_content) if changes else mirror.to_read

    @functools.wraps(open_file)
    def open_private_file(file: Any, mode: str = "r", *options: Any, **more: Any) -> Any:
        translate = translation(not set(mode).isdisjoint("wax+"), "w" not in mode)
        return open_file(translated(file, translate), mode, *options, **more)

    @functools.wraps(open_descriptor)
    def open_private_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        translate = translation(bool(flags & _CHANGING), not flags & os.O_TRUNC)
        return open_descriptor(translated(path, translate, dir_fd), flags, mode, dir_fd=dir_fd)

    for module, name in ((builtins, "open"), (io, "open"), (tarfile, "bltn_open"), (bz2, "_builtin_open")):
        setattr(module, name, open_private_file)
    os.open = open_private_descriptor


def _hide_links(mirror: Mirror) -> None:
    """`os.walk` and `Path.rglob` do not enter links, and would miss data."""
    scan, is_link = os.scandir, os.path.islink

    class Entries(contextlib.AbstractContextManager["Entries"]):
        def __init__(self, path: Any) -> None:
            with scan(translated(path, mirror.to_read)) as entries:
                self._entries = iter([_Entry(entry, os.path.join(path, entry.name), mirror) for entry in entries])

        def __iter__(self) -> Iterator["_Entry"]:
            return self

        def __next__(self) -> "_Entry":
            return next(self._entries)

        def __exit__(self, *exception: object) -> None:
            self.close()

        def close(self) -> None:
            self._entries = iter([])

    @functools.wraps(scan)
    def scan_without_links(path: Any = ".") -> Any:
        if mirror.thread.direct or not isinstance(path, str | os.PathLike):
            return scan(path)
        return Entries(path) if mirror.has_links(os.fspath(path)) else scan(path)

    @functools.wraps(is_link)
    def is_users_link(path: Any) -> bool:
        return is_link(path) and (mirror.thread.direct or not mirror.stands_for_real_entry(os.fsdecode(path)))

    os.scandir, os.path.islink = scan_without_links, is_users_link


class _Entry:
    def __init__(self, entry: "os.DirEntry[str]", path: str, mirror: Mirror) -> None:
        self.name, self.path, self.inode = entry.name, path, entry.inode
        self._entry = entry
        self._hidden = entry.is_symlink() and mirror.stands_for_real_entry(entry.path)

    def __fspath__(self) -> str:
        return self.path

    def is_symlink(self) -> bool:
        return self._entry.is_symlink() and not self._hidden

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_dir(follow_symlinks=follow_symlinks or self._hidden)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_file(follow_symlinks=follow_symlinks or self._hidden)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._entry.stat(follow_symlinks=follow_symlinks or self._hidden)
