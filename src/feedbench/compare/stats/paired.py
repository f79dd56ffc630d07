"""Estimates a change in time from processes that took turns, and so shared the machine's mood pair by pair."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from feedbench.compare.judge.times import Estimate
from feedbench.compare.stats.log_times import squares, times_of, typical
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Case

TRIM = 0.15
"""The share of pairs left out at either end: now and then a whole process is slow."""

_LEAST_ERROR = 0.002
_MANY_TURNS = 12

# A few rounds say little about their own scatter. Where each has many turns, these say what to expect of it.
_PROCESS_SCATTER = 0.03
_PRIOR_FREEDOM = 4
_ERROR_OF_MEDIAN = 1.858
"""Times the median deviation, over the root of the count, for normal values."""


def paired_estimate(old: Case, new: Case, name: str) -> Estimate | Unavailable:
    pairs = [(times_of(a, name), times_of(b, name)) for a, b in zip(old.samples, new.samples, strict=False)]
    pairs = [(before, now) for before, now in pairs if before and now]
    if len(pairs) < 2:
        return Unavailable("fewer than two pairs of processes were interleaved")
    if any(len(before) != len(now) for before, now in pairs) or median(len(now) for _, now in pairs) < _MANY_TURNS:
        return trimmed_mean([typical(now) - typical(before) for before, now in pairs])
    # Neighbouring epochs share much of their noise, but a median of their ratios needs many of them.
    rounds = [[math.log(b / a) for a, b in zip(before, now, strict=True)] for before, now in pairs]
    seen = trimmed_mean([median(turns) for turns in rounds])
    expected = (fmean(map(_variance_of_median, rounds)) + _PROCESS_SCATTER**2) / len(rounds)
    dof = seen.dof + _PRIOR_FREEDOM
    variance = (seen.dof * seen.error**2 + _PRIOR_FREEDOM * expected) / dof
    return Estimate(seen.log_ratio, math.sqrt(variance), dof)


def _variance_of_median(values: Sequence[float]) -> float:
    centre = median(values)
    return (_ERROR_OF_MEDIAN * median(abs(value - centre) for value in values)) ** 2 / len(values)


def trimmed_mean(values: Sequence[float]) -> Estimate:
    """With the standard error of Tukey and McLaughlin, from the winsorised values."""
    cut = int(TRIM * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = [*[kept[0]] * cut, *kept, *[kept[-1]] * cut]
    error = math.sqrt(squares(winsorised) / (len(kept) * (len(kept) - 1)))
    return Estimate(fmean(kept), max(error, _LEAST_ERROR), len(kept) - 1)
