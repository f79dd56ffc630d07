"""Gives this process a view of all files in which every change is private.

Each writable mount gets an overlay, whose upper layer lies in the worker's folder. What cannot have one is read-only.
See https://docs.kernel.org/filesystems/overlayfs.html.
"""

import contextlib
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable

from feedbench.isolation import mounts
from feedbench.isolation.file_changes import SHARED_MEMORY
from feedbench.isolation.plan import Plan, is_within

_IN_MEMORY = ("tmpfs", "ramfs")
_OF_THE_KERNEL = ("/dev", "/sys")
"""An overlay would break their special files, so they are read-only."""
_MOST_SPLIT_ENTRIES = 5000
"""Each entry of a split folder may need a mount, and the kernel allows 100,000 by default."""
_COPY_BUDGET_BYTES, _MOST_COPIED_ENTRIES = 64 * 2**20, 200
"""For all split folders together, and for each folder in one. Every worker makes the copies again."""


def enter_view(plan: Plan, unprivileged: bool, sockets: Iterable[str]) -> None:
    """The `sockets` stay reachable, which they are not through an overlay. Raises OSError."""
    view = _View(plan, unprivileged)
    view.show("/")
    for path in plan.data:
        mounts.bind(path, view.root + path, read_only=True)
    for path in plan.writable:
        mounts.bind(path, view.root + path)
    for path in sockets:
        with contextlib.suppress(OSError):  # It is gone, or belongs to somebody else.
            mounts.bind(path, view.root + os.path.realpath(path))
    mounts.make_root(view.root)


