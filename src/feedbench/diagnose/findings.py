"""From a case's readings and its inspection to its findings."""

from feedbench.diagnose.advice import advice_of
from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.faults import faults_of
from feedbench.model.findings import FINDINGS, Finding
from feedbench.model.inspection import Inspection
from feedbench.model.runs import Case


def findings_from(case: Case, found: Inspection, loop: str) -> tuple[Finding, ...]:
    """Faults, then advice, each by cost."""
    time = break_down(case, found)
    findings = (*faults_of(case, found, time), *advice_of(case, found, time, loop))

    def rank(finding: Finding) -> tuple[bool, bool, float]:
        kind = FINDINGS[finding.code]
        return kind.severity != "fault", not kind.changes_the_model, -(finding.cost or 0)

    return tuple(sorted(findings, key=rank))
