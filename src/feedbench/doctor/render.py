"""The outcome of `feedbench doctor`, as text and as JSON."""

from dataclasses import asdict
from typing import Any

from feedbench.doctor.expectations import Checkup
from feedbench.model.reading import Unavailable
from feedbench.report.table import wrap
from feedbench.report.text import counted, plain

_LABELS = {"tensorflow": "TensorFlow", "cupti": "CUPTI", "nvml": "NVML", "dali": "DALI"}
_INDENT = " " * 13


def doctor_text(checkup: Checkup) -> str:
    rows = [
        (_LABELS.get(name, name), f"none: {value.reason}" if isinstance(value, Unavailable) else value)
        for name, value in checkup.found.items()
    ]
    rows.append(("", ""))
    for check in checkup.checks:
        rows.append((check.outcome.upper().replace("-", " "), f"{check.name}: {check.detail}"))
        if check.fix:
            rows.append(("", f"Fix: {check.fix}"))
    lines = [line.rstrip() for head, text in rows for line in wrap(head.ljust(len(_INDENT)) + plain(text), _INDENT)]
    outcomes = [check.outcome for check in checkup.checks]
    made = counted(len(outcomes) - outcomes.count("not-checked"), "check")
    return "\n".join([*lines, "", f"{made} made, {outcomes.count('wrong') or 'none'} wrong."])


def doctor_document(checkup: Checkup) -> dict[str, Any]:
    components = {
        name: {"value": None, "reason": value.reason} if isinstance(value, Unavailable) else {"value": value}
        for name, value in checkup.found.items()
    }
    return {"format": 1, "found": components, "checks": [asdict(check) for check in checkup.checks]}
