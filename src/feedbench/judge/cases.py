"""All the verdicts of one case against its counterpart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from feedbench.core.catalogue import BYTES, JUDGED, MEMORY, TIMES, WORK
from feedbench.core.run import Case
from feedbench.core.verdict import Basis, Verdict
from feedbench.judge.cause import likely_cause
from feedbench.judge.counts import judge_bytes, judge_placement, judge_work
from feedbench.judge.intervals import Estimate, judge_time
from feedbench.judge.lingering import with_lingering
from feedbench.judge.pairs import comparable
from feedbench.judge.usage import judge_memory, judge_utilisation

COUNTS = (*WORK, *BYTES, "on_device_fraction")

Estimator = Callable[[Case, Case, str], Estimate | str]
"""Gives the change in one of the times, or the reason why it cannot be told."""


def judge_case(
    old: Case | None,
    new: Case,
    *,
    limits: Mapping[str, float],
    estimator: Estimator | str,
    basis: Basis,
    cases: int,
    changed: Sequence[str] = (),
) -> Case:
    """Where `estimator` is a reason, such as other hardware, counts alone are judged."""
    if old is None or old.status != "measured":
        verdict = Verdict("new", note="the first side could not run it" if basis == "turns" else None)
        return replace(new, verdicts={"epoch_s": verdict} if new.status == "measured" else {}, cause=None)
    if new.status != "measured":
        note = f"the case was {new.status}" if new.status == "skipped" else "the case failed"
        return replace(new, verdicts={"epoch_s": Verdict("not-measured", old.value("epoch_s"), note=note)}, cause=None)

    verdicts = judge_work(old, new)
    if any(verdict.fails for verdict in verdicts.values()):
        note = "times and bytes of different work are not compared"
        verdicts["epoch_s"] = Verdict("different-work", old.value("epoch_s"), new.value("epoch_s"), note=note)
        return replace(new, verdicts=verdicts, cause=likely_cause(verdicts, changed))

    for name in (name for name in JUDGED if name not in WORK):
        pair = comparable(old, new, name)
        if isinstance(estimator, str) and name not in COUNTS:
            if new.value(name) is not None:
                verdicts[name] = Verdict("not-measured", new=new.value(name), note=estimator)
        elif not isinstance(pair, tuple):
            verdicts |= {name: pair} if pair else {}
        elif name in BYTES:
            verdicts[name] = judge_bytes(old, new, name, *pair, limits[name])
        elif name == "on_device_fraction":
            verdicts[name] = judge_placement(*pair, limits[name])
        elif name in MEMORY:
            verdicts[name] = judge_memory(old, *pair, limits[name], basis)
        elif name not in TIMES:
            verdicts[name] = judge_utilisation(*pair, limits[name], basis, verdicts.get("epoch_s"))
        elif not isinstance(estimator, str):
            verdicts[name] = judge_time(name, estimator(old, new, name), *pair, limits[name], basis, cases)
    if not isinstance(estimator, str):
        new = replace(new, warnings=with_lingering(old, new, limits["epoch_s"]))
    return replace(new, verdicts=verdicts, cause=likely_cause(verdicts, changed))
