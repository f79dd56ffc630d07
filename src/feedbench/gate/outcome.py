"""What fails: a case by its own verdicts and findings, and a run by what only the whole can show."""

from feedbench.core.problem import Problem, nothing_compared
from feedbench.core.run import Case, Run
from feedbench.gate.reference import Reference
from feedbench.gate.settings import Settings
from feedbench.judge.coverage import SHIPPED
from feedbench.report.text import gist
from feedbench.report.verdicts import failure_message, finding_entry, title, unchecked_entries, verdict_line


def failures_of(case: Case, settings: Settings) -> list[str]:
    lines = failure_message(case).splitlines()
    if case.status == "failed" and case.side is not None:
        lines[0] = f"{title(case)}: {lines[0]}"
    if "verdict" in settings.require and case.status == "measured":
        # Not where the methods differ, or the hardware: no change to the pipeline could mend those.
        unsure = [
            name
            for name, verdict in case.verdicts.items()
            if verdict.outcome == "inconclusive"
            or (verdict.outcome == "not-measured" and verdict.old is not None and verdict.new is None)
        ]
        lines += [f"{verdict_line(case, name)} (--feedbench-require=verdict)" for name in unsure]
    entries = [finding_entry(case, finding) for finding in case.findings if finding.code in settings.fail_on]
    entries += unchecked_entries(
        case, settings.fail_on, "Make the check possible, or leave it out of --feedbench-fail-on."
    )
    return lines + [line for entry in entries for line in entry.lines()]


def problems_of(run: Run, reference: Reference | None, settings: Settings) -> list[Problem]:
    problems = [Problem(case.id, failure_message(case)) for case in run.cases if case.status == "skipped" and case.red]
    if required := sorted(settings.require & {"baseline", "verdict"}):
        problems += [
            Problem(
                case.id,
                f"--feedbench-require={required[0]}: {title(case)} has a baseline, and "
                f"was not measured: {gist(case.reason or '')}",
            )
            for case in run.cases
            if case.verdicts and case.status != "measured" and (case.xfailed or not case.red)
        ]
    if reference and "baseline" in settings.require and reference.kind != "same-hardware":
        step = "To make this run it: feedbench accept"
        problems.append(Problem("baseline", f"--feedbench-require=baseline: this hardware and suite have none. {step}"))
    measured = [case for case in run.cases if case.status == "measured"]
    if settings.fail_on and measured and not (settings.disabled or run.shard or any(map(_is_inspected, measured))):
        why = "Only your own `feed` cases are checked for findings, and this run measured none."
        problems.append(Problem("findings", f"--feedbench-fail-on: no case was checked. {why}"))
    # Saving under a name, with no comparison asked for, is how new cases get a baseline.
    founding = measured and reference is not None and (reference.kind == "first" or not settings.compare)
    if run.against and run.complete and not (run.compared or founding or run.shard or run.red):
        if not measured:
            why = "No case was measured."
        elif reference:
            why = f"No case of this run can be compared with {run.against}. To add them to it: feedbench accept"
        else:
            why = "No case ran on the first side and on another."
        problems.append(nothing_compared(why))
    return problems


def _is_inspected(case: Case) -> bool:
    return case.kind == "feed" and not case.test.startswith(SHIPPED)
