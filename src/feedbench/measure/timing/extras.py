"""The time per epoch of validation and callbacks, from the stretches that a process has timed."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from feedbench.measure.timing.timed_process import TimedProcess
from feedbench.process.results import Stretch


def between_epochs_s(stretch: Stretch) -> float:
    """What the end of an epoch adds to the stretch's own time."""
    return sum(stretch.extras.validations_s) + sum(stretch.extras.epoch_callbacks.values())


def epoch_ends(timer: TimedProcess) -> Sequence[Stretch]:
    """The stretches after warm-up that each hold the end of one epoch."""
    if timer.window_steps:
        return [timer.restart] if timer.restart else []
    return [stretch for turn in timer.turns for stretch in turn]


def validation_s(timer: TimedProcess) -> float | None:
    ends = epoch_ends(timer)
    return fmean(sum(each.extras.validations_s) for each in ends) or None if ends else None


def callback_times(timer: TimedProcess) -> dict[str, float]:
    times: dict[str, float] = defaultdict(float)
    ends, stretches = epoch_ends(timer), [stretch for turn in timer.turns for stretch in turn]
    epochs = sum(each.steps for each in stretches) / timer.scan.steps
    for stretch in ends:
        for name, seconds in stretch.extras.epoch_callbacks.items():
            times[name] += seconds / len(ends)
    for stretch in stretches:
        for name, seconds in stretch.extras.step_callbacks.items():
            times[name] += seconds / epochs
    return dict(times)
