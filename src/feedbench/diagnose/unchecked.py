"""Which findings could be neither shown nor ruled out. A rule without its evidence is silent, and that is no pass."""

from collections.abc import Iterator

from feedbench.core.finding import ADVICE, FAULTS
from feedbench.core.inspection import Inspection
from feedbench.core.reading import Unavailable
from feedbench.core.run import Case
from feedbench.diagnose.faults import open_without_a_whole_pass

_NEEDED_FOR = {
    "structure": (*FAULTS, *ADVICE),
    "passes": ("retracing",),
    "batches": ("wide-dtype", "retracing"),
    "alone": ("input-bound", "overhead-bound"),
    "profile": ("python-generator", "no-prefetch"),
    "map": ("frozen-augmentation", "per-element-map", "copied-every-epoch"),
    "before_cache": ("frozen-shuffle", "frozen-augmentation"),
    "branches": ("data-multiplied",),
    "model": ("wide-dtype", "retracing"),
    "float64_use": ("wide-dtype",),
    "training_traces": ("retracing",),
    "growth": ("memory-leak",),
    "step_compute_s": ("overhead-bound",),
    "whole_pass": (),
}
_READ_FROM = {
    "stall_fraction": ("input-bound", "overhead-bound", "python-generator", "no-prefetch"),
    "h2d_bytes": ("copied-every-epoch", "copy-not-overlapped"),
}


def unchecked_codes(case: Case, found: Inspection) -> dict[str, str]:
    """Each with its first reason. `case` has its findings."""
    reasons: dict[str, str] = {}
    for code, reason in _lacking_evidence(case, found):
        reasons.setdefault(code, reason)
    shown = {finding.code for finding in case.findings}
    return {code: reasons[code] for code in (*FAULTS, *ADVICE) if code in reasons and code not in shown}


def _lacking_evidence(case: Case, found: Inspection) -> Iterator[tuple[str, str]]:
    for gap in found.gaps:
        yield from ((code, gap.cause) for code in _NEEDED_FOR[gap.check])
    for name, codes in _READ_FROM.items():
        if isinstance(reading := case.readings.get(name), Unavailable):
            yield from ((code, reading.reason) for code in codes)
    if found.step_compute_s is None:
        yield "overhead-bound", "there is no model"

    causes = {gap.check: gap.cause for gap in found.gaps}
    if not (found.passes and found.passes.complete):
        cause = causes.get("passes") or causes.get("whole_pass") or "the input was not read to its end"
        codes = (*open_without_a_whole_pass(case, found), "copied-every-epoch")
        yield from ((code, cause) for code in codes)
    elif found.reread is None and any(node.kind == "cache" for node in found.nodes):
        yield "cache-never-filled", causes.get("profile", "the profile shows no stage")
