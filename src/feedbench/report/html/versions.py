"""Tables of cases by version: live sides with their verdicts, and saved runs with none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from feedbench.model.runs import Case, Run, Software
from feedbench.report import digest
from feedbench.report.html.history import when
from feedbench.report.sides import Sides, sides_of
from feedbench.report.verdicts import NOTABLE, VerdictEntry


@dataclass(frozen=True)
class VersionTable:
    sides: Sides
    caption: str
    entries: Sequence[VerdictEntry]
    """Verdicts and reasons that the page gives nowhere else."""
    differences: Sequence[str] = ()


def comparisons(run: Run, versions: Sequence[Run], extras: Sequence[Run]) -> list[VersionTable]:
    tables = [_judged(one, own=one is run) for one in (run, *extras, *versions) if one.has_sides]
    saved = [one for one in versions if not one.has_sides]
    if saved and not run.has_sides:
        tables.append(_unjudged([run, *saved]))
    return tables


def _judged(run: Run, own: bool) -> VersionTable:
    caption = f"Epoch time on each side, judged against the first. {when(run.started)}."
    reasons = digest.not_run(run, "failed", "skipped")
    if own:
        return VersionTable(sides_of(run), caption, reasons)
    return VersionTable(sides_of(run), caption, digest.verdicts(run, NOTABLE) + reasons, run.differences)


def _unjudged(runs: list[Run]) -> VersionTable:
    """A table without verdicts, since each run was judged only against its own baseline."""
    cases: list[Case] = []
    software: dict[str, Software] = {}
    for index, run in enumerate(runs):
        name = run.suite.track or f"TensorFlow {run.software.environment.get('tensorflow', 'unknown')}"
        side = f"{name}, {when(run.started) if index else 'this run'}"
        software[side] = run.software
        cases += [replace(case, side=side, verdicts={}) for case in run.cases]
    joined = replace(runs[0], cases=tuple(cases), others=software)
    caption = (
        "Epoch time in the newest saved run of each track and TensorFlow version. These were measured at different "
        "times and are not judged against each other: `feedbench versus` measures them interleaved."
    )
    return VersionTable(sides_of(joined), caption, digest.not_run(joined, "failed", "skipped"))
