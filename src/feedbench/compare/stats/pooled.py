"""Estimates the change that several cases have in common."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from feedbench.compare.stats.estimate import Estimate
from feedbench.compare.stats.paired import TRIM
from feedbench.model.verdict import Verdict

FEWEST_CASES = 3

_COST_OF_TRIMMING = 0.48
"""A trimmed mean varies more than a mean: by this times the share that is cut at each end, for normal values."""
_LEAST_SHARED_ERROR = 0.01
"""All processes of a side are forked from one server, and share its memory layout."""
_DOF = 30


def pooled_estimate(verdicts: Sequence[Verdict]) -> Estimate:
    """The trimmed mean of the changes, so that no single case decides it.

    More cases reduce only the error that each has on its own, and not the drift that they share.
    """
    logs = sorted(math.log(each.ratio or 1) for each in verdicts)
    cut = max(1, int(TRIM * len(logs)))
    own = fmean(max(0.0, (each.error or 0.0) ** 2 - (each.shared_error or 0.0) ** 2) for each in verdicts)
    shared = max(_LEAST_SHARED_ERROR, median(each.shared_error or 0.0 for each in verdicts))
    error = math.hypot((1 + _COST_OF_TRIMMING * cut / len(logs)) * math.sqrt(own / len(logs)), shared)
    return Estimate(fmean(logs[cut:-cut]), error, _DOF)
