"""Finds change points in a nightly series.

No change-point library fits as a dependency. Otava pins a NumPy that TensorFlow 2.15 to 2.19 refuse, and ruptures
stops at Python 3.13. asv's detector comes only with all of asv, virtualenv and build among its requirements; the tests
check this one against it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Series = NDArray[np.float64]

MEDIAN_GAP = 0.954
"""The median of |a - b| for standard normal values. A few change points or outliers hardly move it."""

# A segment needs three runs, or two at the end: the newest run alone may be an outlier.
_RUNS_BEFORE, _NEWEST_RUNS = 3, 2
_OUTLIER_SIGMAS = 3.0
"""A run this many standard deviations from its neighbours' level is replaced by that level."""
# The chance of any false change point in independent noise, divided among the runs.
_ALPHA = 0.002
# Keeps a series without noise, such as a count, from dividing by zero.
_LEAST_SIGMA = 1e-6


@dataclass(frozen=True)
class ChangePoint:
    index: int
    """The first run after the change."""
    ratio: float
    """The median of the next segment divided by the median of the previous one."""


def find_change_points(values: Sequence[float], least: float = 0.05) -> list[ChangePoint]:
    """Finds the significant changes of at least `least`, up or down."""
    if not all(0 < value < math.inf for value in values):
        raise ValueError("change points need positive, finite values")
    if len(values) < _RUNS_BEFORE + _NEWEST_RUNS:
        return []
    logs = np.log(np.asarray(values, dtype=np.float64))
    sigma = max(float(np.median(np.abs(np.diff(logs)))) / MEDIAN_GAP, _LEAST_SIGMA)
    cleaned = _without_outliers(logs, sigma)
    edges = _partition(cleaned / sigma, penalty=2 * math.log(len(logs)))
    while len(edges) > 2:
        changes = np.diff([np.median(cleaned[start:end]) for start, end in pairwise(edges)])
        strengths = _strengths(cleaned, edges)
        weak = (strengths < 1) | (np.abs(changes) < math.log1p(least) - 1e-9)
        if not weak.any():
            return [ChangePoint(index, math.exp(change)) for index, change in zip(edges[1:-1], changes, strict=True)]
        del edges[1 + int(np.argmin(np.where(weak, strengths, np.inf)))]
    return []


def _without_outliers(logs: Series, sigma: float) -> Series:
    """Replaces outliers by a running median of five, which follows a change point but not one or two stray runs."""
    middle = np.median(np.lib.stride_tricks.sliding_window_view(logs, 5), axis=1)
    # The newest two runs count as changed only as far as both have changed.
    newest = np.median([middle[-1], logs[-2], logs[-1]])
    expected = np.concatenate([[middle[0]] * 2, middle, [newest] * 2])
    return np.where(np.abs(logs - expected) > _OUTLIER_SIGMAS * sigma, expected, logs)


def _partition(series: Series, penalty: float) -> list[int]:
    """Returns the segment edges, ends included, that exactly minimise squared error plus `penalty` per segment."""
    count = len(series)
    sums = np.concatenate([[0.0], np.cumsum(series - np.median(series))])
    positions = np.arange(count + 1.0)
    best = np.full(count + 1, np.inf)
    best[0] = 0.0
    previous = [0] * (count + 1)
    for end in range(_RUNS_BEFORE, count + 1):
        starts = end - (_NEWEST_RUNS if end == count else _RUNS_BEFORE) + 1
        # The sum of all squares is the same for every partition, so it is left out.
        costs = best[:starts] - (sums[end] - sums[:starts]) ** 2 / (end - positions[:starts])
        previous[end] = int(costs.argmin())
        best[end] = costs[previous[end]] + penalty
    edges = [count]
    while edges[0]:
        edges.insert(0, previous[edges[0]])
    return edges


def _strengths(series: Series, edges: list[int]) -> Series:
    """Each change point's t statistic divided by the critical value."""
    lengths = np.diff(edges)
    means = np.add.reduceat(series, edges[:-1]) / lengths
    residuals = series - np.repeat(means, lengths)
    dof = len(series) - len(lengths)
    squares = max(float(residuals @ residuals), dof * _LEAST_SIGMA**2)
    # Machine speed is correlated between nights, which makes a mean less certain.
    correlation = float(np.clip(residuals[1:] @ residuals[:-1] / squares, 0, 0.8))
    variance = squares / dof * (1 + correlation) / (1 - correlation)
    errors = np.sqrt(variance * (1 / lengths[:-1] + 1 / lengths[1:]))
    return np.abs(np.diff(means)) / errors / stdtrit(dof, 1 - _ALPHA / (2 * len(series)))
