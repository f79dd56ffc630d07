"""The parts of an epoch, and the epoch that they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedbench.measure.input_scan import InputScan
from feedbench.process.results import Stretch

_LEAST_S = 1e-6
"""Keeps each part positive, since times are compared by their logarithms."""


@dataclass(frozen=True)
class Edges:
    """What a pass over the input costs besides its steady steps."""

    first_batch_s: float
    boundary_s: float


def step_s(stretches: Sequence[Stretch]) -> float | None:
    """The mean time of a steady step. None if the loop runs each epoch in one call."""
    # A loop that runs several steps per call announces a full group even for a short last one.
    steps = sum(min(each.steady_steps, each.steps - each.first_steps) for each in stretches if each.steady_steps)
    return sum(each.steady_s for each in stretches) / steps if steps > 0 else None


def edges(stretches: Sequence[Stretch], steady_s: float) -> Edges:
    """Each stretch holds one first step and one boundary."""
    waits_s = sum(each.first_s - steady_s * min(each.first_steps, each.steps) for each in stretches)
    boundaries_s = sum(each.boundary_s for each in stretches)
    return Edges(max(_LEAST_S, waits_s / len(stretches)), max(_LEAST_S, boundaries_s / len(stretches)))


def from_window(window: Stretch, ends: Edges | None, scan: InputScan) -> float:
    """The time of an epoch whose steps are like the window's."""
    extra_s = (ends.first_batch_s + ends.boundary_s) * scan.passes_per_epoch if ends else 0.0
    return (step_s([window]) or window.seconds / window.steps) * scan.steps + extra_s


def from_short_epoch(epoch: Stretch, scan: InputScan) -> float:
    """The time of a real epoch, from a whole epoch with fewer steps."""
    steady_s = step_s([epoch])
    return from_window(epoch, edges([epoch], steady_s) if steady_s else None, scan)
