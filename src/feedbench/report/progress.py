"""The line that says a case is done."""

from collections.abc import Sequence

from feedbench.model.runs import Case
from feedbench.report.sides import cell, has_cell
from feedbench.report.table import pad
from feedbench.report.text import plain

_NAME_WIDTH = 40


def progress_line(done: int, total: int, cases: Sequence[Case], test: str, outcome: str, left_s: float) -> str:
    name = plain(", ".join(dict.fromkeys(case.id for case in cases)) or test)
    shown = [case for case in cases if has_cell(case)]
    parts = [" ".join(filter(None, cell(case))) for case in shown]
    if outcome != "passed" and not any(case.red for case in shown):
        parts.append("FAILED" if outcome == "failed" else outcome)
    count = f"[{done:>{len(str(total))}}/{total}]"
    line = f"{count} {pad(name, _NAME_WIDTH)}  {pad(' | '.join(parts), 26)}"
    return f"{line}  about {_roughly(left_s)} left" if done < total else line.rstrip()


def _roughly(seconds: float) -> str:
    if seconds < 55:
        return f"{max(5, round(seconds / 5) * 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
