"""From an estimated change in time, with its uncertainty, to a verdict."""

import math
from dataclasses import dataclass

from scipy.special import stdtrit

from feedbench.core.catalogue import SET_UP
from feedbench.core.reading import Measured, Unavailable
from feedbench.core.verdict import Basis, Outcome, Verdict

FALSE_RED = 0.04
"""The chance that unchanged code makes a whole run red. It is shared out among cases, readings and looks."""

_SHARES = {"epoch_s": 0.5, "first_epoch_s": 0.25, "floor_s": 0.25, "setup_s": 0.05, "import_s": 0.05}
"""The last two come on top, since the floor of `LEAST_SET_UP_S` keeps nearly every case from using them."""
LEAST_SET_UP_S = 0.25
"""A set-up that changes by less is unchanged. Most take milliseconds, and those vary severalfold."""
_FEWEST_CASES = 4
"""A run of one case is as strict as one of four, which keeps false alarms under 1% a case."""
_LOOKS = {"stored": 2, "turns": 3}
"""Later looks hold the earlier ones' samples, so together they count as fewer than they are. Set by simulation."""
_WIDEST = 30.0

_NEXT = {
    "stored": "too noisy to tell; settle it in turns with --feedbench-confirm or `feedbench versus`",
    "turns": "too noisy to tell; give it a larger --budget",
}


@dataclass(frozen=True)
class Estimate:
    log_ratio: float
    error: float
    """The standard error of `log_ratio`."""
    freedom: float
    at_least: "Estimate | None" = None
    """A part of the change that is known more precisely than the whole. It can only raise the lower bound."""

    @property
    def ratio(self) -> float:
        return math.exp(self.log_ratio)

    def interval(self, alpha: float) -> tuple[float, float]:
        """Misses the true ratio with the chance `alpha`, half of it on either side."""
        reach = min(float(stdtrit(self.freedom, 1 - alpha / 2)) * self.error, _WIDEST)
        low, high = math.exp(self.log_ratio - reach), math.exp(self.log_ratio + reach)
        if self.at_least and self.at_least.log_ratio > 0:
            low = max(low, self.at_least.interval(alpha / 2)[0])
        return low, high


def false_alarm_chance(name: str, basis: Basis, cases: int) -> float:
    return FALSE_RED * _SHARES[name] / (max(cases, _FEWEST_CASES) * _LOOKS[basis])


def judge_time(
    name: str,
    estimate: Estimate | Unavailable,
    before: Measured,
    now: Measured,
    limit: float,
    basis: Basis,
    cases: int,
    growth: float = 1.0,
) -> Verdict:
    """`estimate` is the reason, where there is none. `growth` is the ratio that more data accounts for."""
    if isinstance(estimate, Unavailable):
        return Verdict("not-measured", before.value, now.value, note=estimate.reason)
    low, high = estimate.interval(2 * false_alarm_chance(name, basis, cases))
    outcome: Outcome = "unchanged"
    if estimate.ratio > (1 + limit) * growth:
        outcome = "regressed" if low > growth else "inconclusive"
    elif estimate.ratio * (1 + limit) < 1 and high < 1:
        outcome = "improved"
    note = _NEXT[basis] if outcome == "inconclusive" else None
    if name in SET_UP and outcome != "unchanged" and abs(estimate.ratio - growth) * before.value < LEAST_SET_UP_S:
        outcome, note = "unchanged", f"a change of less than {LEAST_SET_UP_S:g} s does not count"
    return Verdict(outcome, before.value, now.value, estimate.ratio, low, high, limit, basis, note)
