"""Decides what fails a case (verdicts and findings) and what fails a whole run."""

from feedbench.compare.reference import Reference
from feedbench.compare.settings import Settings
from feedbench.model.case_ids import BUILT_IN
from feedbench.model.problem import Objection, Problem, nothing_compared
from feedbench.model.runs import Case, Run
from feedbench.model.verdict import Verdict


def objections_to(case: Case, settings: Settings) -> tuple[Objection, ...]:
    objections = [Objection("red")] if case.red else []
    if "verdict" in settings.require and case.status == "measured":
        objections += [Objection("required-verdict", name) for name, each in case.verdicts.items() if _undecided(each)]
    objections += [Objection("finding", finding.code) for finding in case.findings if finding.code in settings.fail_on]
    return (*objections, *(Objection("unchecked", code) for code in case.unchecked if code in settings.fail_on))


def _undecided(verdict: Verdict) -> bool:
    """Whether the verdict is undecided. Different methods or hardware do not count: no pipeline change fixes those."""
    absent = verdict.outcome == "not-measured" and verdict.old is not None and verdict.new is None
    return absent or verdict.outcome == "inconclusive"


def problems_of(run: Run, reference: Reference | None, settings: Settings) -> list[Problem]:
    problems = [Problem(case.id, case=case) for case in run.cases if case.status == "skipped" and case.red]
    problems += [Problem(group.name, group=group) for group in run.groups if group.verdict.fails]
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
        hint = "To make this run it: feedbench accept"
        problems.append(Problem("baseline", f"--feedbench-require=baseline: this hardware and suite have none. {hint}"))
    feed_cases = [case for case in run.cases if case.status == "measured" and case.kind == "feed"]
    only_benchmarks = {case.kind for case in run.cases} == {"benchmark"}
    inspected = any(not case.test.startswith(BUILT_IN) for case in feed_cases)
    if settings.fail_on and not (settings.disabled or run.shard or only_benchmarks or inspected):
        why = "Only your own `feed` cases are checked for findings, and this run measured none."
        problems.append(Problem("findings", f"--feedbench-fail-on: no case was checked. {why}"))
    # Saving under a name, with no comparison asked for, is how new cases get a baseline.
    creates_baseline = feed_cases and reference is not None and (reference.kind == "first" or not settings.compare)
    left_to_merge = run.shard and not settings.has_sides
    excused = creates_baseline or left_to_merge or has_only_new_cases(run)
    if run.against and run.complete and not (run.compared or excused or run.red):
        if not feed_cases:
            why = "No `feed` case was measured."
        elif reference:
            why = f"No case of this run can be compared with {run.against}. To add them to it: feedbench accept"
        else:
            why = "No case ran on the first side and on another."
        problems.append(nothing_compared(why))
    return problems


def has_only_new_cases(run: Run) -> bool:
    """Whether the first side has none of the measured cases, as when a project adds its first benchmark."""
    measured = {case.id for case in run.cases if case.status == "measured"}
    return bool(measured) and measured <= {case.id for case in run.cases if case.side == run.against and case.absent}
