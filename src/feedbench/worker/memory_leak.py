"""What a process keeps each time that it does the same thing again."""

import contextlib
import ctypes
import gc
import time
from collections.abc import Callable

from feedbench.model.inspection import LEAK_REPEATS
from feedbench.worker import resources

LEAST_BYTES = 4 * 2**20


def kept_bytes(action: Callable[[], object], least_bytes: int, deadline: float) -> tuple[int, ...] | None:
    """Stops at the first time that keeps next to nothing. None if time or memory ran out first."""
    kept: list[int] = []
    before = _resident_bytes()
    while len(kept) < LEAK_REPEATS and (not kept or kept[-1] >= least_bytes):
        if time.monotonic() > deadline or 2 * max(kept, default=0) > (resources.free_memory_bytes() or 2**62):
            return None
        action()
        now = _resident_bytes()
        kept.append(now - before)
        before = now
    return tuple(kept)


def _resident_bytes() -> int:
    """After the allocator has handed back what it merely retains, as it does of a shuffle buffer."""
    gc.collect()
    with contextlib.suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
    resident = resources.memory_status("VmRSS")
    if resident is None:
        raise OSError("this system has no /proc/self/status")
    return resident
