"""Which findings could be neither shown nor ruled out. A rule without its evidence is silent, and that is no pass."""

from collections.abc import Iterator

from feedbench.diagnose.faults import open_without_a_whole_pass
from feedbench.model.findings import FINDINGS
from feedbench.model.inspection import Inspection
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Case


def unchecked_codes(case: Case, found: Inspection) -> dict[str, str]:
    """Each with its first reason. `case` has its findings."""
    reasons: dict[str, str] = {}
    for code, reason in _lacking_evidence(case, found):
        reasons.setdefault(code, reason)
    shown = {finding.code for finding in case.findings}
    return {code: reasons[code] for code in FINDINGS if code in reasons and code not in shown}


def _lacking_evidence(case: Case, found: Inspection) -> Iterator[tuple[str, str]]:
    for code, kind in FINDINGS.items():
        yield from ((code, gap.cause) for gap in found.gaps if gap.check in ("structure", *kind.checks))
        needed = (case.readings.get(name) for name in kind.metrics)
        yield from ((code, reading.reason) for reading in needed if isinstance(reading, Unavailable))
    if found.step_compute_s is None:
        yield "overhead-bound", "there is no model"

    causes = {gap.check: gap.cause for gap in found.gaps}
    if not (found.passes and found.passes.complete):
        cause = causes.get("passes") or causes.get("whole_pass") or "the input was not read to its end"
        codes = (*open_without_a_whole_pass(case, found), "copied-every-epoch")
        yield from ((code, cause) for code in codes)
    elif found.reread is None and any(node.kind == "cache" for node in found.nodes):
        yield "cache-never-filled", causes.get("profile", "the profile shows no stage")
