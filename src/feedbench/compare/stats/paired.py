"""Estimates a change in time from interleaved processes, where each pair saw the same machine speed."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from feedbench.compare.stats.estimate import Estimate
from feedbench.compare.stats.log_times import levels, log_mean, squares, times_of
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Case

TRIM = 0.15
"""The share of pairs left out at either end: now and then a whole process is slow."""

_LEAST_ERROR = 0.002
"""The least standard error of a log ratio, for rounds that happen to agree."""

# A few rounds give a poor variance estimate. The turns within them supply a prior, unless the rounds vary more.
_PROCESS_STDDEV = 0.03
_PRIOR_DOF = 4
"""The weight of that prior, in degrees of freedom."""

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


def trimmed(values: Sequence[float], least_cut: int = 0) -> list[float]:
    cut = max(least_cut, int(TRIM * len(values)))
    return sorted(values)[cut : len(values) - cut]


def trimmed_mean(values: Sequence[float]) -> Estimate:
    """The trimmed mean, with the winsorised standard error of Tukey and McLaughlin."""
    kept = trimmed(values)
    cut = (len(values) - len(kept)) // 2
    winsorised = [*[kept[0]] * cut, *kept, *[kept[-1]] * cut]
    error = math.sqrt(squares(winsorised) / (len(kept) * (len(kept) - 1)))
    return Estimate(fmean(kept), max(error, _LEAST_ERROR), len(kept) - 1)


def speedups(original: Case, fixed: Sequence[Case]) -> list[Estimate | None]:
    """Estimates each fix's speed-up, or None after a single round.

    Sample n of every case is from round n, and a case may have been dropped after any round. Two or three rounds give a
    poor variance, so it is pooled over the cases that ran every round, as in a randomised block design. A fix with a
    larger variance keeps its own.
    """
    base = levels(original, "epoch_s")
    rows = [levels(case, "epoch_s") for case in fixed]
    rounds = max(map(len, rows), default=0)
    if rounds < 2:
        return [None] * len(rows)
    block = [base[:rounds], *(row for row in rows if len(row) == rounds)]
    block_effects = [fmean(column) for column in zip(*block, strict=True)]
    dof = (len(block) - 1) * (rounds - 1)
    residual = sum(
        squares([log_time - effect for log_time, effect in zip(row, block_effects, strict=True)]) for row in block
    )
    estimates: list[Estimate | None] = []
    for row in rows:
        gains = [before - now for before, now in zip(base, row, strict=False)]
        variance = max(2 * residual / dof, squares(gains) / max(1, len(gains) - 1))
        estimates.append(Estimate(fmean(gains), math.sqrt(variance / len(gains)), dof))
    return estimates
