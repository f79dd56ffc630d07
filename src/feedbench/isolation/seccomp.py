"""Has the kernel hold chosen system calls of a process, and of all that it starts, until another process answers.

See seccomp(2) and seccomp_unotify(2). Other calls run at full speed.
"""

import ctypes
import errno
import os
import platform
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from feedbench.isolation import libc

_X86_64 = {
    "open": 2, "connect": 42, "sendto": 44, "sendmsg": 46, "truncate": 76, "chdir": 80, "fchdir": 81, "rename": 82,
    "mkdir": 83, "rmdir": 84, "creat": 85, "link": 86, "unlink": 87, "symlink": 88, "chmod": 90, "fchmod": 91,
    "chown": 92, "fchown": 93, "lchown": 94, "utime": 132, "mknod": 133, "setxattr": 188, "lsetxattr": 189,
    "fsetxattr": 190, "removexattr": 197, "lremovexattr": 198, "fremovexattr": 199, "utimes": 235, "openat": 257,
    "mkdirat": 258, "mknodat": 259, "fchownat": 260, "futimesat": 261, "unlinkat": 263, "renameat": 264,
    "linkat": 265, "symlinkat": 266, "fchmodat": 268, "utimensat": 280, "sendmmsg": 307, "renameat2": 316,
    "seccomp": 317,
}  # fmt: skip
_AARCH64 = {
    "setxattr": 5, "lsetxattr": 6, "fsetxattr": 7, "removexattr": 14, "lremovexattr": 15, "fremovexattr": 16,
    "mknodat": 33, "mkdirat": 34, "unlinkat": 35, "symlinkat": 36, "linkat": 37, "renameat": 38, "truncate": 45,
    "chdir": 49, "fchdir": 50, "fchmod": 52, "fchmodat": 53, "fchownat": 54, "fchown": 55, "openat": 56,
    "utimensat": 88, "connect": 203, "sendto": 206, "sendmsg": 211, "sendmmsg": 269, "renameat2": 276, "seccomp": 277,
}  # fmt: skip
_EVERYWHERE = {
    "io_uring_setup": 425, "openat2": 437, "fchmodat2": 452, "setxattrat": 463, "removexattrat": 466,
    "file_setattr": 469,
}  # fmt: skip
_ARCHITECTURE, _OWN = {"x86_64": (0xC000003E, _X86_64), "aarch64": (0xC00000B7, _AARCH64)}.get(
    platform.machine(), (0, {})
)
NUMBERS = {**_OWN, **_EVERYWHERE}
_NAMES = {number: name for name, number in NUMBERS.items()}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _HOLD, _ABSENT = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 2, 1 << 3, 1 << 5
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _CONTINUE, _AT_THIS_NUMBER = 0xC0502100, 0xC0182101, 0x40182103, 1, 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_LONGEST_PATH = 4096


class Rule(NamedTuple):
    """Holds a call. With `argument`, only if that argument has one of `bits`, or is not `unless`."""

    name: str
    argument: int | None = None
    bits: int = 0
    unless: int | None = None
    absent: bool = False
    """The call fails as on an older kernel, so that a program uses an older call in its place."""


def hold(rules: Iterable[Rule]) -> int:
    """Applies to this thread and later ones. Returns the descriptor for a `Listener`. Raises OSError."""
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if not _ARCHITECTURE or release < (5, 9):
        raise OSError(errno.ENOSYS, "seccomp needs Linux 5.9 or later, on x86-64 or ARM64")
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _ARCHITECTURE), (_RETURN, 0, 0, _ALLOW)]
    steps.append((_LOAD, 0, 0, _NUMBER_AT))
    for rule in rules:
        if rule.name in NUMBERS:
            block = _steps_of(rule)
            steps += [(_IF_EQUAL, 0, len(block), NUMBERS[rule.name]), *block]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    # Otherwise an older kernel turns on mitigations that slow all code, and a signal interrupts a held call.
    flags = _NEW_LISTENER | _KEEP_SPECULATION | (_WAIT_KILLABLE if release >= (5, 19) else 0)
    libc.give_up_new_privileges()
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return libc.call("syscall", NUMBERS["seccomp"], _SET_FILTER, flags, program, name="seccomp")


def _steps_of(rule: Rule) -> list[tuple[int, int, int, int]]:
    held, allowed = (_RETURN, 0, 0, _ABSENT if rule.absent else _HOLD), (_RETURN, 0, 0, _ALLOW)
    if rule.argument is None:
        return [held]
    low_half = (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * rule.argument)
    test = (_IF_ANY_BIT, 0, 1, rule.bits) if rule.unless is None else (_IF_EQUAL, 1, 0, rule.unless)
    return [low_half, test, held, allowed]


class HeldCall(NamedTuple):
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    def integer(self, place: int) -> int:
        return ctypes.c_int(self.arguments[place]).value

    def read(self, address: int, size: int) -> bytes:
        """Reads the caller's memory, up to the end of what is mapped."""
        descriptor = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, address)
        finally:
            os.close(descriptor)

    def text(self, place: int) -> str:
        """Empty for a null pointer."""
        address = self.arguments[place]
        return os.fsdecode(self.read(address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""


class Listener:
    """Each method raises FileNotFoundError if the caller has been killed or interrupted meanwhile."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def receive(self) -> HeldCall:
        room = ctypes.create_string_buffer(_NOTIFICATION.size)
        libc.call("ioctl", self.descriptor, _RECEIVE, room)
        identity, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(room.raw)
        return HeldCall(identity, thread, _NAMES[number], tuple(arguments))

    def answer(self, call: HeldCall, error: int | None) -> None:
        """With None, the kernel runs the call. Otherwise the call ends with that errno, where 0 is success."""
        response = struct.pack("=QqiI", call.id, 0, -(error or 0), _CONTINUE if error is None else 0)
        libc.call("ioctl", self.descriptor, _SEND, ctypes.create_string_buffer(response))

    def replace_descriptor(self, call: HeldCall, theirs: int, ours: int) -> None:
        request = struct.pack("=QIIII", call.id, _AT_THIS_NUMBER, ours, theirs, os.O_CLOEXEC)
        libc.call("ioctl", self.descriptor, _ADD_DESCRIPTOR, request)
