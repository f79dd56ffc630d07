"""Judges related cases together. An upgrade may slow many cases by less than the noise of each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from feedbench.compare.judge.times import outcome_of
from feedbench.compare.stats.pooled import FEWEST_CASES, pooled_estimate, pooled_limit
from feedbench.model.runs import Case, CaseGroup, Run
from feedbench.model.verdict import Verdict

GROUPS_ALPHA = 0.01
"""The chance that unchanged code fails a run through any of its groups."""

Member = tuple[Case, Verdict]


def with_groups(run: Run) -> Run:
    """Adds a verdict on the epoch times of each workload or test file, of each loop, and of all cases."""
    if run.is_part and not run.has_sides:  # `feedbench merge` judges the groups.
        return run
    members = [
        (case, verdict)
        for case in run.cases
        if not case.xfailed and (verdict := case.epoch_verdict) and verdict.ratio and verdict.error is not None
    ]
    groups: dict[tuple[tuple[str, str | None], ...], tuple[str, list[Member]]] = {}
    for side in dict.fromkeys(case.side for case, _ in members):
        for name, group in _groups([member for member in members if member[0].side == side]):
            if len(group) >= FEWEST_CASES:
                groups.setdefault(tuple(case.key for case, _ in group), (name, group))
    judged = (
        CaseGroup(name, tuple(case.id for case, _ in group), _verdict(group, len(groups)), group[0][0].side)
        for name, group in groups.values()
    )
    return replace(run, groups=tuple(judged))


def _groups(members: list[Member]) -> Iterator[tuple[str, list[Member]]]:
    yield "all cases", members
    for loop in dict.fromkeys(case.loop for case, _ in members if case.loop):
        yield f"the {loop} loop", [member for member in members if member[0].loop == loop]
    for name in dict.fromkeys(case.group for case, _ in members if case.group):
        yield name, [member for member in members if member[0].group == name]


def _verdict(members: Sequence[Member], groups: int) -> Verdict:
    verdicts = [verdict for _, verdict in members]
    estimate, limit = pooled_estimate(verdicts), pooled_limit(verdicts)
    low, high = estimate.interval(2 * GROUPS_ALPHA / groups)
    basis = verdicts[0].basis if len({each.basis for each in verdicts}) == 1 else "stored"
    outcome = outcome_of(estimate.ratio, low, high, limit)
    return Verdict(outcome, ratio=estimate.ratio, low=low, high=high, limit=limit, basis=basis)
