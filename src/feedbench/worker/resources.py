"""What this process uses, and whether more would fit."""

import contextlib
import functools
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from feedbench.model.errors import FeedbenchError

_FILES = {"": ("", "memory.max", "anon"), "memory": ("memory", "memory.limit_in_bytes", "total_rss")}
"""For version 2 and version 1: the folder, the file with the limit, and the key for what cannot be reclaimed."""


class ActiveTime:
    """Measures how long this process's threads have been running or runnable."""

    def __init__(self) -> None:
        self._queued = _queued_ns()
        self._cpu_s = time.process_time()

    def seconds(self) -> float:
        cpu_s = time.process_time() - self._cpu_s
        return cpu_s + sum(now - self._queued.get(thread, 0) for thread, now in _queued_ns().items()) / 1e9


def _queued_ns() -> dict[str, int]:
    queued = {}
    with contextlib.suppress(OSError):
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):  # The thread has ended.
                queued[thread.name] = int((thread / "schedstat").read_bytes().split()[1])
    return queued


def memory_status(key: str, file: str = "/proc/self/status") -> int | None:
    with contextlib.suppress(OSError):
        for line in Path(file).read_text().splitlines():
            if line.startswith(f"{key}:"):
                return int(line.split()[1]) * 1024
    return None


@functools.cache
def resident_at_start() -> int | None:
    """The size of the process at the first call, which comes before any of the user's code."""
    return memory_status("VmRSS")


def free_memory_bytes() -> int | None:
    """The free memory of the host, or of the container or Slurm job if that is less. The page cache counts as free."""
    limits = [memory_status("MemAvailable", "/proc/meminfo")]
    with contextlib.suppress(OSError):
        limits += room_in_groups(Path("/proc/self/cgroup").read_text())
    if of_slurm := slurm_limit_bytes(os.environ):
        limits.append(of_slurm - (memory_status("VmRSS") or 0))
    return min((limit for limit in limits if limit is not None), default=None)


def free_device_bytes(device: str) -> int | None:
    if "GPU" not in device:
        return free_memory_bytes()
    import tensorflow as tf

    from feedbench.worker import tf_compat

    try:
        limit = next(gpu.memory_limit for gpu in tf_compat.local_gpus() if gpu.name.endswith(device[1:]))
    except tf_compat.Moved:
        return None
    return int(limit - tf.config.experimental.get_memory_info(device[1:])["current"])


def require_room(needed: float, free: int | None, what: str, next_step: str) -> None:
    if free is not None and needed > free:
        raise FeedbenchError(f"{what} needs {needed / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB is free. {next_step}")


def require_disk(needed: float, folder: Path, what: str) -> None:
    next_step = "Lower --feedbench-scale, or point TMPDIR at a larger disk."
    require_room(needed, shutil.disk_usage(folder).free, f"{what} on disk", next_step)


def room_in_groups(membership: str, root: Path = Path("/sys/fs/cgroup")) -> Iterator[int]:
    """`membership` is the text of /proc/self/cgroup. Any group above the process may have a limit, as in Slurm."""
    for _, controllers, path in (line.split(":", 2) for line in membership.splitlines()):
        for folder, limit, used in (_FILES[name] for name in controllers.split(",") if name in _FILES):
            # A container sees its own group as the root, although the path names it as the host does.
            for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
                with contextlib.suppress(OSError, ValueError, KeyError):
                    usage = dict(map(str.split, (root / folder / group / "memory.stat").read_text().splitlines()))
                    yield int((root / folder / group / limit).read_text()) - int(usage[used])


def slurm_limit_bytes(variables: Mapping[str, str]) -> int | None:
    """Slurm may enforce it without a control group. A limit of 0 means the whole node."""
    with contextlib.suppress(KeyError, ValueError):
        megabytes = variables.get("SLURM_MEM_PER_NODE") or int(variables["SLURM_MEM_PER_CPU"]) * int(
            variables["SLURM_CPUS_ON_NODE"]
        )
        return int(megabytes) * 2**20 or None
    return None
