"""Diagnoses one pipeline: measures it, inspects it and tries fixes, within a time budget."""

import time
from dataclasses import replace

from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.checks import PASS_S, inspect, whole_pass_s
from feedbench.diagnose.diagnosis import Diagnosis
from feedbench.diagnose.fixes import FixContext, plan_remedies
from feedbench.diagnose.in_tests import with_findings
from feedbench.diagnose.partial_epochs import PartialEpoch, partial_epoch_for
from feedbench.diagnose.trials import Clock, try_remedies
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.measure.timing import SamplingPlan
from feedbench.model.errors import FeedbenchError
from feedbench.model.inspection import Inspection
from feedbench.model.side import Side

BUDGET_S = 300.0

_EPOCHS_IN_A_DIAGNOSIS = 40
"""An estimate: 12 to measure and inspect, and three per side in each of two rounds."""
_AIM_SHARE = 1 / 6
"""Fraction of the time budget used per second of epoch time, so that a fast pipeline gets a fast answer."""
_PLAN = SamplingPlan(1, 2, seconds=1.5)


def diagnose(
    runner: Runner, side: Side, request: Request, budget_s: float = BUDGET_S, remedies: bool = True
) -> Diagnosis:
    """Raises FeedbenchError where the pipeline cannot be run."""
    began = time.monotonic()
    runner.say("Starting TensorFlow")
    runner.pool.warm_up(side)
    if refused := runner.check_requirements(request, side):
        raise FeedbenchError(f"{request.case.id} {refused.reason}.")

    runner.say("Measuring the epoch and the model-only time")
    partial = partial_epoch_for(runner.pool, side, request.pipeline, budget_s / _EPOCHS_IN_A_DIAGNOSIS)
    pipeline = replace(request.pipeline, read_budget_s=None, steps=partial.steps if partial else request.pipeline.steps)
    # The checksum is not judged here, so no second process has to confirm it.
    prepared = prepare(runner.pool, side, pipeline, seeded=True)
    if partial:  # Partial epochs share one iterator, so files are opened and a shuffle buffer is filled only once.
        prepared = replace(prepared, scan=replace(prepared.scan, endless=True))
    measurement = Measurement(prepared)
    measurement.time(_PLAN)
    case = measurement.fill(request.case)

    runner.say("Looking into the pipeline")
    epoch_s = case.value("epoch_s") or 0.0
    inspection = inspect(measurement, case, PASS_S if partial else whole_pass_s(case))
    measurement.count_copies(dummy_model=inspection.has_plain_model)
    case = with_findings(replace(measurement.fill(request.case), checksum=None), inspection, pipeline)
    if partial:
        case = replace(case, warnings=(*_sampled(partial, inspection), *case.warnings))

    if remedies:
        gpu = "/GPU:0" if prepared.description.gpus else None
        context = FixContext(pipeline, pipeline.running_loop, prepared.scan.endless, bool(partial), gpu)
        clock = Clock(began + budget_s * min(1.0, _AIM_SHARE * max(1.0, epoch_s)), began + budget_s)
        plans = plan_remedies(case, inspection, context)
        case = replace(case, remedies=try_remedies(measurement, case, inspection, plans, clock, runner.say))
    run = replace(runner.header(side), cases=(case,))
    return Diagnosis(
        run, break_down(case, inspection), inspection.stages, bool(pipeline.model), pipeline.step_time_s, bool(partial)
    )


def _sampled(partial: PartialEpoch, inspection: Inspection) -> list[str]:
    whole = "the input had not ended in the time allowed"
    if partial.length:
        whole = f"all {partial.length:,} would take about {partial.length * partial.step_s:,.0f} s"
    notes = [f"sampled: an epoch here is {partial.steps:,} steps, since {whole}; raise --budget for whole epochs"]
    if not (inspection.passes and inspection.passes.complete):
        notes.append("not checked beyond the sample: order, repeated examples and whether a cache fills")
    if any(node.kind == "cache" for node in inspection.nodes):
        notes.append("a sample may not fill the cache, and its times are then those of a first epoch")
    return notes
