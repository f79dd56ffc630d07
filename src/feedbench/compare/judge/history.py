"""Finds the change points of each case's epoch time in a history."""

import math
from collections.abc import Sequence
from statistics import fmean

from feedbench.compare.stats.change_points import find_change_points
from feedbench.compare.stats.log_times import common_calibration, levels
from feedbench.model.runs import Case, Run


def steps_by_case(history: Sequence[Run]) -> dict[str, list[tuple[str, float]]]:
    """Returns, by case id, the date and the ratio of each change point."""
    series: dict[str, list[tuple[Run, Case]]] = {}
    for run in history:
        for case in run.cases:
            if case.status == "measured" and case.value("epoch_s"):
                series.setdefault(case.id, []).append((run, case))
    by_case = {}
    for case_id, points in series.items():
        cases = [case for _, case in points]
        calibration = None if points[0][0].hardware.gpus else common_calibration(*cases)
        if changes := find_change_points([_epoch_time(case, calibration) for case in cases]):
            by_case[case_id] = [(points[change.index][0].started, change.ratio) for change in changes]
    return by_case


def _epoch_time(case: Case, calibration: float | None) -> float:
    logs = levels(case, "epoch_s", calibration)
    return math.exp(fmean(logs)) if logs else case.value("epoch_s") or math.nan
