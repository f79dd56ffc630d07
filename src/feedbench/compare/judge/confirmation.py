"""What live turns make of a stored comparison's suspects."""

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
    return any(_suspect(case.verdicts.get(name)) for name in TIMES)


def confirmed(stored: Case, turns: Case, changed: Sequence[str], gaps: Sequence[str] = ()) -> Case:
    """A clear stored regression always stands: turns can only say whether the software is to blame.

    `gaps` are changes since the baseline that both sides had. Turns that are blind to some can blame, but not clear.
    """
    verdicts = dict(stored.verdicts)
    blamed: list[str] = []
    cleared = False
    for name in TIMES:
        before, live = verdicts.get(name), turns.verdicts.get(name)
        if not (before and live and _suspect(before)):
            continue
        no_difference = live.outcome in ("unchanged", "improved") and not gaps
        if live.outcome == "regressed" or (no_difference and before.outcome == "inconclusive"):
            verdicts[name] = live
        blamed += [name] if live.outcome == "regressed" else []
        cleared |= no_difference and before.outcome == "regressed"
    cause = likely_cause(verdicts, changed)
    if blamed:
        cause = f"confirmed by an interleaved comparison ({', '.join(blamed)}): {cause}"
    elif cleared and not any(verdict.fails for name, verdict in verdicts.items() if name not in TIMES):
        cause = OUTSIDE
    warnings = (
        [f"not confirmed, because the interleaved comparison could not undo {', '.join(gaps)}"]
        if gaps and not blamed
        else []
    )
    return replace(stored, verdicts=verdicts, cause=cause, warnings=(*stored.warnings, *warnings))


def drop_confirm_hint(case: Case) -> Case:
    """Withdraws the advice to settle a time in turns, where they were tried or have no other side to take."""
    note = "too noisy to tell; measure it again while the machine is quiet"
    times = {name: case.verdicts[name] for name in TIMES if name in case.verdicts}
    advised = {name: replace(found, note=note) for name, found in times.items() if found.outcome == "inconclusive"}
    return replace(case, verdicts={**case.verdicts, **advised})


def _suspect(verdict: Verdict | None) -> bool:
    return verdict is not None and verdict.outcome in ("regressed", "inconclusive") and (verdict.ratio or 0) > 1
