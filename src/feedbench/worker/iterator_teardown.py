"""Times the dropping of tf.data iterators.

An iterator's autotuner often misses the signal to stop, and the drop then blocks until it next wakes: 20, 60, 140 or
300 ms after the first batch, and so on. That can double an epoch, and hides any change that ends before the same tick.
"""

import threading
import time
from typing import Any

from feedbench.worker import tf_compat
from feedbench.worker.loops import FIT_THREAD


class TeardownTimer:
    """Counts for the rest of the process, so make only one."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._timing = False

        def drop(iterator: Any) -> None:
            began = time.perf_counter()
            vars(iterator).clear()  # What Python would do next, and the last reference to the iterator's resource.
            if threading.current_thread().name in ("MainThread", FIT_THREAD):  # No other holds up the training.
                self._seconds += time.perf_counter() - began

        try:
            tf_compat.on_iterator_teardown(drop)
            self._timing = True
        except tf_compat.Moved as moved:
            moved.warn("verdicts include the iterator teardown delay")

    def take(self) -> float | None:
        """The seconds since the last call."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds if self._timing else None
