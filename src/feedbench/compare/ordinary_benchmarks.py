"""Turns tests that use the `benchmark` fixture into cases, so that one baseline covers both kinds of test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from feedbench.compare.judge.cases import judge_case
from feedbench.compare.judge.limits import STORED_TIME, Limit, limits_for
from feedbench.compare.stats.unpaired import StoredEstimator
from feedbench.model.metrics import CALL_TIMES
from feedbench.model.reading import Measured
from feedbench.model.runs import Case


def with_statistics(case: Case, statistics: Mapping[str, float]) -> Case:
    return replace(case, readings={CALL_TIMES[name]: Measured(seconds) for name, seconds in statistics.items()})


def judged_by_own_run(case: Case, label: str, statistics: Mapping[str, float], limits: Sequence[Limit]) -> Case:
    """Judges a case that the baseline lacks against a run saved by pytest-benchmark."""
    old, chosen = with_statistics(case, statistics), limits_for(case, limits, STORED_TIME)
    case = judge_case(old, case, limits=chosen, estimator=StoredEstimator(), basis="stored", cases=1)
    note = f"against pytest-benchmark's run {label}, since the baseline lacks this test"
    return replace(case, verdicts={name: replace(each, note=note) for name, each in case.verdicts.items()}, cause=None)
