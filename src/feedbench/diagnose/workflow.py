"""Diagnoses one pipeline: measures it, inspects it and tries fixes, within a time budget."""

import contextlib
import time
from dataclasses import replace

from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.checks import PASS_S, inspect, whole_pass_s
from feedbench.diagnose.diagnosis import Diagnosis
from feedbench.diagnose.fixes import FixContext, plan_remedies
from feedbench.diagnose.in_tests import with_findings
from feedbench.diagnose.trials import Clock, Trials
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.measure.timing import SamplingPlan
from feedbench.model.errors import FeedbenchError
from feedbench.model.inspection import Inspection
from feedbench.model.side import Side
from feedbench.process.worker_handle import OutOfTime

BUDGET_S = 300.0

_EPOCHS_IN_A_DIAGNOSIS = 40
"""An estimate: 12 to measure and inspect, and three per side in each of two rounds."""
_AIM_SHARE = 1 / 6
"""Fraction of the time budget used per second of epoch time, so that a fast pipeline gets a fast answer."""
_READING_EPOCHS = 3
"""The input may take this many times as long to read as the longest epoch, since a cache fills only once."""
_BEYOND_THE_SAMPLE = "not checked beyond the sample: order, repeated examples and whether a cache fills"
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
    longest_s = budget_s / _EPOCHS_IN_A_DIAGNOSIS
    read_s = _READING_EPOCHS * longest_s
    # The checksum is not judged here, so no second process has to confirm it.
    prepared = prepare(runner.pool, side, request.pipeline, True, read_s, read_s)
    measurement, pipeline = Measurement(prepared, longest_s, explained=True), prepared.pipeline
    measurement.time(_PLAN)
    case, inspection, complete = measurement.fill(request.case), Inspection(), True
    sampled = bool(measurement.pace.windowed or prepared.scan.nominal or prepared.scan.caches.shortened)
    try:
        with runner.pool.until(began + budget_s):
            runner.say("Looking into the pipeline")
            inspection = inspect(measurement, case, PASS_S if sampled else whole_pass_s(case))
            if not inspection.stages and measurement.explanation and measurement.explanation.stages:
                # There was no time to profile the input alone. The profile of the training steps shows its stages too.
                gaps = tuple(gap for gap in inspection.gaps if gap.check != "profile")
                inspection = replace(inspection, stages=measurement.explanation.stages, gaps=gaps)
            with contextlib.suppress(OutOfTime):  # The bytes then have a reason instead of a number.
                measurement.count_copies(dummy_model=inspection.has_plain_model)
            case = with_findings(replace(measurement.fill(request.case), checksum=None), inspection, pipeline)
            if sampled and not (inspection.passes and inspection.passes.complete):
                case = replace(case, warnings=(*case.warnings, _BEYOND_THE_SAMPLE))
            if remedies:
                gpu = "/GPU:0" if prepared.description.gpus else None
                context = FixContext(pipeline, pipeline.running_loop, prepared.scan.endless, sampled, gpu)
                aim_s = budget_s * min(1.0, _AIM_SHARE * max(1.0, min(case.value("epoch_s") or 0.0, longest_s)))
                trials = Trials(measurement, case, Clock(began + aim_s, began + budget_s))
                try:
                    trials.run(inspection, plan_remedies(case, inspection, context), runner.say)
                finally:
                    case = replace(case, remedies=trials.remedies())
    except KeyboardInterrupt:
        complete = False
        case = replace(case, warnings=(*case.warnings, "interrupted: this is what had been measured by then"))
    run = replace(runner.header(side), cases=(case,), complete=complete)
    return Diagnosis(
        run, break_down(case, inspection), inspection.stages, bool(pipeline.model), pipeline.step_time_s, sampled
    )
