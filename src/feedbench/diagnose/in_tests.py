"""Adds findings to a case that has been measured."""

from dataclasses import replace

from feedbench.compare.settings import Settings
from feedbench.diagnose.checks import PASS_S, inspect, whole_pass_s
from feedbench.diagnose.findings import findings_from
from feedbench.diagnose.unchecked import unchecked_codes
from feedbench.measure.measurement import Measurement
from feedbench.model.findings import FINDINGS
from feedbench.model.inspection import Inspection
from feedbench.model.pipeline import Pipeline
from feedbench.model.runs import Case


def findings_of(measurement: Measurement, case: Case, settings: Settings) -> Case:
    """Inspects the pipeline and adds its findings. If a finding can fail the test, there is time for full passes."""
    pass_s = max(settings.read_budget_s, whole_pass_s(case)) if settings.fail_on else PASS_S
    try:
        return with_findings(case, inspect(measurement, case, pass_s), measurement.prepared.pipeline)
    except Exception as error:  # An error in an optional check must not discard the measurements.
        cause = f"{type(error).__name__}: {error}"
        unchecked = dict.fromkeys(FINDINGS, cause)
        return replace(case, unchecked=unchecked, warnings=(*case.warnings, f"not checked: faults ({cause})"))


def with_findings(case: Case, inspection: Inspection, pipeline: Pipeline) -> Case:
    case = replace(case, findings=findings_from(case, inspection, pipeline.running_loop))
    return replace(case, unchecked=unchecked_codes(case, inspection), warnings=(*case.warnings, *inspection.unchecked))
