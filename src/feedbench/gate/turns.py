"""Measures sides in turns, over fresh processes, until the answer is clear or the budget is spent."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from feedbench.core.errors import FeedbenchError
from feedbench.core.reading import Unavailable
from feedbench.core.run import Case
from feedbench.core.side import Side
from feedbench.gate.bench import Bench
from feedbench.gate.findings import findings_of
from feedbench.gate.request import Request
from feedbench.judge.cases import Estimator, judge_case
from feedbench.judge.differences import differences, key_differences
from feedbench.judge.limits import TURNS_TIME, limits_for
from feedbench.judge.sampling import Sampler, interleave
from feedbench.judge.turns import paired_estimate
from feedbench.measure.subject import Subject
from feedbench.measure.turns import SideFailed, take_turns


def measure_in_turns(
    bench: Bench, request: Request, sides: Sequence[Side], budget_s: float, cases: int, findings: bool = False
) -> list[Case]:
    """One case per side, each judged against the first side's. A side that cannot run drops out."""
    deadline = time.monotonic() + budget_s
    dropped: dict[Side, Case] = {}
    live: dict[Side, Subject] = {}

    def attempt(side: Side, action: Callable[[Side], object]) -> None:
        try:
            action(side)
        except FeedbenchError as error:
            live.pop(side, None)
            dropped[side] = bench.failed(request, error)

    for side in sides:
        if refused := bench.turned_away(request, side):
            dropped[side] = refused
        else:
            attempt(side, lambda side: live.setdefault(side, bench.subject(request, side)))

    changed = {side: _changed(bench, sides[0], side) for side in sides[1:]}
    estimators = {side: unlike_hardware(bench, sides[0], side) or paired_estimate for side in sides[1:]}

    def judged() -> list[Case]:
        found = [replace(dropped.get(side) or bench.measured(request, live[side]), side=side.label) for side in sides]
        pairs = zip(sides[1:], found[1:], strict=True)
        others = (_judge(bench, found[0], case, estimators[side], changed[side], cases) for side, case in pairs)
        return [found[0], *others]

    def measure_round() -> bool:
        while live:
            try:
                take_turns(list(live.values()), first=sampler.rounds)
                break
            except SideFailed as failure:
                del live[failure.side]
                dropped[failure.side] = bench.failed(request, failure.error)
        return comparable()

    def comparable() -> bool:
        return len(live) > 1 and sides[0] in live

    sampler = Sampler(measure_round)
    sampler.run([1], deadline, least_rounds=1)
    # Bytes are counted only now, so that the first timed epoch does not wait for that.
    began = sampler.clock()
    bench.lab.warm_up(*live)
    deadline += sampler.clock() - began  # Starting TensorFlow belongs to the run, and not to its first case.
    for side in list(live):
        attempt(side, lambda side: live[side].count_copies())
    if comparable():
        interleave(sampler, lambda: judged()[1:], deadline)
    found = judged()
    if findings:
        pairs = zip(sides[1:], found[1:], strict=True)
        found[1:] = [findings_of(live[side], case, bench.settings) if side in live else case for side, case in pairs]
    return found


def unlike_hardware(bench: Bench, first: Side, side: Side) -> Unavailable | None:
    """A TensorFlow whose CUDA libraries do not load trains on the CPU, and says little about it."""
    ours, theirs = (", ".join(bench.lab.describe(each).gpus) or "no GPU" for each in (first, side))
    return None if ours == theirs else Unavailable(f"{side.label} sees {theirs}, and {first.label} sees {ours}")


def _changed(bench: Bench, first: Side, side: Side) -> list[str]:
    old, new = bench.software(first), bench.software(side)
    variables = [f"{name}={value}" for name, value in sorted(set(side.env) - set(first.env))]
    return variables + (key_differences(old, new) or differences(old, new))


def _judge(
    bench: Bench, first: Case, case: Case, estimator: Estimator | Unavailable, changed: Sequence[str], cases: int
) -> Case:
    limits = limits_for(case, bench.settings.limits, TURNS_TIME)
    return judge_case(first, case, limits=limits, estimator=estimator, basis="turns", cases=cases, changed=changed)
