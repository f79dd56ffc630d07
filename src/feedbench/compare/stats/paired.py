"""Estimates a change in time from interleaved processes, where each pair saw the same machine speed."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from feedbench.compare.stats.estimate import Estimate
from feedbench.compare.stats.log_times import squares, times_of, typical
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Case

TRIM = 0.15
"""The share of pairs left out at either end: now and then a whole process is slow."""

_LEAST_ERROR = 0.002
_MANY_EPOCHS = 12

# A few rounds give a poor variance estimate. Rounds of many epochs supply a prior for it.
_PROCESS_STDDEV = 0.03
_PRIOR_DOF = 4
_ERROR_OF_MEDIAN = 1.858
"""The standard error of a median of n normal values is this * MAD / sqrt(n)."""


def paired_estimate(old: Case, new: Case, name: str) -> Estimate | Unavailable:
    pairs = [(times_of(a, name), times_of(b, name)) for a, b in zip(old.samples, new.samples, strict=False)]
    pairs = [(before, now) for before, now in pairs if before and now]
    if len(pairs) < 2:
        return Unavailable("fewer than two pairs of processes were interleaved")
    if any(len(before) != len(now) for before, now in pairs) or median(len(now) for _, now in pairs) < _MANY_EPOCHS:
        return trimmed_mean([typical(now) - typical(before) for before, now in pairs])
    # Neighbouring epochs share much of their noise, but a median of their ratios needs many of them.
    rounds = [[math.log(b / a) for a, b in zip(before, now, strict=True)] for before, now in pairs]
    seen = trimmed_mean([median(ratios) for ratios in rounds])
    expected = (fmean(map(_variance_of_median, rounds)) + _PROCESS_STDDEV**2) / len(rounds)
    dof = seen.dof + _PRIOR_DOF
    variance = (seen.dof * seen.error**2 + _PRIOR_DOF * expected) / dof
    return Estimate(seen.log_ratio, math.sqrt(variance), dof)


def _variance_of_median(values: Sequence[float]) -> float:
    centre = median(values)
    return (_ERROR_OF_MEDIAN * median(abs(value - centre) for value in values)) ** 2 / len(values)


def trimmed_mean(values: Sequence[float]) -> Estimate:
    """The trimmed mean, with the winsorised standard error of Tukey and McLaughlin."""
    cut = int(TRIM * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = [*[kept[0]] * cut, *kept, *[kept[-1]] * cut]
    error = math.sqrt(squares(winsorised) / (len(kept) * (len(kept) - 1)))
    return Estimate(fmean(kept), max(error, _LEAST_ERROR), len(kept) - 1)
