"""Diagnoses one pipeline: measures it, looks into it, and tries the remedies, all within a budget."""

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
"""About: a dozen to measure and check, and three for each side in each of two rounds."""
_AIM_SHARE = 1 / 6
"""Of the budget, for each second that an epoch takes: a quick pipeline gets a quick answer."""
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
    sampling = partial_epoch_for(runner.pool, side, request.pipeline, budget_s / _EPOCHS_IN_A_DIAGNOSIS)
    pipeline = replace(
        request.pipeline, read_budget_s=None, steps=sampling.steps if sampling else request.pipeline.steps
    )
    # The checksum is not judged here, so no second process has to confirm it.
    prepared = prepare(runner.pool, side, pipeline, seeded=True)
    if sampling:  # Carrying on, a sample pays only once for opening files and filling a shuffle buffer.
        prepared = replace(prepared, scan=replace(prepared.scan, endless=True))
    measurement = Measurement(prepared)
    measurement.time(_PLAN)
    case = measurement.fill(request.case)

    runner.say("Looking into the pipeline")
    epoch_s = case.value("epoch_s") or 0.0
    found = inspect(measurement, case, PASS_S if sampling else whole_pass_s(case))
    measurement.count_copies(dummy_model=found.has_plain_model)
    case = with_findings(replace(measurement.fill(request.case), checksum=None), found, pipeline)
    if sampling:
        case = replace(case, warnings=(*_sampled(sampling, found), *case.warnings))

    if remedies:
        gpu = "/GPU:0" if measurement.prepared.description.gpus else None
        setting = FixContext(pipeline, pipeline.running_loop, measurement.prepared.scan.endless, bool(sampling), gpu)
        clock = Clock(began + budget_s * min(1.0, _AIM_SHARE * max(1.0, epoch_s)), began + budget_s)
        plans = plan_remedies(case, found, setting)
        case = replace(case, remedies=try_remedies(measurement, case, found, plans, clock, runner.say))
    run = replace(runner.header(side), cases=(case,))
    return Diagnosis(
        run, break_down(case, found), found.stages, bool(pipeline.model), pipeline.step_time_s, bool(sampling)
    )


def _sampled(sampling: PartialEpoch, found: Inspection) -> list[str]:
    whole = "the input had not ended in the time allowed"
    if sampling.length:
        whole = f"all {sampling.length:,} would take about {sampling.length * sampling.step_s:,.0f} s"
    notes = [f"sampled: an epoch here is {sampling.steps:,} steps, since {whole}; raise --budget for whole epochs"]
    if not (found.passes and found.passes.complete):
        notes.append("not checked beyond the sample: order, repeated examples and whether a cache fills")
    if any(node.kind == "cache" for node in found.nodes):
        notes.append("a sample may not fill the cache, and its times are then those of a first epoch")
    return notes
