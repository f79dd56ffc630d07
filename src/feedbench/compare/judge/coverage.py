"""Which cases of a baseline a run should have had.

`Run.covers` lists the prefixes of the collected test ids: folders, files or tests. After `-k` it is empty.
"""

from collections.abc import Mapping
from dataclasses import replace

from feedbench.model.case_ids import BUILT_IN, CasesById, masked
from feedbench.model.runs import Case, Run
from feedbench.model.verdict import Verdict

EXCEPT = "!"
"""Marks a prefix that was left out on purpose, or whose test was skipped or failed."""


def with_absent_cases(run: Run, baseline: Mapping[str, Case]) -> Run:
    """Accounts for every case of the baseline that the run did not measure: as skipped, missing or not selected."""
    if not run.complete or run.shard:
        return run
    present = CasesById(run.cases)
    added, unselected, placeholders = [], [], set()
    for old in (old for old in baseline.values() if old.id not in present):
        entry = Case(old.id, "skipped", "missing", old.group, test=old.test, kind=old.kind)
        # A test that stops before `feed` cannot name its case, and a module that is skipped cannot name its tests.
        related = [case for case in run.cases if case.test and _under(old.test, case.test)]
        stopped = next((case for case in related if case.status != "measured"), None)
        if is_covered(old.test, run.covers):
            note = "if it was renamed or removed on purpose: feedbench accept --prune"
            added.append(replace(entry, verdicts={old.main_time: Verdict("missing", note=note)}))
        elif stopped and stopped.status == "skipped":
            added.append(replace(entry, reason=stopped.reason))
            placeholders.add(stopped.id)
        elif related:
            added.append(replace(entry, reason="its test ended without measuring it"))
        else:
            unselected.append(old.id)
    cases = [
        not_measured(baseline[case.id], case)
        if case.id in baseline and case.status != "measured" and not case.verdicts
        else case
        for case in (*run.cases, *added)
        if case.id in baseline or case.id not in placeholders
    ]
    return replace(run, cases=tuple(cases), unselected=tuple(unselected))


def not_measured(old: Case, new: Case) -> Case:
    """`new` was skipped or failed."""
    note = "the case was skipped" if new.status == "skipped" else "the case failed"
    verdict = Verdict("not-measured", old.value(old.main_time), note=note)
    return replace(new, verdicts={old.main_time: verdict}, cause=None)


def is_covered(test: str, covers: tuple[str, ...]) -> bool:
    excepted = any(_under(test, prefix[1:]) for prefix in covers if prefix.startswith(EXCEPT))
    return not excepted and any(_under(test, prefix) for prefix in covers if not prefix.startswith(EXCEPT))


def _under(test: str, prefix: str) -> bool:
    if test.startswith(BUILT_IN) != prefix.startswith(BUILT_IN):
        return False
    if prefix.endswith("]") and masked(prefix) == masked(test):
        return True
    return prefix in ("", BUILT_IN, test) or test.startswith((f"{prefix}/", f"{prefix}::", f"{prefix}["))
