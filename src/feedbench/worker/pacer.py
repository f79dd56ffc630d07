"""Runs a training loop as one stream of steps, which can pause after any step and at the end of any epoch."""

import math
import queue
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

TRAINING_THREAD = "feedbench-training"


@dataclass
class Parts:
    """Where the time went. Steps are counted as the loop announces them, so a short last group counts in full."""

    first_s: float = 0.0
    """From the start of an epoch to the end of its first step."""
    first_steps: int = 0
    steady_s: float = 0.0
    steady_steps: int = 0
    boundary_s: float = 0.0
    """From the end of an epoch's last step to the start of the next epoch."""


class Pacer:
    """The loop runs in a thread of its own, because `fit` cannot be left and entered again. Pauses are not timed."""

    def __init__(self, loop: Callable[["Pacer"], None], sync: Callable[[], None]) -> None:
        """`loop` is called repeatedly. `sync` waits for the device before a pause."""
        self.parts = Parts()
        self.cut = False
        """Asks the loop to abandon its epoch after the current step."""
        self.profile: Callable[[Any, str, Any], None] | None = None
        """For `sys.setprofile` in the loop's thread."""
        self._sync = sync
        self._go = threading.Semaphore(0)
        self._paused: queue.SimpleQueue[bool | BaseException] = queue.SimpleQueue()
        self._at_start = True
        self._stopped_s: float | None = None
        self._since = self._deadline = self._seconds = self._steps_left = 0.0
        threading.Thread(target=self._train, args=(loop,), name=TRAINING_THREAD, daemon=True).start()

    def run(self, seconds: float = math.inf, steps: float = math.inf) -> bool:
        """Trains until the first step after either limit, or to the end of the epoch. Returns whether that ended."""
        self._seconds, self._steps_left = seconds, steps
        self._go.release()
        result = self._paused.get()
        if isinstance(result, BaseException):
            raise result
        return result

    def take_parts(self) -> Parts:
        parts, self.parts = self.parts, Parts()
        return parts

    def step_done(self, steps: int = 1) -> bool:
        """The loop calls this after each step, or each group of steps. Returns whether to abandon the epoch."""
        self._steps_left -= steps
        now = time.perf_counter()
        pausing = now >= self._deadline or self._steps_left <= 0
        if pausing:
            self._sync()
            now = time.perf_counter()
        parts = self.parts
        if self._at_start:
            parts.first_s, parts.first_steps = parts.first_s + now - self._since, parts.first_steps + steps
        else:
            parts.steady_s, parts.steady_steps = parts.steady_s + now - self._since, parts.steady_steps + steps
        self._since, self._at_start = now, False
        if pausing:
            self._pause(False)
        return self.cut

    def stop_clock(self) -> None:
        """Leaves the rest of this epoch untimed."""
        self._stopped_s = time.perf_counter()

    def epoch_done(self) -> None:
        seconds = (self._stopped_s or time.perf_counter()) - self._since
        if self._at_start:  # The loop announced no step, so its epoch has no parts.
            self.parts.first_s += seconds
        else:
            self.parts.boundary_s += seconds
        self._at_start, self._stopped_s, self.cut = True, None, False
        self._pause(True)

    def _pause(self, ended: bool) -> None:
        self._paused.put(ended)
        self._resume()

    def _resume(self) -> None:
        self._go.acquire()
        if self.profile or sys.getprofile():
            sys.setprofile(self.profile)
        self._since = time.perf_counter()
        self._deadline = self._since + self._seconds

    def _train(self, loop: Callable[["Pacer"], None]) -> None:
        self._resume()
        try:
            while True:
                loop(self)
        except BaseException as error:
            while True:  # Every later call gets the error too.
                self._paused.put(error)
                self._go.acquire()
