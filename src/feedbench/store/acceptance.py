"""What accepting a run does to a baseline."""

from dataclasses import replace

from feedbench.model.case_ids import CasesById
from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Case, Exhibits, Run


def refusal(run: Run) -> tuple[str, str] | None:
    """Why this run cannot be a baseline, and what to do."""
    if not run.complete:
        return "it was interrupted or stopped early", "Let a run finish, and accept that one"
    if run.has_sides:
        return "it holds several sides, and a baseline holds one", "Measure the side that you want by itself"
    if not any(case.status == "measured" for case in run.cases):
        return "it measured no case", "Accept a run that did"
    return None


def check_acceptable(run: Run, prune: bool) -> None:
    reason = refusal(run)
    if prune and run.is_part and not reason:
        reason = "it is a shard, so --prune would drop the cases of the others", "Accept the run of `feedbench merge`"
    if reason:
        raise FeedbenchError(f"cannot accept the run {run.label or run.started}: {'. '.join(reason)}.")


def entering(baseline: Run | None, run: Run) -> CasesById:
    """The cases to update. A case from other hardware has no times, and must not erase the baseline's."""
    timed = CasesById(case for case in (baseline.cases if baseline else ()) if case.value(case.main_time) is not None)
    measured = (case for case in run.cases if case.status == "measured")
    return CasesById(case for case in measured if case.value(case.main_time) is not None or case.id not in timed)


def merge(baseline: Run | None, run: Run, prune: bool) -> Run:
    measured = entering(baseline, run)
    present = CasesById(case for case in run.cases if not _is_missing(case))
    entries = [case for case in (baseline.cases if baseline else ()) if not prune or case.id in present]
    others = {
        case.origin: baseline.software_of(case)
        for case in entries
        if baseline and case.origin and case.id not in measured
    }
    label = run.label or run.started
    for case in measured.values():
        origin, software = case.origin or label, run.software_of(case)
        # A run from another store may have the same label as an existing origin.
        while others.setdefault(origin, software) != software:
            origin += f" ({run.started})"
        entries.append(
            replace(case, verdicts={}, cause=None, xfailed=False, exhibits=Exhibits(), timeline=(), origin=origin)
        )
    cases = tuple(CasesById(entries).values())
    return Run(run.suite, run.hardware, run.software, run.started, cases, label=label, others=others)


def _is_missing(case: Case) -> bool:
    return case.status != "measured" and any(verdict.outcome == "missing" for verdict in case.verdicts.values())
