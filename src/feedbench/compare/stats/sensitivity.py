"""How much more, or less, a case's time moves than the yardstick says, as its own history shows it."""

from collections.abc import Sequence
from statistics import median

_FEWEST_GAPS = 3
_MEDIAN_OF_NORMAL = 0.6745
_STEP = 3.0
"""A gap of this many standard deviations is a real change, and says nothing about the machine."""


def excess_sensitivity(gaps: Sequence[tuple[float, float]], prior: float, least_noise: float) -> tuple[float, float]:
    """The share of a correction that is still left in a corrected time, and its standard error.

    Each gap is between two runs in a row: what the yardstick took out, and the change that remained. This is a
    regression through the origin, which starts from a slope of 0 with the standard error `prior`.
    """
    if len(gaps) < _FEWEST_GAPS:
        return 0.0, prior
    slope, precision = 0.0, prior**-2
    for _ in range(2):  # The second pass knows the noise better.
        misses = [abs(left - slope * taken) for taken, left in gaps]
        noise = max(median(misses) / _MEDIAN_OF_NORMAL, least_noise)
        kept = [gap for gap, miss in zip(gaps, misses, strict=True) if miss < _STEP * noise]
        precision = prior**-2 + sum(taken**2 for taken, _ in kept) / noise**2
        slope = sum(taken * left for taken, left in kept) / noise**2 / precision
    return slope, precision**-0.5
