"""Interleaves measurements: each gets a fresh process, which trains for a short slice while the others are stopped."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from feedbench.measure.measurement import Measurement
from feedbench.measure.timing.memory_growth import may_leak
from feedbench.measure.timing.timed_process import WINDOW_S, TimedProcess, shorten_floors
from feedbench.model.side import Side
from feedbench.process.worker_handle import OutOfMemory, WorkerError

SECONDS_PER_SIDE = 1.2
"""How long each side is timed in one round."""
LEAST_TURNS = 2
SLICE_S = 0.04
"""How long a side trains before it pauses for the next side. See `slice_s`."""

_EVEN_TURNS = 1.3
"""One turn is enough if each earlier process's slowest turn was within this factor of its fastest."""
_WAITING_SHARE = 0.15
"""A pipeline that is idle for more than this share of its time gets the longer slices below."""
_WAITING_SLICE_S = 0.5
_WAITING_SLICE_STEPS = 20
_LONGEST_WINDOW_S = 0.6
"""For a pipeline that waits and has long epochs, where a slice is one whole window."""
_MODEL_ONLY_SHARE = 0.15
"""Of a round's time, for further model-only runs after the first."""
_WATCHED_ROUNDS = 2
"""The rounds in which the GPUs are also sampled with NVML, which needs extra epochs."""

T = TypeVar("T")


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
            failure.measurement.prepared.pool.make_room()
    if any(measurement.needs_room for measurement in order):
        timers = [_together([measurement], floors, seconds_per_side)[0] for measurement in order]
        for timer in timers:
            timer.warnings += (
                "the sides do not fit in memory together, so whole processes were interleaved, and not steps",
            )
    for measurement, timer in zip(order, timers, strict=True):
        measurement.timers.append(timer)


def slice_s(timers: Sequence[TimedProcess]) -> float:
    """Short slices share the machine's noise. But a wait goes on while its process is stopped, and then costs nothing.

    So a pipeline that waits gets slices that are long compared with one wait. Noise affects it less, too.
    """
    seconds = max(SLICE_S, *(timer.fewest_steps * timer.step_s * timer.on_gpu for timer in timers))
    for timer in timers:
        if timer.latest.idle_s - (timer.latest.delay_s or 0.0) > _WAITING_SHARE * timer.latest.seconds:
            seconds = max(seconds, _WAITING_SLICE_S, _WAITING_SLICE_STEPS * timer.step_s)
    return seconds


def least_turns(measurements: Sequence[Measurement]) -> int:
    """More processes say more than more epochs, unless earlier processes showed a stall or a leak."""
    timers = [timer for each in measurements for timer in each.timers]
    earlier = [[turn[-1].seconds for turn in timer.turns] for timer in timers]
    even = earlier and all(max(times) < _EVEN_TURNS * min(times) for times in earlier)
    return 1 if even and not any(map(may_leak, timers)) else LEAST_TURNS


def _align_windows(timers: Sequence[TimedProcess]) -> bool:
    """Gives sides that wait the same steps between two pauses, so that pauses favour none. Returns whether it did."""
    steps, seconds = [timer.window_steps or 0 for timer in timers], slice_s(timers)
    if len(timers) == 1 or not all(steps) or seconds == SLICE_S:
        return False
    for timer in timers:
        timer.window_steps = max(timer.fewest_steps, round(min(steps) * min(seconds, _LONGEST_WINDOW_S) / WINDOW_S))
    return True


def _together(measurements: Sequence[Measurement], floors: bool, seconds_per_side: float) -> list[TimedProcess]:
    with contextlib.ExitStack() as stack:
        timers = []
        for measurement in measurements:
            with _as_side_failure(measurement):
                timers.append(stack.enter_context(measurement.fresh_timer()))
        pairs = list(zip(measurements, timers, strict=True))
        host = timers[0].host
        load = host.watch_load(lambda: [pid for timer in timers for pid in timer.pids()])

        def each(action: Callable[[TimedProcess], T], leave_out: Sequence[int] = ()) -> list[tuple[TimedProcess, T]]:
            results = []
            for measurement, timer in pairs:
                if id(timer) not in leave_out:
                    with _as_side_failure(measurement):
                        results.append((timer, action(timer)))
            pairs.reverse()  # ABBA: a steady drift in the machine's speed then favours neither side.
            return results

        def warm_up(timer: TimedProcess) -> None:
            if timers[0].pace.windowed is not None:
                timer.pace.lean_towards(timers[0].pace.windowed, timers[0].restart is not None)
            timer.first_epoch()

        def turn() -> None:
            seconds = slice_s(timers) if len(timers) > 1 and not whole_windows else None
            done: list[int] = []
            while len(done) < len(timers):
                done += [id(timer) for timer, complete in each(lambda timer: timer.turn(seconds), done) if complete]

        each(warm_up)
        whole_windows = _align_windows(timers)
        turns, least, began = 0, least_turns(measurements), host.now()
        # Another turn starts only if at least half of it fits.
        while turns < least or (host.now() - began) * (1 + 0.5 / turns) < seconds_per_side * len(timers):
            turn()
            turns += 1
        if floors:
            if len(timers) > 1 and not measurements[0].timers:
                shorten_floors(timers)
            each(TimedProcess.floor)  # Not on the clock, because the first model-only run builds a model.
            until = host.now() + _MODEL_ONLY_SHARE * seconds_per_side * len(timers)
            while (turns := turns - 1) and host.now() < until:
                each(TimedProcess.floor)
        busy = load()
        each(TimedProcess.finish)
        for measurement, timer in pairs:
            timer.load = busy
            with _as_side_failure(measurement):
                if len(measurement.timers) < _WATCHED_ROUNDS and floors:
                    measurement.watch_gpus(timer, own_processes=len(timers))
                measurement.explain(timer)
    return timers


@contextlib.contextmanager
def _as_side_failure(measurement: Measurement) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise SideFailed(measurement, error) from None
