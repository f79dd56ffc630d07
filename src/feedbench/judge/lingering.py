"""Verdicts leave out the time for which iterators linger. A script waits all the same, so a clear rise is named."""

from statistics import fmean

from feedbench.core.run import Case

_FEWEST_PROCESSES = 4
_START = "iterators linger longer, which verdicts leave out"


def with_lingering(old: Case, new: Case, limit: float) -> tuple[str, ...]:
    """The warnings of `new`, with one more if all its processes lingered longer than any of `old`, by the limit."""
    warnings = tuple(text for text in new.warnings if not text.startswith(_START))  # It may be judged again.
    before, now = _shares(old), _shares(new)
    if min(len(before), len(now)) < _FEWEST_PROCESSES or min(now) <= max(before) + limit:
        return warnings
    return (*warnings, f"{_START}: they add {fmean(now):.0%} to an epoch, and added {fmean(before):.0%}")


def _shares(case: Case) -> list[float]:
    timed = (sample for sample in case.samples if sample.lingering_s)
    return [sum(sample.lingering_s) / (sum(sample.epochs_s) - sum(sample.lingering_s)) for sample in timed]
