"""Measures the teardown delay of tf.data iterators.

An iterator's autotuner often misses the signal to stop. Teardown then blocks until the autotuner next wakes: 20, 60,
140 or 300 ms after the first batch, and so on. That can double an epoch's time, and hides any change that does not move
the epoch's end past a wake-up.
"""

import threading
import time
from typing import Any

from feedbench.worker import tf_compat
from feedbench.worker.loops import FIT_THREAD


class TeardownTimer:
    """Stays active for the life of the process, so create only one."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._timing = False

        def tear_down(iterator: Any) -> None:
            began = time.perf_counter()
            vars(iterator).clear()  # Releases the iterator's resource, as Python would do next.
            if threading.current_thread().name in ("MainThread", FIT_THREAD):  # Only these threads delay training.
                self._seconds += time.perf_counter() - began

        try:
            tf_compat.on_iterator_teardown(tear_down)
            self._timing = True
        except tf_compat.Moved as moved:
            moved.warn("verdicts include the iterator teardown delay")

    def take(self) -> float | None:
        """The seconds since the last call."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds if self._timing else None
