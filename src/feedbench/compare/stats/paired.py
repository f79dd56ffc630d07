"""Estimates a change in time from interleaved processes, where each pair saw the same machine speed."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from feedbench.compare.stats.estimate import Estimate
from feedbench.compare.stats.log_times import log_mean, squares, times_of
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Case

TRIM = 0.15
"""The share of pairs left out at either end: now and then a whole process is slow."""

_LEAST_ERROR = 0.002

# A few rounds give a poor variance estimate. The turns within them supply a prior, unless the rounds vary more.
_PROCESS_STDDEV = 0.03
_PRIOR_DOF = 4

# On their own, so few rounds could not even show a fivefold slowdown. A very noisy machine is assumed for them.
_FEW_PAIRS, _NOISY_STDDEV = 3, 0.2


def paired_estimate(old: Case, new: Case, name: str) -> Estimate | Unavailable:
    pairs = [(times_of(a, name), times_of(b, name)) for a, b in zip(old.samples, new.samples, strict=False)]
    pairs = [(before, now) for before, now in pairs if before and now]
    if len(pairs) < 2:
        return Unavailable("fewer than two pairs of processes were interleaved")
    seen = trimmed_mean([log_mean(now) - log_mean(before) for before, now in pairs])
    turns = [[math.log(b / a) for a, b in zip(*pair, strict=False)] for pair in pairs]
    withins = [squares(ratios) / (len(ratios) - 1) / len(ratios) for ratios in turns if len(ratios) > 1]
    expected = (median(withins) + _PROCESS_STDDEV**2) / len(pairs) if withins else 0.0
    if seen.error**2 >= expected:
        if len(pairs) > _FEW_PAIRS:
            return seen
        expected = max(seen.error**2, _NOISY_STDDEV**2 / len(pairs))
    dof = seen.dof + _PRIOR_DOF
    return Estimate(seen.log_ratio, math.sqrt((seen.dof * seen.error**2 + _PRIOR_DOF * expected) / dof), dof)


def trimmed_mean(values: Sequence[float]) -> Estimate:
    """The trimmed mean, with the winsorised standard error of Tukey and McLaughlin."""
    cut = int(TRIM * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = [*[kept[0]] * cut, *kept, *[kept[-1]] * cut]
    error = math.sqrt(squares(winsorised) / (len(kept) * (len(kept) - 1)))
    return Estimate(fmean(kept), max(error, _LEAST_ERROR), len(kept) - 1)
