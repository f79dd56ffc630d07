"""All the verdicts of one case against its counterpart."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from feedbench.core.catalogue import BYTES, JUDGED, MEMORY, TIMES, WORK
from feedbench.core.reading import Measured, Unavailable
from feedbench.core.run import Case
from feedbench.core.verdict import Basis, Verdict
from feedbench.judge.calls import judge_calls
from feedbench.judge.cause import likely_cause
from feedbench.judge.counts import judge_bytes, judge_placement
from feedbench.judge.coverage import not_measured
from feedbench.judge.intervals import Estimate, judge_time
from feedbench.judge.lingering import with_lingering
from feedbench.judge.pairs import comparable
from feedbench.judge.usage import judge_memory, judge_utilisation
from feedbench.judge.work import judge_work

COUNTS = (*WORK, *BYTES, "on_device_fraction")

Estimator = Callable[[Case, Case, str], Estimate | Unavailable]
"""Gives the change in one of the times, or the reason why it cannot be told."""


def judge_case(
    old: Case | None,
    new: Case,
    *,
    limits: Mapping[str, float],
    estimator: Estimator | Unavailable,
    basis: Basis,
    cases: int,
    changed: Sequence[str] = (),
) -> Case:
    """Where `estimator` is a reason, such as other hardware, counts alone are judged."""
    if old is None or old.status != "measured":
        verdict = Verdict("new", note="the first side could not run it" if basis == "turns" else None)
        return replace(new, verdicts={new.main_time: verdict} if new.status == "measured" else {}, cause=None)
    if new.status != "measured":
        return not_measured(old, new)
    if new.kind == "benchmark":
        verdicts = judge_calls(old, new, limits)
        if isinstance(estimator, Unavailable):
            verdicts = {new.main_time: Verdict("not-measured", new=new.value(new.main_time), note=estimator.reason)}
        return replace(new, verdicts=verdicts, cause=likely_cause(verdicts, changed))

    verdicts, growth = judge_work(old, new, limits["examples"])
    different = any(verdict.fails for verdict in verdicts.values())
    if different or growth > 1:
        verdicts |= _time_per_example(old, new, estimator, limits["epoch_s"], basis, cases)
    if different:
        note = "epochs of different work are not compared"
        verdicts["epoch_s"] = Verdict("different-work", old.value("epoch_s"), new.value("epoch_s"), note=note)
        verdicts |= _more_bytes_per_example(old, new, limits)
        return replace(new, verdicts=verdicts, cause=likely_cause(verdicts, changed))

    for name in (name for name in JUDGED if name not in WORK):
        pair, limit = comparable(old, new, name), limits[name]
        if isinstance(estimator, Unavailable) and name not in COUNTS:
            if new.value(name) is not None:
                verdicts[name] = Verdict("not-measured", new=new.value(name), note=estimator.reason)
        elif not isinstance(pair, tuple):
            verdicts |= {name: pair} if pair else {}
        elif name in BYTES:
            verdicts[name] = _allowing(growth, judge_bytes(old, new, name, *pair, limit, growth))
        elif name == "on_device_fraction":
            verdicts[name] = judge_placement(*pair, limit)
        elif name in MEMORY:
            verdicts[name] = _allowing(growth, judge_memory(old, name, *pair, limit, basis, growth))
        elif name not in TIMES:
            verdicts[name] = judge_utilisation(*pair, limit, basis, verdicts.get("epoch_s"))
        elif not isinstance(estimator, Unavailable):
            verdicts[name] = _allowing(
                growth, judge_time(name, estimator(old, new, name), *pair, limit, basis, cases, growth)
            )
    if not isinstance(estimator, Unavailable):
        new = with_lingering(old, new, limits["epoch_s"])
    return replace(new, verdicts=verdicts, cause=likely_cause(verdicts, changed))


def _time_per_example(
    old: Case, new: Case, estimator: Estimator | Unavailable, limit: float, basis: Basis, cases: int
) -> dict[str, Verdict]:
    pair, examples_before, examples_now = comparable(old, new, "epoch_s"), old.value("examples"), new.value("examples")
    if not (pair and examples_before and examples_now):
        return {}
    if not isinstance(pair, tuple):
        return {"example_s": Verdict("not-measured", note=pair.note)}
    estimate = estimator if isinstance(estimator, Unavailable) else estimator(old, new, "epoch_s")
    if isinstance(estimate, Estimate):  # Its lower bound is dropped, since that holds only for equal floors.
        estimate = replace(
            estimate, log_ratio=estimate.log_ratio - math.log(examples_now / examples_before), at_least=None
        )
    before, now = Measured(pair[0].value / examples_before), Measured(pair[1].value / examples_now)
    return {"example_s": judge_time("epoch_s", estimate, before, now, limit, basis, cases)}


def _more_bytes_per_example(old: Case, new: Case, limits: Mapping[str, float]) -> dict[str, Verdict]:
    """Accepting different work would take these along unseen."""
    growth = (new.value("examples") or 1) / (old.value("examples") or 1)
    verdicts = {}
    for name in ("h2d_bytes", "payload_bytes"):
        if isinstance(pair := comparable(old, new, name), tuple):
            verdicts[name] = _allowing(growth, judge_bytes(old, new, name, *pair, limits[name], max(1.0, growth)))
    return {name: verdict for name, verdict in verdicts.items() if verdict.fails}


def _allowing(growth: float, verdict: Verdict) -> Verdict:
    if growth <= 1 or verdict.outcome not in ("unchanged", "regressed"):
        return verdict
    return replace(verdict, note=verdict.note or f"the limit comes on top of {growth - 1:.1%} more examples")
