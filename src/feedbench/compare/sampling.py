"""Decides how many fresh processes a measurement gets, for saved baselines, interleaved sides and `diagnose`.

Tests pass in a simulated machine and clock. Verdicts are checked only after fixed numbers of rounds (interim analyses),
which the confidence intervals allow for.
"""

import logging
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

from feedbench.compare.judge.times import INTERLEAVED_ANALYSES
from feedbench.model.metrics import TIMES
from feedbench.model.runs import Case
from feedbench.model.verdict import Verdict

_log = logging.getLogger(__name__)

SCREENING_S, FEWEST_PROCESSES = 45.0, 2
"""A case that is slow to read, count or time gets fewer processes than were planned."""

_ENOUGH_PROCESSES, _MOST_PROCESSES = 8, 16
"""A possible regression is measured in at most three times the baseline's processes, kept within these bounds."""
_CERTAIN_RATIO = 2.0
"""A regression whose whole confidence interval is above this ratio is not measured again."""
_NOISY = (*TIMES, "example_s", "rss_growth_bytes")


class Sampler:
    """`measure_round` adds one fresh process to each thing that is measured, and returns whether more can follow."""

    def __init__(self, measure_round: Callable[[], bool], clock: Callable[[], float]) -> None:
        self.clock = clock
        self.rounds = 0
        self.round_s = 0.0
        """The expected duration of the next round."""
        self._measure_round = measure_round
        self._stopped = False

    def run(
        self,
        analyses: Sequence[int],
        deadline: float,
        is_settled: Callable[[], bool] = lambda: False,
        least_rounds: int = 0,
        least_share: float = 0.0,
    ) -> None:
        """Measures up to each number of rounds in `analyses`, until `is_settled` after one or the time is up.

        `least_rounds` ignore the deadline. The rounds up to an analysis start only if `least_share` of them fit.
        """

        def fits(rounds: float) -> bool:
            return self.rounds < least_rounds or self.clock() + max(1, rounds) * self.round_s <= deadline

        for analysis in (rounds for rounds in analyses if rounds > self.rounds):
            if not fits(least_share * (analysis - self.rounds)):
                return self._stop(f"there is no time to reach {analysis}")
            while self.rounds < analysis:
                if self._stopped or not fits(1):
                    return self._stop("nothing is left to measure" if self._stopped else "the budget is spent")
                began = self.clock()
                self._stopped = not self._measure_round()
                self.rounds, self.round_s = self.rounds + 1, self.clock() - began
            if is_settled():
                return self._stop("the verdict is clear")
        return self._stop("no more were planned")

    def _stop(self, why: str) -> None:
        _log.debug("sampling stops after %d processes, since %s", self.rounds, why)


def screen(sampler: Sampler, processes: int, exactly: bool, spent_s: float = 0.0) -> None:
    """Takes the first samples of a case, before any comparison. `spent_s` is what the case has taken already."""
    deadline = sampler.clock() + SCREENING_S - spent_s
    sampler.run([processes], deadline, least_rounds=processes if exactly else FEWEST_PROCESSES)


def resample(sampler: Sampler, baseline: Case, is_suspect: Callable[[], bool], budget_s: float) -> None:
    """Doubles the processes of a possible regression. More than three times the baseline's adds little precision."""
    most = min(max(3 * len(baseline.samples), _ENOUGH_PROCESSES), _MOST_PROCESSES)
    analyses = [min(sampler.rounds * 2**doublings, most) for doublings in range(1, 5)]
    sampler.run(analyses, sampler.clock() + budget_s, lambda: not is_suspect(), least_share=0.5)


def interleave(sampler: Sampler, judged: Callable[[], Sequence[Case]], deadline: float) -> None:
    """Samples until every case from `judged` (one per side but the first, with interim verdicts) is settled."""
    sampler.run(INTERLEAVED_ANALYSES, deadline, lambda: all(map(_is_settled, judged())), FEWEST_PROCESSES)


def may_have_regressed(case: Case, cases: int = 1) -> bool:
    """Whether to sample more. Even a clear regression is measured again: the machine may have been briefly slow.

    Among many `cases`, some exceed their limit by chance. A change counts only if chance gives it to at most one.
    """
    few = len(case.samples) < _ENOUGH_PROCESSES
    slower = [v for name in _NOISY if (v := case.verdicts.get(name)) and v.outcome in ("regressed", "inconclusive")]
    if any(verdict.outcome == "regressed" for verdict in slower):
        return few and all((verdict.low or 0) < _CERTAIN_RATIO for verdict in slower)
    # Just past the limit, more samples cannot help: the baseline's own uncertainty dominates.
    slower = [verdict for verdict in slower if few or (verdict.ratio or 0) > 1 + 1.5 * (verdict.limit or 0)]
    return any(_chance_if_unchanged(verdict) * cases <= 1 for verdict in slower)


def _chance_if_unchanged(verdict: Verdict) -> float:
    if not (verdict.ratio and verdict.error):
        return 0.0
    return NormalDist().cdf(-math.log(verdict.ratio) / verdict.error)


def model_may_be_slower(case: Case) -> bool:
    """Whether the model-only time needs more samples. An unclear epoch time gets the time first."""
    floor, epoch = case.verdicts.get("floor_s"), case.epoch_verdict
    if epoch is not None and epoch.outcome == "inconclusive":
        return False
    return floor is not None and floor.outcome == "inconclusive"


def _is_settled(case: Case) -> bool:
    """The epoch is clearly slower, or twice its limit is ruled out and no other time is inconclusive."""
    epoch = case.epoch_verdict
    if epoch is None or epoch.high is None or epoch.outcome == "regressed":
        return True
    if any(verdict.outcome == "inconclusive" for name, verdict in case.verdicts.items() if name in TIMES):
        return False
    return epoch.high < 1 + 2 * (epoch.limit or 0)
