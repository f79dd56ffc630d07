"""The clock of all that a worker times. Call it as `clock.now()`, since an isolated worker may replace it."""

import time
from collections.abc import Callable

now: Callable[[], float] = time.perf_counter
