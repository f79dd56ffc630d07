"""What /proc says about sockets, and about the files that processes have open. See proc_net(5)."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

_LISTENING = "0A"


def open_files(pids: Iterable[int]) -> set[str]:
    """A socket has the form `socket:[INODE]`."""
    names = set()
    for pid in pids:
        with contextlib.suppress(OSError):  # The process has ended.
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    names.add(os.readlink(f"/proc/{pid}/fd/{number}"))
    return names


def unix_sockets(pid: int) -> Iterator[tuple[str, str]]:
    """The address of each socket in the process's network, and its name in `open_files`. `@` marks an abstract one."""
    for line in _table(pid, "unix"):
        if len(fields := line.split(maxsplit=7)) == 8:
            yield fields[7], f"socket:[{fields[6]}]"


def served_ports(pid: int, protocol: str) -> Iterator[tuple[int, str]]:
    """As `unix_sockets`, for `tcp` or `udp`."""
    for fields in map(str.split, (*_table(pid, protocol), *_table(pid, f"{protocol}6"))):
        if protocol == "udp" or fields[3] == _LISTENING:
            yield int(fields[1].rpartition(":")[2], 16), f"socket:[{fields[9]}]"


def _table(pid: int, name: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError):  # The kernel lacks that protocol.
        return os.fsdecode(Path(f"/proc/{pid}/net/{name}").read_bytes()).splitlines()[1:]
    return []
