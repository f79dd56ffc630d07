"""Runs a command as a restricted system would: `python restricted.py RESTRICTIONS COMMAND...`.

RESTRICTIONS has words with commas between them. `namespaces`, `landlock` and `seccomp` make that feature answer "not
implemented". `no-admin` takes CAP_SYS_ADMIN from root, as a container does. `user` makes root an ordinary user who can
read this Python, and `mount=FOLDER` first mounts that folder onto itself.
"""

import ctypes
import os
import platform
import struct
import subprocess
import sys
from pathlib import Path

USER, OTHER_GROUP = 12345, 12346
CALLS = {
    "x86_64": {"namespaces": (165, 272, 430), "seccomp": (317,)},  # mount, unshare, fsopen
    "aarch64": {"namespaces": (40, 97, 430), "seccomp": (277,)},
}[platform.machine()] | {"landlock": (444, 445, 446)}
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN, ENOSYS, ALLOW = 0x20, 0x15, 0x06, 0x50000 | 38, 0x7FFF0000
LIBC = ctypes.CDLL(None)


def prctl(*arguments):
    words = [each if isinstance(each, bytes) else ctypes.c_ulong(each) for each in (*arguments, 0, 0, 0)]
    assert LIBC.prctl(*words[:5]) == 0


def refuse(numbers):
    steps = [(LOAD_NUMBER, 0, 0, 0)]
    for number in numbers:
        steps += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, ENOSYS)]
    steps.append((RETURN, 0, 0, ALLOW))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl(38, 1)  # No new privileges.
    prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)))


def mount(*arguments, descriptors=()):
    subprocess.run(["mount", "--no-canonicalize", *map(str, arguments)], check=True, pass_fds=descriptors)


def open_to_everybody(folders):
    """Covers each closed folder above them, such as root's home, with one that holds only them."""
    descriptors = {folder: os.open(folder, os.O_PATH) for folder in sorted(folders)}
    for folder, descriptor in descriptors.items():
        for closed in [parent for parent in folder.parents if parent.exists() and not parent.stat().st_mode & 1][-1:]:
            mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", closed)
        if not folder.exists():
            folder.mkdir(parents=True)
            mount("--bind", f"/proc/self/fd/{descriptor}", folder, descriptors=[descriptor])


if __name__ == "__main__":
    restrictions = list(filter(None, sys.argv[1].split(",")))
    mounted = [each.removeprefix("mount=") for each in restrictions if each.startswith("mount=")]
    if mounted or "user" in restrictions:
        assert LIBC.unshare(0x20000) == 0
        mount("--make-rprivate", "/")
    for each in mounted:
        mount("--bind", each, each)
    if "user" in restrictions:
        pythons = [Path(each) for each in (sys.executable, os.environ.get("FEEDBENCH_TEST_PYTHON")) if each]
        homes = [form.parents[1] for python in pythons for form in (python, python.resolve())]
        open_to_everybody({*homes, Path(__file__).resolve().parents[3]})
        os.setgroups([OTHER_GROUP])
        os.setgid(USER)
        os.setuid(USER)
    if "no-admin" in restrictions:
        prctl(24, 21)  # Drops it from the bounding set.
    refuse([number for name in restrictions for number in CALLS.get(name, ())])
    os.execvp(sys.argv[2], sys.argv[2:])
