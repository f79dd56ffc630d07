"""One fresh process for each of several subjects, training an epoch at a time while the others are stopped."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence

from feedbench.core.side import Side
from feedbench.measure.machine import LoadWatch
from feedbench.measure.subject import Subject
from feedbench.measure.timing import Timer
from feedbench.measure.worker import OutOfMemory, WorkerError

SECONDS_PER_SIDE = 1.5
"""Epochs scatter far more than processes do, so a round spends more on them than on starting its processes."""
LEAST_TURNS = 2

_FLOORS_SHARE = 0.1
_WATCHED_ROUNDS = 2


class SideFailed(Exception):
    def __init__(self, subject: Subject, error: WorkerError) -> None:
        self.subject = subject
        self.side: Side = subject.side
        self.error = error


def take_turns(
    subjects: Sequence[Subject], first: int, floors: bool = True, seconds_per_side: float = SECONDS_PER_SIDE
) -> None:
    """Adds one timer to every subject, or to none. `first` counts the calls, and so rotates who begins."""
    start = first % len(subjects)
    order = [*subjects[start:], *subjects[:start]]
    if not any(subject.needs_room for subject in order):
        try:
            timers = _together(order, floors, seconds_per_side)
        except SideFailed as failure:
            if not isinstance(failure.error, OutOfMemory) or len(order) == 1:
                raise
            failure.subject.needs_room = True
    if any(subject.needs_room for subject in order):
        timers = [_together([subject], floors, seconds_per_side)[0] for subject in order]
        for timer in timers:
            timer.warnings += ("the sides do not fit in memory together, so they took turns by process",)
    for subject, timer in zip(order, timers, strict=True):
        subject.timers.append(timer)


def _together(subjects: Sequence[Subject], floors: bool, seconds_per_side: float) -> list[Timer]:
    with contextlib.ExitStack() as stack:
        timers = []
        for subject in subjects:
            with _blaming(subject):
                timers.append(stack.enter_context(subject.fresh_timer()))
        pairs = list(zip(subjects, timers, strict=True))
        load = LoadWatch(lambda: [pid for timer in timers for pid in timer.pids()])

        def each(action: Callable[[Timer], None]) -> None:
            for subject, timer in pairs:
                with _blaming(subject):
                    action(timer)
            pairs.reverse()  # ABBA: a steady drift in the machine's speed then favours neither side.

        def repeat(action: Callable[[Timer], None], seconds: float, most: float = math.inf) -> int:
            """At least twice, and an even number of times."""
            turns = 0
            each(action)  # The clock starts after it, since the first floor has to be built.
            until = time.monotonic() + seconds * len(timers)
            while (turns := turns + 1) % 2 or (turns < most and time.monotonic() < until):
                each(action)
            return turns

        each(Timer.first_epoch)
        turns = repeat(Timer.epoch, seconds_per_side)
        if floors:
            repeat(Timer.floor, _FLOORS_SHARE * seconds_per_side, most=turns)
        busy = load.so_far()
        each(Timer.finish)
        for subject, timer in pairs:
            timer.load = busy
            if len(subject.timers) < _WATCHED_ROUNDS and floors:
                with _blaming(subject):
                    subject.watch_gpus(timer, own_processes=len(timers))
    return timers


@contextlib.contextmanager
def _blaming(subject: Subject) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        raise SideFailed(subject, error) from None
