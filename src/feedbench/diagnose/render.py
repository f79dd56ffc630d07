"""Formats a diagnosis as terminal text and as JSON."""

from dataclasses import asdict
from typing import Any

from feedbench.diagnose.breakdown import Breakdown, slowest
from feedbench.diagnose.diagnosis import Diagnosis
from feedbench.model.findings import FAULTS, Finding, Remedy
from feedbench.model.inspection import Stage
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.runs import Case
from feedbench.report.numbers import seconds, share, size
from feedbench.report.table import grid, pad, wrap
from feedbench.report.text import counted, grouped, plain, plain_lines, width
from feedbench.store.document import to_document

_PARTS = {
    "input": "waiting for input",
    "copies": "copies",
    "overhead": "per-step overhead",
    "compute": "compute",
    "step": "the step",
}
_BOUND_BY = _PARTS | {"input": "its input"}
_INDENT = "  "


def diagnosis_text(diagnosis: Diagnosis) -> str:
    sections = (
        _heading(diagnosis),
        _where_the_time_goes(diagnosis),
        _stages(diagnosis.stages),
        _faults(diagnosis.case),
        _findings("Advice", [each for each in diagnosis.case.findings if each.severity == "advice"]),
        _remedies(diagnosis),
        _notes(diagnosis.case.warnings),
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def diagnosis_document(diagnosis: Diagnosis) -> dict[str, Any]:
    document, breakdown = to_document(diagnosis.run), diagnosis.time
    document["cases"][0]["diagnosis"] = {
        "bound": breakdown.bound if breakdown else None,
        "shares": {"overhead": None, "compute": None, **breakdown.shares} if breakdown else None,
        "most_gain": breakdown.most_gain if breakdown else None,
        "input_alone_s": breakdown.input_alone_s if breakdown else None,
        "stages": [asdict(stage) for stage in diagnosis.stages],
        "sampled": diagnosis.sampled,
        "emulated": diagnosis.step_time_s is not None,
    }
    return document


def _text(text: str, depth: int = 1, hanging: int = 0) -> list[str]:
    return wrap(_INDENT * depth + plain(text), _INDENT * (depth + hanging))


def _heading(diagnosis: Diagnosis) -> list[str]:
    case, run = diagnosis.case, diagnosis.run
    versions = run.software.environment
    where = run.hardware.gpus[0] if run.hardware.gpus else f"no GPU, {run.hardware.cores:g} CPU cores"
    steps, examples = (round(case.value(name) or 0) for name in ("steps", "examples"))
    work = f"{counted(steps, 'step')}, {counted(examples, 'example')}, {size(case.value('payload_bytes') or 0)}"
    return [
        *_text(f"{case.id} on TensorFlow {versions.get('tensorflow')}, Keras {versions.get('keras')}, {where}", 0, 1),
        f"An epoch is {work}." + (" Its figures are estimated from a sample." if diagnosis.sampled else ""),
    ]


def _where_the_time_goes(diagnosis: Diagnosis) -> list[str]:
    case, breakdown = diagnosis.case, diagnosis.time
    step = "the emulated step" if diagnosis.step_time_s else "the model" if diagnosis.has_model else "the loop"
    rows = []
    if breakdown and breakdown.input_alone_s is not None:
        rows.append(("input alone", seconds(breakdown.input_alone_s), "read with nothing to train"))
    if breakdown:
        rows.append(("model only", seconds(breakdown.floor_s), f"{step} on one batch that is already on the device"))
    first = f"the first epoch took {seconds(case.value('first_epoch_s') or 0)}"
    rows.append(("together", seconds(case.value("epoch_s") or 0), first))
    if isinstance(copied := case.readings.get("h2d_bytes"), Measured):
        how = "counted at a logical device, not timed" if copied.method == "logical-device" else "copied to the GPU"
        rows.append(("to the device", size(copied.value), how))
    lines = [
        "Where the time goes",
        *(f"{_INDENT}{pad(name, 14)}{pad(value, 9, False)}  {note}" for name, value, note in rows),
    ]
    if not breakdown:
        floor = case.readings.get("floor_s")
        reason = floor.reason if isinstance(floor, Unavailable) else "not taken"
        return lines + _text(f"There is no model-only time: {reason}")
    return [*lines, "", *(line for sentence in _conclusion(diagnosis, breakdown) for line in _text(sentence))]


def _conclusion(diagnosis: Diagnosis, breakdown: Breakdown) -> list[str]:
    names = _PARTS | ({"compute": "the emulated step"} if diagnosis.step_time_s else {})
    bound = (
        "the emulated step" if diagnosis.step_time_s and breakdown.bound == "compute" else _BOUND_BY[breakdown.bound]
    )
    parts = ", ".join(f"{names[part]} {share(value)}" for part, value in breakdown.shares.items())
    sentences = [f"Bound by {bound}: {parts}.", f"No change to feeding can gain more than {breakdown.most_gain:.2f}x."]
    if "step" in breakdown.shares and diagnosis.has_model:
        sentences.insert(1, "How much of the step is compute, and how much is overhead, was not measured.")
    if diagnosis.step_time_s:
        sentences.append(
            f"Emulated: an accelerator that takes {seconds(diagnosis.step_time_s)} a step would have a batch to work "
            f"on for {share(breakdown.floor_s / breakdown.epoch_s)} of the epoch, copies aside. "
            "No GPU was measured for this."
        )
    elif not diagnosis.has_model:
        sentences.append(
            "Batches were only delivered. To see whether they come fast enough, give --model or --step-time."
        )
    return sentences


def _stages(stages: tuple[Stage, ...]) -> list[str]:
    total_s, worst = sum(stage.own_s for stage in stages), slowest(stages)
    if not total_s:
        return []
    names = [_INDENT * (1 + stage.depth) + plain(stage.label) for stage in stages]
    name_width = max(map(width, names))
    lines = ["Stages, last first, each with its own time in a profile of the input alone"]
    for name, stage in zip(names, stages, strict=True):
        figures = f"{seconds(stage.own_s):>9}  {share(stage.own_s / total_s):>4}  {counted(stage.calls, 'call'):>14}"
        lines.append(f"{pad(name, name_width)}  {figures}{'  <- slowest' if stage is worst else ''}")
    return lines


def _faults(case: Case) -> list[str]:
    lines = _findings("Faults", [finding for finding in case.findings if finding.severity == "fault"])
    unchecked = grouped((reason, code) for code, reason in case.unchecked.items() if code in FAULTS)
    lines = lines or [
        "Faults: some checks could not run, and the others found none" if unchecked else "Faults: none found"
    ]
    for reason, codes in unchecked.items():
        lines += _text(f"Not checked for {', '.join(codes)}: {reason}", 1, 1)
    return lines


def _findings(title: str, findings: list[Finding]) -> list[str]:
    lines = [title] if findings else []
    for finding in findings:
        cost = "" if finding.cost is None else f" (costs at most {share(finding.cost)} of an epoch)"
        lines += _text(f"{finding.code}: {finding.message}{cost}", 1, 1) + _text(f"Change: {finding.change}", 2)
    return lines


def _remedies(diagnosis: Diagnosis) -> list[str]:
    remedies = diagnosis.case.remedies
    if not remedies:
        return []
    measured = [remedy for remedy in remedies if remedy.speedup is not None]
    emulated = " (emulated step)" if diagnosis.step_time_s else ""
    lines = [f"Fixes, each measured interleaved with the original{emulated}" if measured else "Fixes"]
    if measured:
        head = ("fix", "speed-up", "95% confidence interval", "to device", "memory", "first epoch", "pays off")
        lines += grid([head, *map(_row, measured)])
    helpful = [remedy for remedy in measured if remedy.helps]
    if not helpful:
        lines.append("None of these was shown to help." if measured else "None can be applied from outside.")
    skipped = grouped((remedy.reason or "", remedy.name) for remedy in remedies if remedy.speedup is None)
    lines += ["", "Not offered"] if skipped else []
    for reason, names in skipped.items():
        lines += _text(f"{', '.join(names)}: {reason}", 1, 1)
    if helpful:
        lines += ["", "To use one, paste its lines once `model` and `dataset` (for arrays, `x` and `y`) exist."]
    for remedy in helpful:
        lines += ["", f"# ---- {remedy.name}: {remedy.speedup:.2f}x ----", *plain_lines(remedy.code)]
    return lines


def _row(remedy: Remedy) -> tuple[str, ...]:
    memory, first_s, epochs = remedy.extra_memory_bytes, remedy.extra_first_epoch_s, remedy.break_even_epochs
    return (
        remedy.name,
        f"{remedy.speedup:.2f}x",
        "one round" if remedy.low is None else f"{remedy.low:.2f} to {remedy.high:.2f}",
        "not counted" if remedy.h2d_bytes is None else size(remedy.h2d_bytes),
        "unknown" if memory is None else "+-"[memory < 0] + size(abs(memory)),
        "unknown" if first_s is None else "+-"[first_s < 0] + seconds(abs(first_s)),
        "not shown" if not epochs else "at once" if epochs == 1 else f"epoch {epochs:,}",
    )


def _notes(warnings: tuple[str, ...]) -> list[str]:
    return ["Notes", *(line for warning in warnings for line in _text(warning, 1, 1))] if warnings else []
