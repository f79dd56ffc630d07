"""Measures sides interleaved, in fresh processes, until the verdict is clear or the budget is spent."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from feedbench.compare.judge.cases import judge_case
from feedbench.compare.judge.differences import main_differences
from feedbench.compare.judge.limits import TURNS_TIME, Limit, limits_for
from feedbench.compare.sampling import Sampler, interleave
from feedbench.compare.stats.paired import paired_estimate
from feedbench.measure.interleaving import SideFailed, take_turns
from feedbench.measure.measurement import Measurement
from feedbench.measure.request import Request
from feedbench.measure.runner import Runner
from feedbench.model.errors import FeedbenchError
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Case
from feedbench.model.side import Side

AddFindings = Callable[[Measurement, Case], Case]


def measure_interleaved(
    runner: Runner,
    request: Request,
    sides: Sequence[Side],
    limits: Sequence[Limit],
    budget_s: float,
    cases: int,
    add_findings: AddFindings | None = None,
) -> list[Case]:
    """Returns one case per side, judged against the first side's. A side that cannot run drops out."""
    deadline = time.monotonic() + budget_s
    dropped: dict[Side, Case] = {}
    active: dict[Side, Measurement] = {}

    def attempt(side: Side, action: Callable[[Side], object]) -> None:
        try:
            action(side)
        except FeedbenchError as error:
            active.pop(side, None)
            dropped[side] = runner.failed(request, error)

    for side in sides:
        if refused := runner.check_requirements(request, side):
            dropped[side] = refused
        else:
            attempt(side, lambda side: active.setdefault(side, runner.measurement(request, side)))

    changed = {side: _changed(runner, sides[0], side) for side in sides[1:]}
    estimators = {side: unlike_hardware(runner, sides[0], side) or paired_estimate for side in sides[1:]}

    def case_of(side: Side) -> Case:
        return replace(dropped.get(side) or runner.measured(request, active[side]), side=side.label)

    def judge(first: Case, side: Side) -> Case:
        case = case_of(side)
        chosen, estimator = limits_for(case, limits, TURNS_TIME), estimators[side]
        return judge_case(
            first, case, limits=chosen, estimator=estimator, basis="turns", cases=cases, changed=changed[side]
        )

    def judged() -> list[Case]:
        first = case_of(sides[0])
        return [first, *(judge(first, side) for side in sides[1:])]

    def measure_round() -> bool:
        while active:
            try:
                take_turns(list(active.values()), first=sampler.rounds)
                break
            except SideFailed as failure:
                del active[failure.side]
                dropped[failure.side] = runner.failed(request, failure.error)
        return comparable()

    def comparable() -> bool:
        return len(active) > 1 and sides[0] in active

    sampler = Sampler(measure_round)
    sampler.run([1], deadline, least_rounds=1)
    # Count bytes only now, so that counting does not delay the first timed epoch.
    began = sampler.clock()
    runner.pool.warm_up(*active)
    deadline += sampler.clock() - began  # Starting TensorFlow does not count against the first case's budget.
    for side in list(active):
        attempt(side, lambda side: active[side].count_copies())
    if comparable():
        interleave(sampler, lambda: judged()[1:], deadline)
    results = judged()
    if add_findings:
        pairs = zip(sides[1:], results[1:], strict=True)
        results[1:] = [add_findings(active[side], case) if side in active else case for side, case in pairs]
    return results


def unlike_hardware(runner: Runner, first: Side, side: Side) -> Unavailable | None:
    """Detects sides that see different GPUs. If CUDA does not load, TensorFlow quietly trains on the CPU."""
    ours, theirs = (", ".join(runner.pool.describe(each).gpus) or "no GPU" for each in (first, side))
    return None if ours == theirs else Unavailable(f"{side.label} sees {theirs}, and {first.label} sees {ours}")


def _changed(runner: Runner, first: Side, side: Side) -> list[str]:
    variables = [f"{name}={value}" for name, value in sorted(set(side.env) - set(first.env))]
    return variables + main_differences(runner.software(first), runner.software(side))
