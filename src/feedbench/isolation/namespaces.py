"""Moves this process into namespaces of its own. Its user, its group and its privileges stay as they are."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from feedbench.isolation import libc

_MOUNTS, _USERS, _NETWORK = 0x20000, 0x10000000, 0x40000000
_CAPABILITY_VERSION = 0x20080522
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


@contextlib.contextmanager
def entered(network: bool) -> Iterator[bool]:
    """The process may mount within the block. Gives whether it needed a user namespace for that.

    The process must have one thread. Without `network`, it has only a loopback interface of its own.
    """
    header, capabilities = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0)), _room_for_sets()
    libc.call("capget", header, capabilities)
    kinds = _MOUNTS | (0 if network else _NETWORK)
    try:
        libc.call("unshare", kinds)
        unprivileged = False
    except PermissionError:
        _enter_user_namespace(kinds)
        unprivileged = True
    if not network:
        with socket.socket(type=socket.SOCK_DGRAM) as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    yield unprivileged
    libc.call("capset", header, capabilities)


def _room_for_sets() -> "ctypes.Array[ctypes.c_char]":
    """The effective, permitted and inheritable capabilities have 64 bits each."""
    return ctypes.create_string_buffer(3 * 8)


def _enter_user_namespace(kinds: int) -> None:
    own = {"uid_map": os.geteuid(), "gid_map": os.getegid()}
    with _mapping_every_id() if os.geteuid() == 0 else contextlib.nullcontext():
        libc.call("unshare", kinds | _USERS)
    for name, number in own.items():
        if not (file := Path("/proc/self", name)).read_text():
            Path("/proc/self/setgroups").write_text("deny")
            file.write_text(f"{number} {number} 1")


@contextlib.contextmanager
def _mapping_every_id() -> Iterator[None]:
    """Root keeps its rights over other users' files only if their ids are mapped, which takes a process outside."""
    wait_end, signal_end = os.pipe()
    pid = os.getpid()
    if not (helper := os.fork()):
        try:
            os.close(signal_end)
            os.read(wait_end, 1)
            for name in ("uid_map", "gid_map"):
                ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
                Path(f"/proc/{pid}", name).write_text("".join(f"{first} {first} {size}\n" for first, _, size in ranges))
        finally:
            os._exit(0)
    try:
        yield
    finally:
        os.close(wait_end)
        os.close(signal_end)
        os.waitpid(helper, 0)
