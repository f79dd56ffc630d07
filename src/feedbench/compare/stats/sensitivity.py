"""Estimates from history how much more, or less, a case follows machine speed than the calibration does."""

from collections.abc import Sequence
from statistics import median

_FEWEST_GAPS = 3
_MEDIAN_OF_NORMAL = 0.6745
_CHANGE_SIGMAS = 3.0
"""A gap of this many standard deviations is a real change, and says nothing about the machine."""


def excess_sensitivity(gaps: Sequence[tuple[float, float]], prior: float, least_noise: float) -> tuple[float, float]:
    """Returns the share of a correction that remains in a corrected time, and its standard error.

    Each gap compares consecutive runs: the calibration correction, and the remaining change. This is a regression
    through the origin, with a prior slope of 0 and the standard error `prior`.
    """
    if len(gaps) < _FEWEST_GAPS:
        return 0.0, prior
    slope, precision = 0.0, prior**-2
    for _ in range(2):  # The second pass has a better noise estimate.
        residuals = [abs(change - slope * correction) for correction, change in gaps]
        noise = max(median(residuals) / _MEDIAN_OF_NORMAL, least_noise)
        kept = [gap for gap, residual in zip(gaps, residuals, strict=True) if residual < _CHANGE_SIGMAS * noise]
        precision = prior**-2 + sum(correction**2 for correction, _ in kept) / noise**2
        slope = sum(correction * change for correction, change in kept) / noise**2 / precision
    return slope, precision**-0.5
