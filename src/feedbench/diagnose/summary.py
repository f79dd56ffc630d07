"""The three lines that a diagnosis starts with: what bounds the job, why, and what to do next."""

from feedbench.diagnose.breakdown import Breakdown, slowest
from feedbench.diagnose.diagnosis import Diagnosis
from feedbench.diagnose.render_fixes import shown_in_full
from feedbench.model.findings import FINDINGS, Finding
from feedbench.report.breakdown import bound_name
from feedbench.report.numbers import gain, seconds, share
from feedbench.report.text import plain

_EXPLAINING = {
    "input": ("discarded-work", "serial-map", "per-element-map", "python-generator", "input-bound"),
    "copies": ("copy-not-overlapped", "copied-every-epoch"),
    "overhead": ("retracing", "eager-mode", "overhead-bound"),
    "step": ("retracing", "eager-mode"),
    "validation": ("validation-bound",),
    "callbacks": ("callback-bound",),
}


def summary(diagnosis: Diagnosis) -> tuple[str, str, str]:
    case, breakdown = diagnosis.case, diagnosis.time
    codes = _EXPLAINING.get(breakdown.bound, ()) if breakdown else ()
    cause = next((each for each in case.findings if each.code in codes and _is_large(each, breakdown)), None)
    epoch = f"an epoch of {'about ' * diagnosis.sampled}{seconds(case.value('epoch_s') or 0)}"
    if breakdown:
        name = bound_name(breakdown.bound, diagnosis.step_time_s is not None)
        bound, why = (
            f"{name}, for {share(breakdown.shares[breakdown.bound])} of {epoch}",
            _why(diagnosis, breakdown, cause),
        )
    else:
        bound, why = (
            f"something that could not be told apart, in {epoch}",
            "there is no model-only time to compare with",
        )
    return f"Bound by {bound}.", plain(f"Why: {why}."), plain(f"Next: {_next(diagnosis, cause)}")


def _is_large(finding: Finding, breakdown: Breakdown | None) -> bool:
    return not breakdown or finding.cost is None or finding.cost >= breakdown.shares[breakdown.bound] / 3


def _why(diagnosis: Diagnosis, breakdown: Breakdown, cause: Finding | None) -> str:
    stages = diagnosis.stages
    if (
        breakdown.bound == "input"
        and (total_s := sum(stage.own_s for stage in stages))
        and (stage := slowest(stages))
        and stage.source
    ):
        return f"the stage {stage.label}{stage.at} takes {share(stage.own_s / total_s)} of the input's time"
    if breakdown.bound == "input" and breakdown.input_alone_s is not None:
        input_s, model_s = seconds(breakdown.input_alone_s), seconds(breakdown.floor_s)
        return f"making the batches takes {input_s} an epoch, and the model {model_s}"
    if cause:
        return cause.message.partition("; a cache")[0]
    step = seconds(breakdown.floor_s / (diagnosis.case.value("steps") or 1))
    return f"a step takes {step} even with its batch at hand"


def _next(diagnosis: Diagnosis, cause: Finding | None) -> str:
    case = diagnosis.case
    faults = [finding for finding in case.findings if finding.severity == "fault"]
    if faults and FINDINGS[faults[0].code].changes_the_model:
        return f"first fix {faults[0].code}, which changes what the model learns. {faults[0].change}"
    best = next(iter(shown_in_full(case.remedies)), None)
    # A fix that was measured comes first, unless removing the cause promises much more.
    promised = 1 / max(1 - (cause.cost or 0.0), 1e-9) if cause else 1.0
    if best and best.speedup and (best.speedup**2 >= promised or best.speedup > 2):
        if_it_holds = ", if its assumption holds for your job" if best.assumptions else ""
        return f'use the fix "{best.name}" below, which is {gain(best.speedup)} as fast{if_it_holds}.'
    if finding := cause or next(iter(faults), None):
        return finding.change[0].lower() + finding.change[1:]
    if not diagnosis.time:
        return "read the notes below, which say what could not be measured."
    if not (diagnosis.has_model or diagnosis.step_time_s):
        return "give --model or --step-time, to see whether the batches come fast enough."
    return "leave the input as it is. To train faster, make the model cheaper or use a faster device."
