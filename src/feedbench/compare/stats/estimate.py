"""An estimated change in time, with its uncertainty."""

import math
from dataclasses import dataclass

from scipy.special import stdtrit

_WIDEST = 30.0
"""The largest margin of a log ratio. It keeps `math.exp` from overflowing with few degrees of freedom."""


@dataclass(frozen=True)
class Estimate:
    log_ratio: float
    error: float
    """The standard error of `log_ratio`."""
    dof: float
    at_least: "Estimate | None" = None
    """A part of the change that is known more precisely than the whole. It can only raise the lower bound."""
    shared_error: float = 0.0
    """The part of `error` that all cases of a run may have in common."""

    @property
    def ratio(self) -> float:
        return math.exp(self.log_ratio)

    def interval(self, alpha: float) -> tuple[float, float]:
        """The two-sided confidence interval of the ratio, at the level 1 - `alpha`."""
        margin = min(float(stdtrit(self.dof, 1 - alpha / 2)) * self.error, _WIDEST)
        low, high = math.exp(self.log_ratio - margin), math.exp(self.log_ratio + margin)
        if self.at_least and self.at_least.log_ratio > 0:
            low = max(low, self.at_least.interval(alpha / 2)[0])
        return low, high
