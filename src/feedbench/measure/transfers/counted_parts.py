"""Chooses the steps in which copies are counted. Counting slows them down, so a long epoch is counted in parts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from feedbench.measure.input_scan import InputScan
from feedbench.process.protocol import CountingJob
from feedbench.process.results import Counted

_FEW_STEPS = 128
_LONGEST_OF_FEW_STEPS_S, _LONGEST_S = 10.0, 2.0
"""How long copies are counted in an epoch of at most `_FEW_STEPS` steps, and in any other."""


@dataclass(frozen=True)
class CountedParts:
    """A total is the sum of the parts' counts, each multiplied by its weight."""

    first_epoch: Mapping[str, float]
    epoch: Mapping[str, float]
    last: Counted
    margin: float | None
    """By how much a total may be wrong, as a share. None if whole epochs were counted."""


def count_parts(
    job: CountingJob, scan: InputScan, folder_of: Callable[[str], str] = lambda name: "", longest_s: float = math.inf
) -> CountedParts:
    """Trains the parts `first`, `steady` and perhaps `start`, which holds what is copied once in each epoch."""
    steps = scan.pass_steps or scan.steps
    longest_s = min(longest_s, _LONGEST_OF_FEW_STEPS_S if steps <= _FEW_STEPS else _LONGEST_S)
    first = job.first_epoch("first", folder_of("first"), longest_s, steps).stretch
    window, start = None if first.ended else max(1, min(first.steps, steps // 3)), None
    if window and scan.restarts_quickly():
        start = job.train("start", folder_of("start"), window, restart=True).stretch
    last = job.train("steady", folder_of("steady"), window)
    if not window and steps == scan.steps:
        return CountedParts({"first": 1}, {"steady": 1}, last, None)

    share = scan.passes_per_epoch if start else 0.0

    def weight(examples: float, steps: float) -> float:
        """Of the steady part, so that it stands for the rest of an epoch."""
        if last.stretch.examples:
            return (scan.examples - examples) / last.stretch.examples
        return (scan.steps - steps) / max(1, last.stretch.steps)

    epoch = {"steady": weight(0, 0)}
    if start:
        epoch = {"start": share, "steady": weight(share * start.examples, share * start.steps)}
    first_epoch = {"first": 1, "steady": weight(first.examples, first.steps)}
    return CountedParts(first_epoch, epoch, last, scan.margin + scan.margin_of(last.stretch.steps))


def chunked_for_counting(scan: InputScan) -> bool:
    """Whether a `graph` loop should be able to pause."""
    return (scan.pass_steps or 0) > _FEW_STEPS or not scan.repeated
