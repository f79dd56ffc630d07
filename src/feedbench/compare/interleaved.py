"""Measures sides in turns, over fresh processes, until the answer is clear or the budget is spent."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from feedbench.compare.judge.cases import Estimator, judge_case
from feedbench.compare.judge.differences import differences, key_differences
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
    """One case per side, each judged against the first side's. A side that cannot run drops out."""
    deadline = time.monotonic() + budget_s
    dropped: dict[Side, Case] = {}
    live: dict[Side, Measurement] = {}

    def attempt(side: Side, action: Callable[[Side], object]) -> None:
        try:
            action(side)
        except FeedbenchError as error:
            live.pop(side, None)
            dropped[side] = runner.failed(request, error)

    for side in sides:
        if refused := runner.check_requirements(request, side):
            dropped[side] = refused
        else:
            attempt(side, lambda side: live.setdefault(side, runner.measurement(request, side)))

    changed = {side: _changed(runner, sides[0], side) for side in sides[1:]}
    estimators = {side: unlike_hardware(runner, sides[0], side) or paired_estimate for side in sides[1:]}

    def judged() -> list[Case]:
        found = [replace(dropped.get(side) or runner.measured(request, live[side]), side=side.label) for side in sides]
        pairs = zip(sides[1:], found[1:], strict=True)
        others = (_judge(limits, found[0], case, estimators[side], changed[side], cases) for side, case in pairs)
        return [found[0], *others]

    def measure_round() -> bool:
        while live:
            try:
                take_turns(list(live.values()), first=sampler.rounds)
                break
            except SideFailed as failure:
                del live[failure.side]
                dropped[failure.side] = runner.failed(request, failure.error)
        return comparable()

    def comparable() -> bool:
        return len(live) > 1 and sides[0] in live

    sampler = Sampler(measure_round)
    sampler.run([1], deadline, least_rounds=1)
    # Bytes are counted only now, so that the first timed epoch does not wait for that.
    began = sampler.clock()
    runner.pool.warm_up(*live)
    deadline += sampler.clock() - began  # Starting TensorFlow belongs to the run, and not to its first case.
    for side in list(live):
        attempt(side, lambda side: live[side].count_copies())
    if comparable():
        interleave(sampler, lambda: judged()[1:], deadline)
    found = judged()
    if add_findings:
        pairs = zip(sides[1:], found[1:], strict=True)
        found[1:] = [add_findings(live[side], case) if side in live else case for side, case in pairs]
    return found


def unlike_hardware(runner: Runner, first: Side, side: Side) -> Unavailable | None:
    """A TensorFlow whose CUDA libraries do not load trains on the CPU, and says little about it."""
    ours, theirs = (", ".join(runner.pool.describe(each).gpus) or "no GPU" for each in (first, side))
    return None if ours == theirs else Unavailable(f"{side.label} sees {theirs}, and {first.label} sees {ours}")


def _changed(runner: Runner, first: Side, side: Side) -> list[str]:
    old, new = runner.software(first), runner.software(side)
    variables = [f"{name}={value}" for name, value in sorted(set(side.env) - set(first.env))]
    return variables + (key_differences(old, new) or differences(old, new))


def _judge(
    limits: Sequence[Limit],
    first: Case,
    case: Case,
    estimator: Estimator | Unavailable,
    changed: Sequence[str],
    cases: int,
) -> Case:
    own = limits_for(case, limits, TURNS_TIME)
    return judge_case(first, case, limits=own, estimator=estimator, basis="turns", cases=cases, changed=changed)
