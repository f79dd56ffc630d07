"""What fails: a case by its own verdicts and findings, and a run by what only the whole can show."""

from feedbench.compare.judge.coverage import SHIPPED
from feedbench.compare.reference import Reference
from feedbench.compare.settings import Settings
from feedbench.model.problem import Objection, Problem, nothing_compared
from feedbench.model.runs import Case, Run
from feedbench.model.verdict import Verdict


def objections_to(case: Case, settings: Settings) -> tuple[Objection, ...]:
    objections = [Objection("red")] if case.red else []
    if "verdict" in settings.require and case.status == "measured":
        objections += [Objection("required-verdict", name) for name, each in case.verdicts.items() if _is_open(each)]
    objections += [Objection("finding", finding.code) for finding in case.findings if finding.code in settings.fail_on]
    return (*objections, *(Objection("unchecked", code) for code in case.unchecked if code in settings.fail_on))


def _is_open(verdict: Verdict) -> bool:
    """Not where the methods or the hardware differ, since no change to the pipeline could fix that."""
    absent = verdict.outcome == "not-measured" and verdict.old is not None and verdict.new is None
    return absent or verdict.outcome == "inconclusive"


def problems_of(run: Run, reference: Reference | None, settings: Settings) -> list[Problem]:
    problems = [Problem(case.id, case=case) for case in run.cases if case.status == "skipped" and case.red]
    if required := sorted(settings.require & {"baseline", "verdict"}):
        problems += [
            Problem(
                case.id,
                f"--feedbench-require={required[0]}: {case.id} has a baseline, and was not measured: {case.reason}",
            )
            for case in run.cases
            if case.verdicts and case.status != "measured" and (case.xfailed or not case.red)
        ]
    if reference and "baseline" in settings.require and reference.kind != "same-hardware":
        step = "To make this run it: feedbench accept"
        problems.append(Problem("baseline", f"--feedbench-require=baseline: this hardware and suite have none. {step}"))
    measured = [case for case in run.cases if case.status == "measured"]
    only_benchmarks = {case.kind for case in run.cases} == {"benchmark"}
    if settings.fail_on and not (
        settings.disabled or run.shard or only_benchmarks or any(map(_is_inspected, measured))
    ):
        why = "Only your own `feed` cases are checked for findings, and this run measured none."
        problems.append(Problem("findings", f"--feedbench-fail-on: no case was checked. {why}"))
    # Saving under a name, with no comparison asked for, is how new cases get a baseline.
    fed = any(case.kind == "feed" for case in measured)
    creates_baseline = fed and reference is not None and (reference.kind == "first" or not settings.compare)
    if run.against and run.complete and not (run.compared or creates_baseline or run.shard or run.red):
        if not fed:
            why = "No `feed` case was measured."
        elif reference:
            why = f"No case of this run can be compared with {run.against}. To add them to it: feedbench accept"
        else:
            why = "No case ran on the first side and on another."
        problems.append(nothing_compared(why))
    return problems


def _is_inspected(case: Case) -> bool:
    return case.kind == "feed" and not case.test.startswith(SHIPPED)
