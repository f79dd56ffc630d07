"""One figure per process: how long its epochs take, as a logarithm, at a chosen speed of the machine."""

import math
from collections.abc import Sequence
from statistics import fmean

from feedbench.model.runs import Case, Sample


def times_of(sample: Sample, name: str) -> tuple[float, ...]:
    if name == "epoch_s":
        return _less_lingering(sample.epochs_s, sample)
    if name == "floor_s":
        return sample.floors_s
    once = {"first_epoch_s": sample.first_epoch_s, "setup_s": sample.setup_s, "import_s": sample.import_s}[name]
    return (once,) if once else ()


def _waits_of(sample: Sample, name: str) -> tuple[float, ...]:
    """In step with `times_of`, or empty where they are not known."""
    if name == "epoch_s":
        return _less_lingering(sample.idle_s, sample)
    once = {"first_epoch_s": sample.first_idle_s, "setup_s": sample.setup_idle_s, "import_s": sample.import_idle_s}
    return (wait,) if (wait := once.get(name)) else ()


def _less_lingering(seconds: tuple[float, ...], sample: Sample) -> tuple[float, ...]:
    """Whether an iterator lingers is chance, and when it does, it rounds the epoch up to its autotuner's next tick."""
    if not (seconds and sample.lingering_s):
        return seconds
    return tuple(max(0.0, whole - part) for whole, part in zip(seconds, sample.lingering_s, strict=True))


def typical(times: Sequence[float]) -> float:
    """The mean logarithm of the faster half. Noise only ever adds time, and the minimum alone is less steady."""
    return fmean(map(math.log, sorted(times)[: (len(times) + 1) // 2]))


def pace_of(sample: Sample) -> float | None:
    """The yardstick's time over the life of the process. One reading by itself is too noisy to divide by."""
    taken = [*sample.yardsticks_s, *([sample.first_yardstick_s] if sample.first_yardstick_s else [])]
    return math.exp(fmean(map(math.log, taken))) if taken else None


def common_pace(*cases: Case) -> float | None:
    """That of the first case, if the processes of all were timed beside one kind of yardstick."""
    samples = [sample for case in cases for sample in case.samples]
    paces = [pace for sample in samples if (pace := pace_of(sample))]
    if not cases[0].samples or len(paces) < len(samples) or len({sample.yardstick for sample in samples}) > 1:
        return None
    return math.exp(fmean(map(math.log, paces[: len(cases[0].samples)])))


def levels(case: Case, name: str, pace: float | None = None) -> list[float]:
    """With `pace`, as if the yardstick had taken that long. Time spent waiting does not scale with the machine."""
    found = []
    for sample in case.samples:
        if not (times := times_of(sample, name)):
            continue
        own = pace_of(sample)
        if pace and own:
            waits = _waits_of(sample, name) or [0.0] * len(times)
            times = tuple(
                time + max(0.0, time - wait) * (pace / own - 1) for time, wait in zip(times, waits, strict=True)
            )
        found.append(typical(times))
    return found


def levels_over_floor(case: Case) -> list[float]:
    return [typical(times_of(each, "epoch_s")) - typical(each.floors_s) for each in case.samples if each.floors_s]


def squares(values: Sequence[float]) -> float:
    """The sum of squared deviations from the mean."""
    centre = fmean(values)
    return sum((value - centre) ** 2 for value in values)
