"""Tells a memory leak from an allocator's growth, from what each timed turn added."""

import itertools
from collections.abc import Sequence
from statistics import median

from feedbench.measure.timing.samples import is_scaled
from feedbench.measure.timing.timed_process import TimedProcess
from feedbench.model.metrics import METRICS
from feedbench.model.reading import Measured, Reading, Unavailable

_PARTS = 3
_SLACK_BYTES = METRICS["rss_growth_bytes"].slack


def growth_reading(timers: Sequence[TimedProcess]) -> Reading:
    """Some of the processes can show that memory does not grow, but a leak must show in all."""
    turns = [each for each in map(_growth_by_turn, timers) if len(each) > 1]
    if not turns or (len(turns) < len(timers) and any(map(may_leak, timers))):
        return Unavailable("a process ran only one epoch after warm-up")
    values = tuple(round(steady_growth(each)) for each in turns)
    # Scaling a window up to an epoch also scales the allocator's noise.
    margin = _SLACK_BYTES / min(epochs for each in turns for _, epochs in each) if timers[0].window_steps else None
    return Measured(median(values), samples=values, margin=margin)


def may_leak(timer: TimedProcess) -> bool:
    turns = _growth_by_turn(timer)
    return len(turns) > 1 and steady_growth(turns) > _SLACK_BYTES


def steady_growth(turns: Sequence[tuple[int, float]]) -> float:
    """The growth in bytes per epoch, from pairs of growth and epoch count.

    An allocator's pools stop growing or grow in jumps, while a leak continues. So the result is the minimum over three
    parts of the process's life.
    """
    parts = min(_PARTS, len(turns))
    edges = [len(turns) * part // parts for part in range(parts + 1)]
    spans = (turns[start:end] for start, end in itertools.pairwise(edges))
    return max(0.0, min(sum(grown for grown, _ in span) / sum(epochs for _, epochs in span) for span in spans))


def _growth_by_turn(timer: TimedProcess) -> list[tuple[int, float]]:
    """The bytes that each turn added, and how many epochs the turn was."""
    epochs = [
        sum(each.steps for each in turn) / timer.scan.steps if is_scaled(timer) else len(turn) for turn in timer.turns
    ]
    return list(zip(timer.growth_bytes, epochs, strict=False))
