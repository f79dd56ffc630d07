"""The calibration benchmark: measures the machine's current speed with work that does not use TensorFlow.

It runs in the parent while the worker is stopped. An epoch computes, interprets Python, moves memory and wakes threads
on other cores. On a shared machine these slow down separately, so the benchmark times all four.
"""

import contextlib
import copy
import os
import platform
import random
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from statistics import geometric_mean

from feedbench.process.system import cores

IDENTITY = f"2/zlib-{zlib.ZLIB_RUNTIME_VERSION}/python-{'.'.join(platform.python_version_tuple()[:2])}"
"""Times with different identities are not comparable. Raise the number with any change to this module's code."""

_TEXT = bytes(random.Random(0).choices(b"abcdefghijklmnop", k=100_000))
_OBJECTS = [{"number": number, "text": str(number), "list": [number] * 3} for number in range(400)]
_MEMORY = memoryview(bytearray(b"x") * 16_000_000)
_HANDOFFS = 100


def yardstick() -> float:
    used = cores()[:2]
    parts = [geometric_mean(_timed(work, core) for core in used) for work in (_compress, _interpret, _move_memory)]
    return geometric_mean([*parts, _hand_off(used[0], used[-1])])


def _compress() -> None:
    zlib.compress(_TEXT)


def _interpret() -> None:
    copy.deepcopy(_OBJECTS)


def _move_memory() -> None:
    half = len(_MEMORY) // 2
    _MEMORY[:half] = _MEMORY[half:]


def _timed(work: Callable[[], None], core: int) -> float:
    with _pinned(core):
        began = time.perf_counter()
        work()
        return time.perf_counter() - began


def _hand_off(here: int, there: int) -> float:
    ping, pong = threading.Lock(), threading.Lock()
    ping.acquire()
    pong.acquire()

    def answer() -> None:
        with _pinned(there):
            for _ in range(_HANDOFFS + 1):
                pong.release()
                ping.acquire()

    other = threading.Thread(target=answer, daemon=True)
    other.start()
    with _pinned(here):
        pong.acquire()
        began = time.perf_counter()
        for _ in range(_HANDOFFS):
            ping.release()
            pong.acquire()
        seconds = time.perf_counter() - began
    ping.release()
    other.join()
    return seconds


@contextlib.contextmanager
def _pinned(core: int) -> Iterator[None]:
    """Pins the calling thread to one core."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
