"""A private view of the file system, in which every change stays.

The mirror is a folder that stands for `/`. It holds links to the real entries. A folder that is to change is replaced
with a folder of links, and a file with a copy. The working folder is in the mirror, so a relative path gives this view
even to code that is not written in Python. An absolute path has to be translated.
"""

import contextlib
import os
import re
import shutil
import threading
from collections.abc import Iterator, Sequence
from typing import Any

_NAME = "mirror-of-files"
_URL = re.compile(r"(?!ram:|file:)(\w+)://")
_REMOTE = "/remote-files/"


def is_mirrored(path: str) -> bool:
    return f"/{_NAME}/" in path


def real_name(path: str) -> str:
    """The path that one in a mirror stands for."""
    return "/" + path.partition(f"/{_NAME}/")[2] if is_mirrored(path) else path


class _ThreadState(threading.local):
    direct = False


class Mirror:
    def __init__(self, folder: str, writable: Sequence[str]) -> None:
        self.root = os.path.join(os.path.realpath(folder), _NAME)
        self.thread = _ThreadState()
        """While `direct` is set, this thread's paths must not be translated."""
        self.changed_folders: set[str] = set()
        """The real folders in which an entry was changed by its absolute path."""
        self._writable = tuple(os.path.join(each, "") for each in writable)
        self._changed: set[str] = set()
        self._parents: set[str] = set()
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))
        os.symlink("/", self.root)

    def to_read(self, path: str) -> str:
        if not self._changed or path.startswith(self.root) or not (path.startswith("/") or _URL.match(path)):
            return path
        name = self._name_of(path)
        listed = name and os.path.dirname(name.partition("*")[0]) if "*" in path else name
        return self.root + name if name and (listed in self._parents or self._is_changed(name)) else path

    def to_replace(self, path: str) -> str:
        """For creating, deleting or renaming the entry itself."""
        if not (name := self._name_of(path)):
            return real_name(os.path.abspath(path)) if "://" not in path else path
        with self._changing():
            self._own_folder(os.path.dirname(name))
            if not self._is_changed(name):
                self._changed.add(name)
                self._parents.add(os.path.dirname(name))
                if path.startswith("/") and not is_mirrored(path):
                    self.changed_folders.add(os.path.dirname(name))
        return self.root + name

    def to_write(self, path: str, keep_content: bool = True) -> str:
        private = self.to_replace(path)
        with self._changing():
            if is_mirrored(private) and os.path.islink(private) and not os.path.isdir(private):
                real, exists = os.path.realpath(private), os.path.isfile(private)
                if exists or not os.path.exists(private):  # A device or a pipe stays what it is.
                    os.unlink(private)
                if exists:
                    shutil.copyfile(real if keep_content else os.devnull, private)
        return private

    def to_fill(self, path: str) -> str:
        """For a folder in which any code may then create files. The folder need not exist."""
        private = self.to_replace(path)
        if is_mirrored(private):
            with self._changing():
                self._own_folder(real_name(private))
        return private

    def to_enter(self, path: str) -> str:
        if not (name := self._name_of(path)):
            return real_name(os.path.abspath(path))
        with self._changing():
            self._own_folder(name)
        return self.root + name

    def remove_tree(self, path: str, *options: Any, **more: Any) -> None:
        """Never follows a link, which would lead to the real files."""
        private = self.to_replace(path)
        with self._changing():
            if is_mirrored(private) and os.path.islink(private):
                os.unlink(private)
            else:
                _remove_tree(private, *options, **more)

    def has_links(self, folder: str) -> bool:
        """Whether the folder is one of the mirror's own, and not a real one."""
        private = self.to_read(folder)
        with self._changing():
            return is_mirrored(os.path.realpath(private) + "/")

    def stands_for_real_entry(self, path: str) -> bool:
        """Whether the path is one of the mirror's own links."""
        absolute = os.path.abspath(self.to_read(path))
        with self._changing(), contextlib.suppress(OSError):
            return (
                is_mirrored(absolute)
                and os.readlink(absolute) == (real := real_name(absolute))
                and not os.path.islink(real)
            )
        return False

    def _name_of(self, path: str) -> str | None:
        """The real, absolute name of a path. None if it may really be changed."""
        if _URL.match(path):
            return _REMOTE + os.path.normpath(path.replace("://", "/", 1))
        if path.startswith("ram://"):
            return None
        name = real_name(os.path.abspath(path.removeprefix("file://")) + "/")
        return None if name.startswith(self._writable) else name.rstrip("/") or "/"

    def _is_changed(self, name: str) -> bool:
        while name and name not in self._changed:
            name = name.rpartition("/")[0]
        return bool(name)

    def _own_folder(self, name: str) -> None:
        """Replaces the links to a folder and to its parents with folders of links."""
        private, parts = self.root, [part for part in name.split("/") if part]
        for following in (*parts, None):
            if os.path.islink(private) and os.path.isdir(private):
                real = os.readlink(private) if os.path.isabs(os.readlink(private)) else os.path.realpath(private)
                entries = os.listdir(real) if os.access(real, os.R_OK) else [following] if following else []
                os.unlink(private)
                os.mkdir(private)
                for entry in entries:
                    os.symlink(os.path.join(real, entry), os.path.join(private, entry))
            private = os.path.join(private, following or "")
        if name.startswith(_REMOTE):
            os.makedirs(private, exist_ok=True)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            before, self.thread.direct = self.thread.direct, True
            try:
                yield
            finally:
                self.thread.direct = before


_remove_tree = shutil.rmtree
