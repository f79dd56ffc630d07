"""Applies the fault and advice rules to a case."""

from feedbench.diagnose.advice import advice_of
from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.faults import faults_of
from feedbench.diagnose.loop_advice import loop_advice_of
from feedbench.model.findings import FINDINGS, Finding
from feedbench.model.inspection import Inspection
from feedbench.model.runs import Case


def findings_from(case: Case, inspection: Inspection, loop: str) -> tuple[Finding, ...]:
    """Returns faults before advice. Those that change the model come first, then the most costly."""
    breakdown = break_down(case, inspection)
    findings = (
        *faults_of(case, inspection, breakdown),
        *advice_of(case, inspection, breakdown, loop),
        *loop_advice_of(case, inspection, breakdown),
    )

    def rank(finding: Finding) -> tuple[bool, bool, float]:
        kind = FINDINGS[finding.code]
        return kind.severity != "fault", not kind.changes_the_model, -(finding.cost or 0)

    return tuple(sorted(findings, key=rank))
