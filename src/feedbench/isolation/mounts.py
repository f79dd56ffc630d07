"""Reads and changes the mounts of this process. See mount(2) and proc_pid_mountinfo(5)."""

import os
import re
import struct
from pathlib import Path

from feedbench.isolation import libc

_BIND, _MOVE, _RECURSIVE, _UNBINDABLE, _PRIVATE = 1 << 12, 1 << 13, 1 << 14, 1 << 17, 1 << 18
_DETACH = 2
_MOUNT_SETATTR, _AT_RECURSIVE, _READ_ONLY = 442, 0x8000, 1


def types_by_path() -> dict[str, str]:
    """The type of file system at each mount point."""
    types = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        place, _, source = line.partition(b" - ")
        path = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), place.split(b" ")[4])
        types[os.fsdecode(path)] = os.fsdecode(source.split(b" ")[0])
    return types


def stop_sharing() -> None:
    """No mount of this process then appears elsewhere, and no later mount from elsewhere appears here, unprotected."""
    _mount(None, "/", None, _RECURSIVE | _PRIVATE)


def keep_out_of_binds(folder: str) -> None:
    """What is mounted at the folder is left out when a folder above it is bound."""
    _mount(folder, folder, None, _BIND)
    _mount(None, folder, None, _UNBINDABLE)


def bind(source: str, target: str, read_only: bool = False) -> None:
    """Includes the mounts below `source`. Devices, pipes and sockets stay usable on a read-only mount."""
    _mount(source, target, None, _BIND | _RECURSIVE)
    if read_only:
        change = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
        libc.call(
            "syscall", _MOUNT_SETATTR, libc.AT_WORKING_FOLDER, target, _AT_RECURSIVE, change, len(change), name="mount"
        )


def detach(target: str) -> None:
    libc.call("umount2", target, _DETACH)


def memory(target: str) -> None:
    _mount("tmpfs", target, "tmpfs", 0, "mode=700,size=100%")


def overlay(lower: str, layer: str, target: str, unprivileged: bool) -> None:
    """`layer` holds the folders `upper` and `work`. Only a privileged mount can rename a folder of `lower`."""
    folders = {"lowerdir": lower, "upperdir": f"{layer}/upper", "workdir": f"{layer}/work"}
    options = [name + "=" + re.sub(r"([\\,:])", r"\\\1", path) for name, path in folders.items()]
    # Without `index=off`, a kernel may refuse an upper folder that lies within another overlay's folders.
    options += ["index=off", "userxattr" if unprivileged else "redirect_dir=on"]
    _mount("overlay", target, "overlay", 0, ",".join(options))


def make_root(folder: str) -> None:
    """The move keeps the process from counting as chrooted, which would forbid it namespaces of its own."""
    os.chdir(folder)
    _mount(".", "/", None, _MOVE)
    os.chroot(".")


def _mount(source: str | None, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    libc.call("mount", source, target, kind, flags, options)
