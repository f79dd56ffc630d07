"""Interleaves measurements: each gets a fresh process, which trains an epoch while the others are stopped."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence

from feedbench.measure.machine import LoadWatch
from feedbench.measure.measurement import Measurement
from feedbench.measure.timing import TimedProcess
from feedbench.model.side import Side
from feedbench.process.worker_handle import OutOfMemory, WorkerError

SECONDS_PER_SIDE = 1.5
"""Epochs vary far more than processes do, so a round spends more time on epochs than on starting processes."""
LEAST_TURNS = 2

_MODEL_ONLY_SHARE = 0.1
_WATCHED_ROUNDS = 2


class SideFailed(Exception):
    def __init__(self, measurement: Measurement, error: WorkerError) -> None:
        self.measurement = measurement
        self.side: Side = measurement.prepared.side
        self.error = error


def take_turns(
    measurements: Sequence[Measurement], first: int, floors: bool = True, seconds_per_side: float = SECONDS_PER_SIDE
) -> None:
    """Adds one timed process to every measurement, or to none. `first` is the round number, which rotates the order."""
    start = first % len(measurements)
    order = [*measurements[start:], *measurements[:start]]
    if not any(measurement.needs_room for measurement in order):
        try:
            timers = _together(order, floors, seconds_per_side)
        except SideFailed as failure:
            if not isinstance(failure.error, OutOfMemory) or len(order) == 1:
                raise
            failure.measurement.needs_room = True
    if any(measurement.needs_room for measurement in order):
        timers = [_together([measurement], floors, seconds_per_side)[0] for measurement in order]
        for timer in timers:
            timer.warnings += (
                "the sides do not fit in memory together, so whole processes were interleaved, and not epochs",
            )
    for measurement, timer in zip(order, timers, strict=True):
        measurement.timers.append(timer)


def _together(measurements: Sequence[Measurement], floors: bool, seconds_per_side: float) -> list[TimedProcess]:
    with contextlib.ExitStack() as stack:
        timers = []
        for measurement in measurements:
            with _as_side_failure(measurement):
                timers.append(stack.enter_context(measurement.prepared.fresh_timer()))
        pairs = list(zip(measurements, timers, strict=True))
        load = LoadWatch(lambda: [pid for timer in timers for pid in timer.pids()])

        def each(action: Callable[[TimedProcess], None]) -> None:
            for measurement, timer in pairs:
                with _as_side_failure(measurement):
                    action(timer)
            pairs.reverse()  # ABBA: a steady drift in the machine's speed then favours neither side.

        def repeat(action: Callable[[TimedProcess], None], seconds: float, most: float = math.inf) -> int:
            """Runs `action` on every process an even number of times, at least twice."""
            turns = 0
            each(action)  # Not on the clock, because the first model-only run builds a model.
            until = time.monotonic() + seconds * len(timers)
            while (turns := turns + 1) % 2 or (turns < most and time.monotonic() < until):
                each(action)
            return turns

        each(TimedProcess.first_epoch)
        turns = repeat(TimedProcess.epoch, seconds_per_side)
        if floors:
            repeat(TimedProcess.floor, _MODEL_ONLY_SHARE * seconds_per_side, most=turns)
        busy = load.so_far()
        each(TimedProcess.finish)
        for measurement, timer in pairs:
            timer.load = busy
            if len(measurement.timers) < _WATCHED_ROUNDS and floors:
                with _as_side_failure(measurement):
                    measurement.watch_gpus(timer, own_processes=len(timers))
    return timers


@contextlib.contextmanager
def _as_side_failure(measurement: Measurement) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise SideFailed(measurement, error) from None
