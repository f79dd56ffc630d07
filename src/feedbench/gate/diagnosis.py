"""Diagnoses one pipeline: measures it, looks into it, and tries the remedies, all within a budget."""

import time
from dataclasses import replace

from feedbench.core.errors import FeedbenchError
from feedbench.core.inspection import Inspection
from feedbench.core.side import Side
from feedbench.diagnose.breakdown import break_down
from feedbench.diagnose.diagnosis import Diagnosis
from feedbench.diagnose.remedies import Setting, plan_remedies
from feedbench.gate.bench import Bench
from feedbench.gate.findings import with_findings
from feedbench.gate.remedies import Clock, try_remedies
from feedbench.gate.request import Request
from feedbench.measure.inspection import PASS_S, inspect, whole_pass_s
from feedbench.measure.sampling import Sampling, sampling_for
from feedbench.measure.stand_in import count_copies_quickly
from feedbench.measure.subject import Subject
from feedbench.measure.timing import Effort

BUDGET_S = 300.0

_EPOCHS_IN_A_DIAGNOSIS = 40
"""About: a dozen to measure and check, and three for each side in each of two rounds."""
_AIM_SHARE = 1 / 6
"""Of the budget, for each second that an epoch takes: a quick pipeline gets a quick answer."""
_EFFORT = Effort(1, 2, seconds=1.5)


def diagnose(
    bench: Bench, side: Side, request: Request, budget_s: float = BUDGET_S, remedies: bool = True
) -> Diagnosis:
    """Raises FeedbenchError where the pipeline cannot be run."""
    began = time.monotonic()
    bench.say("Starting TensorFlow")
    bench.lab.warm_up(side)
    if refused := bench.turned_away(request, side):
        raise FeedbenchError(f"{request.case.id} {refused.reason}.")

    bench.say("Measuring the epoch and its floor")
    sampling = sampling_for(bench.lab, side, request.pipeline, budget_s / _EPOCHS_IN_A_DIAGNOSIS)
    pipeline = replace(
        request.pipeline, read_budget_s=None, steps=sampling.steps if sampling else request.pipeline.steps
    )
    # The checksum is not judged here, so no second process has to confirm it.
    subject = Subject(bench.lab, side, pipeline, seeded=True)
    if sampling:  # Carrying on, a sample pays only once for opening files and filling a shuffle buffer.
        subject.survey = replace(subject.survey, endless=True)
    subject.time(_EFFORT)
    case = subject.fill(request.case)

    bench.say("Looking into the pipeline")
    epoch_s = case.value("epoch_s") or 0.0
    found = inspect(subject, case, PASS_S if sampling else whole_pass_s(case))
    count_copies_quickly(subject, found)
    case = with_findings(replace(subject.fill(request.case), checksum=None), found, pipeline)
    if sampling:
        case = replace(case, warnings=(*_sampled(sampling, found), *case.warnings))

    if remedies:
        gpu = "/GPU:0" if subject.description.gpus else None
        setting = Setting(pipeline, pipeline.running_loop, subject.survey.endless, bool(sampling), gpu)
        clock = Clock(began + budget_s * min(1.0, _AIM_SHARE * max(1.0, epoch_s)), began + budget_s)
        plans = plan_remedies(case, found, setting)
        case = replace(case, remedies=try_remedies(subject, case, found, plans, clock, bench.say))
    run = replace(bench.header(side), cases=(case,))
    return Diagnosis(
        run, break_down(case, found), found.stages, bool(pipeline.model), pipeline.step_time_s, bool(sampling)
    )


def _sampled(sampling: Sampling, found: Inspection) -> list[str]:
    whole = "the input had not ended in the time allowed"
    if sampling.length:
        whole = f"all {sampling.length:,} would take about {sampling.length * sampling.step_s:,.0f} s"
    notes = [f"sampled: an epoch here is {sampling.steps:,} steps, since {whole}; raise --budget for whole epochs"]
    if not (found.passes and found.passes.complete):
        notes.append("not checked beyond the sample: order, repeated examples and whether a cache fills")
    if any(node.kind == "cache" for node in found.nodes):
        notes.append("a sample may not fill the cache, and its times are then those of a first epoch")
    return notes
