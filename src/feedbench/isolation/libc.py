"""Calls of the C library and of the kernel that Python's `os` lacks."""

import ctypes
import os

AT_WORKING_FOLDER = -100
MOST_LINKS = 40
"""The kernel follows no more in one path."""
_PR_SET_NO_NEW_PRIVS = 38

_library = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None  # Windows only reads results.

Argument = int | str | bytes | ctypes.Array[ctypes.c_char] | None


def call(function: str, *arguments: Argument, name: str = "") -> int:
    """Raises OSError, whose text starts with `name` or else with the name of the function."""
    converted = (
        ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) if isinstance(each, str) else each
        for each in arguments
    )
    result = int(getattr(_library, function)(*converted))
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name or function}: {os.strerror(number)}")
    return result


def give_up_new_privileges() -> None:
    """The kernel requires this of a process that restricts itself. Programs such as `sudo` then no longer work."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
