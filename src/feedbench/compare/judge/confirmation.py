"""Applies an interleaved comparison to the possible regressions against a saved baseline."""

from collections.abc import Sequence
from dataclasses import replace

from feedbench.compare.judge.cause import likely_cause
from feedbench.model.metrics import TIMES
from feedbench.model.runs import Case
from feedbench.model.verdict import Verdict

OUTSIDE = (
    "outside code and packages: the baseline's software is as slow today, so look at the driver, the data, "
    "the disks and the machine"
)


def needs_confirming(case: Case) -> bool:
    return any(_is_slower(case.verdicts.get(name)) for name in TIMES)


def confirmed(stored: Case, interleaved: Case, changed: Sequence[str], gaps: Sequence[str] = ()) -> Case:
    """Updates the verdicts and the cause. A clear regression always stands; only its cause can change.

    `gaps` are changes since the baseline that could not be undone. With any, the interleaved comparison can confirm a
    regression but cannot rule one out.
    """
    verdicts = dict(stored.verdicts)
    blamed: list[str] = []
    cleared = False
    for name in TIMES:
        before, after = verdicts.get(name), interleaved.verdicts.get(name)
        if not (before and after and _is_slower(before)):
            continue
        no_difference = after.outcome in ("unchanged", "improved") and not gaps
        if after.outcome == "regressed" or (no_difference and before.outcome == "inconclusive"):
            verdicts[name] = after
        blamed += [name] if after.outcome == "regressed" else []
        cleared |= no_difference and before.outcome == "regressed"
    cause = likely_cause(verdicts, changed)
    if blamed:
        cause = f"confirmed by an interleaved comparison ({', '.join(blamed)}): {cause}"
    elif cleared and not any(verdict.fails for name, verdict in verdicts.items() if name not in TIMES):
        cause = OUTSIDE
    warnings = stored.warnings
    if gaps and not blamed:
        warnings += (f"not confirmed, because the interleaved comparison could not undo {', '.join(gaps)}",)
    return replace(stored, verdicts=verdicts, cause=cause, warnings=warnings)


def drop_confirm_hint(case: Case) -> Case:
    """Removes the advice to measure interleaved, where that was tried or no software changed."""
    note = "too noisy to tell; measure it again while the machine is quiet"
    times = {name: case.verdicts[name] for name in TIMES if name in case.verdicts}
    reworded = {name: replace(each, note=note) for name, each in times.items() if each.outcome == "inconclusive"}
    return replace(case, verdicts={**case.verdicts, **reworded})


def _is_slower(verdict: Verdict | None) -> bool:
    return verdict is not None and verdict.outcome in ("regressed", "inconclusive") and (verdict.ratio or 0) > 1
