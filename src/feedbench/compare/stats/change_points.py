"""Dates the lasting changes of level in a nightly series.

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

# A level must last three runs, or two if they are the newest: tonight's alone may be an outlier.
_RUNS_BEFORE, _NEWEST_RUNS = 3, 2
_OUTLIER_SIGMAS = 3.0
# The chance of any false step in a series of independent noise, shared out among its runs.
_FALSE_STEP = 0.002
# Keeps a series without noise, such as a count, from dividing by zero.
_LEAST_SIGMA = 1e-6


@dataclass(frozen=True)
class ChangePoint:
    index: int
    """Of the first run after the change."""
    ratio: float
    """The median after it over the median before it, each up to the next step."""


def find_change_points(values: Sequence[float], least: float = 0.05) -> list[ChangePoint]:
    """The steps, up or down, that stand clear of the noise and whose levels are at least `least` apart."""
    if not all(0 < value < math.inf for value in values):
        raise ValueError("steps are found in positive, finite values only")
    if len(values) < _RUNS_BEFORE + _NEWEST_RUNS:
        return []
    logs = np.log(np.asarray(values, dtype=np.float64))
    # The median of |a - b| is 0.954 sigma for normal noise, and a few steps or outliers hardly move it.
    sigma = max(float(np.median(np.abs(np.diff(logs)))) / 0.954, _LEAST_SIGMA)
    cleaned = _without_outliers(logs, sigma)
    edges = _partition(cleaned / sigma, penalty=2 * math.log(len(logs)))
    while len(edges) > 2:
        changes = np.diff([np.median(cleaned[start:end]) for start, end in pairwise(edges)])
        strengths = _strengths(cleaned, edges)
        doubtful = (strengths < 1) | (np.abs(changes) < math.log1p(least) - 1e-9)
        if not doubtful.any():
            return [ChangePoint(index, math.exp(change)) for index, change in zip(edges[1:-1], changes, strict=True)]
        del edges[1 + int(np.argmin(np.where(doubtful, strengths, np.inf)))]
    return []


def _without_outliers(logs: Series, sigma: float) -> Series:
    """A running median of five follows a step, but not one or two stray runs. It stands in for runs far from it."""
    middle = np.median(np.lib.stride_tricks.sliding_window_view(logs, 5), axis=1)
    # The newest two have left the level only as far as both of them have.
    newest = np.median([middle[-1], logs[-2], logs[-1]])
    expected = np.concatenate([[middle[0]] * 2, middle, [newest] * 2])
    return np.where(np.abs(logs - expected) > _OUTLIER_SIGMAS * sigma, expected, logs)


def _partition(series: Series, penalty: float) -> list[int]:
    """The edges, ends included, of the levels with the least squared error plus `penalty` for each, found exactly."""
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
    """Each step's t statistic over the least that counts."""
    lengths = np.diff(edges)
    means = np.add.reduceat(series, edges[:-1]) / lengths
    residuals = series - np.repeat(means, lengths)
    dof = len(series) - len(lengths)
    squares = max(float(residuals @ residuals), dof * _LEAST_SIGMA**2)
    # A machine's mood can last several nights, which makes a mean less certain than independent noise would.
    carried = float(np.clip(residuals[1:] @ residuals[:-1] / squares, 0, 0.8))
    variance = squares / dof * (1 + carried) / (1 - carried)
    errors = np.sqrt(variance * (1 / lengths[:-1] + 1 / lengths[1:]))
    return np.abs(np.diff(means)) / errors / stdtrit(dof, 1 - _FALSE_STEP / (2 * len(series)))
