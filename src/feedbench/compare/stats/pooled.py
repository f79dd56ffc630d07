"""Estimates the change that several cases have in common."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from feedbench.compare.stats.estimate import Estimate
from feedbench.compare.stats.paired import trimmed
from feedbench.model.verdict import Verdict

FEWEST_CASES = 3
"""One case is trimmed at each end, and one must remain."""

_COST_OF_TRIMMING = 0.48
"""A trimmed mean varies more than a mean: by this times the share that is cut at each end, for normal values."""
_LEAST_SHARED_ERROR = 0.01
"""All processes of a side are forked from one server, and share its memory layout."""
_DOF = 30


def pooled_estimate(verdicts: Sequence[Verdict]) -> Estimate:
    """The trimmed mean of the changes, so that no single case decides it.

    More cases reduce only the error that each has on its own, and not the drift that they share.
    """
    logs = [math.log(each.ratio or 1) for each in verdicts]
    own = fmean(max(0.0, (each.error or 0.0) ** 2 - (each.shared_error or 0.0) ** 2) for each in verdicts)
    shared = max(_LEAST_SHARED_ERROR, median(each.shared_error or 0.0 for each in verdicts))
    kept = trimmed(logs, 1)
    cut_share = (1 - len(kept) / len(logs)) / 2
    error = math.hypot((1 + _COST_OF_TRIMMING * cut_share) * math.sqrt(own / len(logs)), shared)
    return Estimate(fmean(kept), error, _DOF)


def pooled_limit(verdicts: Sequence[Verdict]) -> float:
    """The pooled change exceeds this limit if the cases, trimmed in the same way, exceed their own limits."""
    logs = [math.log(each.ratio or 1) for each in verdicts]
    excesses = [log - math.log1p(each.limit or 0.0) for log, each in zip(logs, verdicts, strict=True)]
    return round(math.expm1(fmean(trimmed(logs, 1)) - fmean(trimmed(excesses, 1))), 9)