class _View:
    def __init__(self, plan: Plan, unprivileged: bool) -> None:
        self._plan, self._unprivileged = plan, unprivileged
        self._types = mounts.types_by_path()
        self._budget_bytes = _COPY_BUDGET_BYTES
        self.root, self._on_disk, self._in_memory = (
            tempfile.mkdtemp(prefix=name, dir=plan.folder) for name in ("root-", "changes-", "memory-")
        )
        mounts.stop_sharing()
        mounts.keep_out_of_binds(self.root)
        mounts.memory(self._in_memory)
        try:
            self._try_layers_in(self._on_disk)
        except OSError:  # NFS cannot hold an upper layer, and neither can the overlay that is a container's root.
            self._on_disk = self._in_memory
            self._try_layers_in(self._in_memory)

    def show(self, path: str) -> None:
        """Puts the path, and all below it, at its place in the view."""
        if is_within(path, ("/proc", *self._plan.writable)):
            mounts.bind(path, self.root + path)
            return
        below = self._mounts_below(path)
        if not self._is_coverable(path):
            mounts.bind(path, self.root + path, read_only=True)
        elif not os.path.isdir(path):
            self._show_file(path)
        elif not self._overlay(path):
            if below and self._split(path):
                return
            mounts.bind(path, self.root + path, read_only=True)
        for mount in below:
            if os.path.exists(mount):  # Otherwise another mount hides it, or this user may not reach it.
                self.show(mount)

    def _try_layers_in(self, folder: str) -> None:
        """An overlay also mounts where it cannot hide a deleted folder, and then fails the job that deletes one."""
        lower, merged = tempfile.mkdtemp(dir=folder), tempfile.mkdtemp(dir=folder)
        os.makedirs(f"{lower}/old/entry")
        mounts.overlay(lower, _new_layer(folder), merged, self._unprivileged)
        shutil.rmtree(f"{merged}/old")
        os.mkdir(f"{merged}/old")

    def _mounts_below(self, folder: str) -> list[str]:
        """Only those with no other mount between them and the folder."""
        inside = [path for path in self._types if path != folder and is_within(path, [folder])]
        return [path for path in inside if self._mount_of(os.path.dirname(path)) not in inside]

    def _mount_of(self, path: str) -> str:
        while path != "/" and path not in self._types:
            path = os.path.dirname(path)
        return path

    def _is_coverable(self, path: str) -> bool:
        if is_within(path, _OF_THE_KERNEL) and not is_within(path, [SHARED_MEMORY]):
            return False
        if self._types.get(self._mount_of(path)) == "autofs":
            return False
        try:
            return not os.statvfs(path).f_flag & os.ST_RDONLY
        except OSError:
            return False

    def _layers_for(self, path: str) -> str:
        """What the job would write to memory stays in memory, so that it is as fast."""
        return self._in_memory if self._types.get(self._mount_of(path)) in _IN_MEMORY else self._on_disk

    def _overlay(self, folder: str) -> bool:
        if self._unprivileged and self._mounts_below(folder):  # The kernel would refuse to uncover what they hide.
            return False
        layer = _new_layer(self._layers_for(folder))
        self._copy_foreign(folder, f"{layer}/upper")
        try:
            mounts.overlay(folder, layer, self.root + folder, self._unprivileged)
        except OSError:
            return False
        return True

    def _copy_foreign(self, folder: str, upper: str) -> None:
        """Copies up in advance what the overlay could not. The plan lists a folder before its entries."""
        own_mount = self._mount_of(folder)
        inside = (path for path in self._plan.foreign if path != folder and is_within(path, [folder]))
        copies = {path: os.path.join(upper, os.path.relpath(path, folder)) for path in inside}
        copies = {path: copy for path, copy in copies.items() if self._mount_of(path) == own_mount}
        for path, copy in copies.items():
            with contextlib.suppress(OSError):  # It has been deleted since the plan was made.
                os.mkdir(copy) if os.path.isdir(path) else shutil.copyfile(path, copy)
        for path, copy in reversed([(folder, upper), *copies.items()]):
            _copy_attributes(path, copy)

    def _split(self, folder: str) -> bool:
        """Builds a folder again from its entries, because a mount below it rules out an overlay."""
        try:
            entries = list(itertools.islice(os.scandir(folder), _MOST_SPLIT_ENTRIES + 1))
        except OSError:
            return False
        if len(entries) > _MOST_SPLIT_ENTRIES:
            return False
        twin = tempfile.mkdtemp(dir=self._layers_for(folder))
        mounts.bind(twin, self.root + folder)
        # The job's own folder goes first, before the files around it use up the budget for copies.
        for entry in sorted(entries, key=lambda entry: not is_within(self._plan.cwd, [entry.path])):
            place = os.path.join(twin, entry.name)
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if entry.is_symlink():
                    os.symlink(os.readlink(entry), place)
                elif not self._copy_if_small(entry.path, place):  # A copy can be deleted, and a mount cannot.
                    os.mkdir(place) if entry.is_dir() else os.mknod(place)
                    self.show(entry.path)
        _copy_attributes(folder, twin)
        return True

    def _show_file(self, file: str) -> None:
        copy = os.path.join(tempfile.mkdtemp(dir=self._on_disk), "file")
        copied = self._copy_if_small(file, copy)
        mounts.bind(copy if copied else file, self.root + file, read_only=not copied)

    def _copy_if_small(self, path: str, copy: str) -> bool:
        stay_real = (*self._plan.writable, *(self._types if os.path.isdir(path) else ()))
        if not os.access(path, os.W_OK) or any(is_within(each, [path]) for each in stay_real):
            return False
        size = _size_if_plain(path)
        if size is None or size > self._budget_bytes:
            return False
        self._budget_bytes -= size
        shutil.copytree(path, copy, symlinks=True) if os.path.isdir(path) else shutil.copy2(path, copy)
        return True


def _new_layer(folder: str) -> str:
    layer = tempfile.mkdtemp(dir=folder)
    os.mkdir(f"{layer}/upper")
    os.mkdir(f"{layer}/work")
    return layer


def _copy_attributes(path: str, copy: str) -> None:
    """Where the owner cannot be copied, this user owns the copy, and gets the rights that it has to the original."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        mode = stat.S_IMODE(status.st_mode)
        try:
            os.chown(copy, status.st_uid, status.st_gid)
        except OSError:
            rights = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(path, right))
            mode = mode & ~stat.S_IRWXU | rights << 6
        os.chmod(copy, mode)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _size_if_plain(path: str) -> int | None:
    """The bytes of a file or of a folder. None if it holds many entries, special files or unreadable ones."""
    paths, size = [path], 0
    try:
        for each in paths:
            status = os.lstat(each)
            if stat.S_ISDIR(status.st_mode):
                paths += (entry.path for entry in itertools.islice(os.scandir(each), _MOST_COPIED_ENTRIES))
            elif not stat.S_ISLNK(status.st_mode) and not (stat.S_ISREG(status.st_mode) and os.access(each, os.R_OK)):
                return None
            if len(paths) > _MOST_COPIED_ENTRIES:
                return None
            size += status.st_size
    except OSError:
        return None
    return size
