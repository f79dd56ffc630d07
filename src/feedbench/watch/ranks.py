"""Finds the rank that the others wait for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from feedbench.model.findings import Finding
from feedbench.model.runs import Case
from feedbench.model.watched import Phase
from feedbench.report.numbers import seconds

_LEAST_SHARE = 0.2
"""Of a step, by which a rank must exceed the median of the others."""

_SIGNS: tuple[tuple[Callable[[Case, Phase], float], str, str], ...] = (
    (
        lambda case, _: (case.value("wait_fraction") or 0.0) * (case.value("pace_s") or 0.0),
        "waits {} for each batch",
        "Look at the shard, the disk and the free cores of that rank.",
    ),
    (
        lambda _, phase: phase.step_s.get("callbacks", 0.0),
        "spends {} of each step in callbacks",
        "Make the callbacks of that rank cheaper, or run them less often.",
    ),
    (
        lambda _, phase: phase.outside_s or 0.0,
        "spends {} of each step in its own Python code",
        "Look at what only that rank does between its steps.",
    ),
    (
        lambda case, _: case.value("pace_s") or 0.0,
        "takes {} for a step",
        "Look at the device and the load of that rank's machine.",
    ),
)
"""Ranks that train together all have the same time per step. The others wait inside it for the slow one."""


def with_slow_ranks(cases: Sequence[Case]) -> tuple[Case, ...]:
    peers: dict[str, list[Case]] = {}
    for case in cases:
        if case.phase and case.phase.rank and case.value("pace_s"):
            peers.setdefault(case.id.removesuffix(f" on {case.phase.rank}"), []).append(case)
    slow = dict(filter(None, (_slowest(group) for group in peers.values() if len(group) > 1)))
    return tuple(replace(each, findings=(slow[each.id], *each.findings)) if each.id in slow else each for each in cases)


def _slowest(cases: Sequence[Case]) -> tuple[str, Finding] | None:
    for sign, what, change in _SIGNS:
        *others, (worst_s, case) = sorted(((sign(each, each.phase), each) for each in cases if each.phase), key=_first)
        usual_s, pace_s = median(map(_first, others)), case.value("pace_s") or 0.0
        if case.phase and worst_s - usual_s >= _LEAST_SHARE * pace_s:
            message = (
                f"{case.phase.rank} on {case.phase.host} {what.format(seconds(worst_s))}, against {seconds(usual_s)} "
                f"on the other ranks"
            )
            return case.id, Finding("slow-rank", message, change, min(1.0, (worst_s - usual_s) / pace_s))
    return None


def _first(pair: tuple[float, Case]) -> float:
    return pair[0]
