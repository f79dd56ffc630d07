"""Applies the fault and advice rules to a case."""

from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.rules.advice import advice_of
from feedbench.diagnose.rules.faults import faults_of
from feedbench.diagnose.rules.loop_advice import loop_advice_of
from feedbench.diagnose.rules.stage_findings import stage_findings_of
from feedbench.model.findings import FINDINGS, Finding
from feedbench.model.inspection import Inspection
from feedbench.model.runs import Case

_SYMPTOMS = ("input-bound", "overhead-bound", "copied-every-epoch", "copy-not-overlapped", "dataset-on-device")
"""They hold for many pipelines, or say only where the time goes."""


def findings_from(case: Case, inspection: Inspection, loop: str) -> tuple[Finding, ...]:
    """Faults before advice. Those that change the model come first, then causes by their cost, then symptoms."""
    breakdown = break_down(case, inspection)
    findings = (
        *faults_of(case, inspection, breakdown),
        *advice_of(case, inspection, breakdown, loop),
        *stage_findings_of(inspection, breakdown),
        *loop_advice_of(case, inspection, breakdown),
    )

    def rank(finding: Finding) -> tuple[bool, bool, bool, float]:
        kind = FINDINGS[finding.code]
        return kind.severity != "fault", not kind.changes_the_model, finding.code in _SYMPTOMS, -(finding.cost or 0)

    return tuple(sorted(filter(None, findings), key=rank))
