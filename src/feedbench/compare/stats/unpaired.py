"""Estimates a change in time between two runs that were not measured side by side. docs/method.md has the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median

from feedbench.compare.judge.times import Estimate
from feedbench.compare.stats.log_times import common_pace, levels, levels_over_floor, squares, times_of
from feedbench.compare.stats.sensitivity import excess_sensitivity
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.runs import Case, Run

# A few processes say little about their own scatter, so they start from that of their epochs, within these bounds.
_LEAST_SCATTER, _MOST_SCATTER = 0.03, 0.15
_FIRST_EPOCH_SCATTER = 0.06
_PRIOR_FREEDOM = 6

# Drift is what all processes of a run share. Until the history shows it, it is taken as a share of their scatter.
_DRIFT_SHARE, _LEAST_DRIFT = 0.3, 0.01
_PRIOR_RUNS = 3
_MEDIAN_GAP = 0.954
"""The median of |a - b| for normal values of unit scatter. Unlike a variance, a real step hardly moves it."""

# Doubt that more processes cannot remove, as standard errors of the log ratio.
_DOUBT_PER_CORRECTION = 0.25
_DOUBT_PER_STALLED_CORRECTION = 0.2
_DOUBT_PER_LOAD, _HARMLESS_LOAD = 0.7, 0.05
_DOUBT_WITHOUT_YARDSTICK = 0.15
_DOUBTS_FREEDOM = 30


@dataclass(frozen=True)
class StoredEstimator:
    history: Sequence[Run] = ()
    """Earlier runs of this suite on this hardware, oldest first."""
    on_gpu: bool = False

    def __call__(self, old: Case, new: Case, name: str) -> Estimate | Unavailable:
        if not (levels(old, name) and levels(new, name)):
            return Unavailable("a run holds no timings of single processes")
        pace = common_pace(old, new)
        earlier = [case for case in self._earlier(new) if (common_pace(old, case) is None) == (pace is None)]
        cases = [case for case in (old, new, *earlier) if levels(case, name)]
        runs = [_corrected(case, name, pace) for case in cases]
        taken = runs[1].correction - runs[0].correction
        raw = fmean(runs[1].levels) - fmean(runs[0].levels) + taken

        doubts = [_DOUBT_PER_LOAD * max(0.0, abs(_load(new) - _load(old)) - _HARMLESS_LOAD)]
        doubts += [_DOUBT_WITHOUT_YARDSTICK] if pace is None else []
        # What an epoch waits for, while some thread of it stays busy, may not have sped up with the machine.
        stalled = (new.value("stall_fraction") or 0.0) if taken < 0 and name in ("epoch_s", "first_epoch_s") else 0.0
        priors = _Priors(
            scatter=_expected_scatter(old, new, name),
            per_correction=_DOUBT_PER_CORRECTION + _DOUBT_PER_STALLED_CORRECTION * stalled,
            doubt=math.hypot(*doubts),
        )
        estimate = _between(runs, priors)
        if self.on_gpu or _emulated(new):
            # Nothing tells how much of a device's time follows the host's speed, so the change is what both agree on.
            estimate = replace(estimate, log_ratio=median((0.0, estimate.log_ratio, raw)))
        over_floor = [replace(run, levels=levels_over_floor(case)) for run, case in zip(runs, cases, strict=True)]
        if name == "epoch_s" and over_floor[0].levels and over_floor[1].levels:
            # Over its floor an epoch is free of the machine's mood, but also of a slower step: it is a lower bound.
            part = _between([run for run in over_floor if run.levels], priors)
            estimate = replace(estimate, at_least=replace(part, log_ratio=min(part.log_ratio, estimate.log_ratio)))
        return estimate

    def _earlier(self, new: Case) -> list[Case]:
        found = (case for run in self.history for case in run.cases if case.id == new.id and case.samples)
        return [case for case in found if case.value("steps") == new.value("steps")]


@dataclass(frozen=True)
class _Timed:
    """One case in one run."""

    levels: list[float]
    correction: float
    """What the yardstick took out of their mean."""


@dataclass(frozen=True)
class _Priors:
    scatter: float
    per_correction: float
    doubt: float


def _corrected(case: Case, name: str, pace: float | None) -> _Timed:
    found = levels(case, name, pace)
    return _Timed(found, fmean(levels(case, name)) - fmean(found))


def _gap(sooner: _Timed, later: _Timed) -> tuple[float, float]:
    return later.correction - sooner.correction, fmean(later.levels) - fmean(sooner.levels)


def _between(runs: Sequence[_Timed], priors: _Priors) -> Estimate:
    """`runs` are the baseline, today's, and then the history."""
    before, now, *history = runs
    dof = _PRIOR_FREEDOM + sum(len(run.levels) - 1 for run in runs)
    variance = (_PRIOR_FREEDOM * priors.scatter**2 + sum(squares(run.levels) for run in runs)) / dof
    # Today's own scatter counts in full where it is the larger: a quiet history must not vouch for a noisy night.
    noisy = max(variance, squares(now.levels) / max(1, len(now.levels) - 1))
    sampling = variance / len(before.levels) + noisy / len(now.levels)

    gaps = [_gap(*pair) for pair in pairwise(history)]
    per_run = variance * fmean(1 / len(run.levels) for run in history or runs)
    excess, error = excess_sensitivity(gaps, priors.per_correction, math.sqrt(2 * (per_run + _LEAST_DRIFT**2)))
    drift = _drift_variance([left - excess * taken for taken, left in gaps], variance, per_run)

    taken, left = _gap(before, now)
    rest = 2 * drift + (error * taken) ** 2 + priors.doubt**2
    total = sampling + rest
    satterthwaite = total**2 / (sampling**2 / dof + rest**2 / _DOUBTS_FREEDOM)
    return Estimate(left - excess * taken, math.sqrt(total), satterthwaite)


def _drift_variance(gaps: Sequence[float], variance: float, per_run: float) -> float:
    """`per_run` is what the scatter of its processes alone gives the mean of a run."""
    prior = _DRIFT_SHARE**2 * variance
    if len(gaps) >= _PRIOR_RUNS:
        seen = (median(map(abs, gaps)) / _MEDIAN_GAP) ** 2 - per_run
        prior = (_PRIOR_RUNS * prior + len(gaps) * max(0.0, seen)) / (_PRIOR_RUNS + len(gaps))
    return max(prior, _LEAST_DRIFT**2)


def _expected_scatter(old: Case, new: Case, name: str) -> float:
    groups = [list(map(math.log, times_of(each, "epoch_s"))) for each in (*old.samples, *new.samples) if each.epochs_s]
    dof = sum(len(group) - 1 for group in groups)
    seen = min(math.sqrt(sum(map(squares, groups)) / dof) if dof else math.inf, _MOST_SCATTER)
    if name not in ("epoch_s", "floor_s"):  # Taken once in each process.
        return max(seen, _FIRST_EPOCH_SCATTER)
    averaged = max(1.0, dof / max(1, len(groups)) / 2)  # A level is the mean of half of a process's epochs.
    return max(seen / math.sqrt(averaged), _LEAST_SCATTER)


def _load(case: Case) -> float:
    return fmean(sample.load for sample in case.samples)


def _emulated(case: Case) -> bool:
    epoch = case.readings.get("epoch_s")
    return isinstance(epoch, Measured) and epoch.method == "emulated"
