"""Judges runs that are already measured."""

from collections.abc import Sequence
from dataclasses import replace

from feedbench.compare.judge.groups import with_groups
from feedbench.compare.judge.limits import TURNS_TIME, Limit
from feedbench.compare.reference import Reference
from feedbench.model.errors import FeedbenchError
from feedbench.model.metrics import METRICS
from feedbench.model.runs import Case, Run


def check_one_side(run: Run, name: str) -> None:
    if run.has_sides:
        raise FeedbenchError(f"{name} holds several sides, judged already. To see them: feedbench report {name}")


def judged(run: Run, reference: Reference, limits: Sequence[Limit], runs: int = 1) -> Run:
    """Judges `run`, one of `runs` that are judged together. A case keeps its recorded limit unless `limits` has one."""
    present = [case for case in run.cases if not (case.status == "skipped" and case.red)]
    cases = [reference.judge(case, run, (*_recorded(case), *limits), len(present) * runs) for case in present]
    return with_groups(reference.describe(replace(run, cases=tuple(cases), problems=(), unselected=()), limits))


def side_by_side(first: Run, others: Sequence[Run], labels: Sequence[str]) -> Run:
    """Joins runs into one, with a side for each. `others` have been judged against `first`."""
    bare = [replace(case, verdicts={}, cause=None) for case in first.cases if case.status == "measured"]
    runs = dict(zip(labels, (replace(first, cases=tuple(bare)), *others), strict=True))
    return replace(
        others[-1],
        cases=tuple(replace(case, side=label) for label, run in runs.items() for case in run.cases),
        others={label: run.software for label, run in runs.items()},
        groups=tuple(replace(group, side=label) for label in labels[1:] for group in runs[label].groups),
        against=labels[0],
        differences=tuple(f"{label}: {line}" for label in labels[1:] for line in runs[label].differences),
        notes=tuple(dict.fromkeys(note for run in others for note in run.notes)),
        complete=all(run.complete for run in others),
    )


def _recorded(case: Case) -> list[Limit]:
    """The default for interleaved runs is too tight for a stored comparison."""
    verdicts = [
        (name, each) for name, each in case.verdicts.items() if (each.basis, each.limit) != ("turns", TURNS_TIME)
    ]
    return [Limit("*", name, each.limit) for name, each in verdicts if each.limit is not None and name in METRICS]
