"""What a series of runs shows that one cannot: when a case's epoch time stepped."""

import math
from collections.abc import Sequence
from statistics import fmean

from feedbench.compare.stats.change_points import find_change_points
from feedbench.compare.stats.log_times import common_pace, levels
from feedbench.model.runs import Case, Run


def steps_by_case(history: Sequence[Run]) -> dict[str, list[tuple[str, float]]]:
    """For each case that stepped: when the first run at each new level started, and that level over the last."""
    series: dict[str, list[tuple[Run, Case]]] = {}
    for run in history:
        for case in run.cases:
            if case.status == "measured" and case.value("epoch_s"):
                series.setdefault(case.id, []).append((run, case))
    found = {}
    for case_id, points in series.items():
        cases = [case for _, case in points]
        pace = None if points[0][0].hardware.gpus else common_pace(*cases)
        if steps := find_change_points([_level(case, pace) for case in cases]):
            found[case_id] = [(points[step.index][0].started, step.ratio) for step in steps]
    return found


def _level(case: Case, pace: float | None) -> float:
    each = levels(case, "epoch_s", pace)
    return math.exp(fmean(each)) if each else case.value("epoch_s") or math.nan
