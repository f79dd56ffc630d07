"""Warns when the iterator teardown delay grows. Verdicts leave it out, but a training script still waits."""

from dataclasses import replace
from statistics import fmean

from feedbench.model.runs import Case

_FEWEST_PROCESSES = 4
"""In each run. The warning compares the ranges of two runs, which fewer processes often separate by chance."""
_WARNING = "tf.data iterators take longer to shut down, which verdicts do not count"


def with_teardown_warning(old: Case, new: Case, limit: float) -> Case:
    """Adds a warning if every process of `new` has a longer delay than any of `old`, by more than `limit`."""
    before, now, warning = _shares(old), _shares(new), None
    if min(len(before), len(now)) >= _FEWEST_PROCESSES and min(now) > max(before) + limit:
        warning = f"{_WARNING}: they add {fmean(now):.0%} to an epoch, and added {fmean(before):.0%}"
    kept = (text for text in new.warnings if text != new.teardown_warning)  # The case may be judged again.
    return replace(new, warnings=tuple(dict.fromkeys(filter(None, (*kept, warning)))), teardown_warning=warning)


def _shares(case: Case) -> list[float]:
    timed = (sample for sample in case.samples if sample.lingering_s)
    return [sum(sample.lingering_s) / (sum(sample.epochs_s) - sum(sample.lingering_s)) for sample in timed]
