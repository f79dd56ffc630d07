"""The whole rule, with its repeated looks, on seeded machines."""

from collections import Counter

import pytest

from feedbench.core.catalogue import TRAINING_TIMES
from feedbench.gate.reference import Reference
from feedbench.judge.suspects import TURN_LOOKS, is_settled, is_suspect, most_processes
from support.machine import Machine, case_of, run_of
from support.turns import judged_in_turns

CASES = 10
COMPUTE, INPUT, WAITING = (
    {"step": 0.06, "input": 0},
    {"step": 0.015, "input": 0.045},
    {"step": 0.01, "input": 0, "wait": 0.06},
)
KINDS = pytest.mark.parametrize("work", [COMPUTE, INPUT, WAITING], ids=["compute", "input", "waiting"])


def slowed(work, factor):
    heaviest = max(work, key=work.get)
    return {**work, heaviest: work[heaviest] + (factor - 1) * sum(work.values())}


def worst(case):
    seen = {case.verdicts[name].outcome for name in TRAINING_TIMES}
    return next((outcome for outcome in ("regressed", "inconclusive") if outcome in seen), "passed")


def stored(machine, before, now, nights=0):
    history = [run_of(day, machine.case(**before)) for day in range(nights)]
    reference = Reference("same-hardware", run_of(nights, machine.case(**before)), "the baseline", history)
    night, samples, most = machine.night(), [], most_processes(reference.cases["a"])
    while True:
        more = min(len(samples) or 6, most - len(samples))
        samples += [machine.sample(night, **now) for _ in range(more)]
        case = reference.judge(case_of("a", samples), run_of(nights + 1), (), CASES)
        if not is_suspect(case) or len(samples) == most:
            return case


def in_turns(machine, before, now, most=19, epochs=8):
    night, old, new = machine.night(), [], []
    for look in TURN_LOOKS:
        while len(old) < look:
            mood = machine.noise(machine.process_mood)
            old.append(machine.sample(night, mood=mood, epochs=epochs, **before))
            new.append(machine.sample(night, mood=mood, epochs=epochs, **now))
        case = judged_in_turns(case_of("a", old), case_of("a", new))
        if is_settled(case) or look >= most:
            return case
    raise AssertionError("there are no more looks")


@KINDS
def test_stored_false_alarms_are_rare_and_most_verdicts_are_clear(work):
    machine = Machine(1)
    seen = Counter(worst(stored(machine, work, work)) for _ in range(1000))
    assert seen["regressed"] <= 5  # So a suite of ten is red in at most one run of twenty.
    assert seen["inconclusive"] <= 100


@KINDS
@pytest.mark.parametrize(("run_mood", "caught"), [(0.04, 180), (0.15, 130)])
def test_stored_times_show_a_slowdown_of_30_percent_less_surely_where_the_machines_speed_moves(work, run_mood, caught):
    """The rule trusts only part of its own correction. That costs detection, and never turns a miss into a pass."""
    machine = Machine(2, run_mood=run_mood)
    seen = Counter(worst(stored(machine, work, slowed(work, 1.3))) for _ in range(200))
    assert seen["regressed"] >= caught
    assert seen["passed"] <= 2


def test_drift_is_learned_from_the_history():
    def false_alarms(nights):
        machine = Machine(3, drift=0.09)
        return sum(worst(stored(machine, COMPUTE, COMPUTE, nights)) == "regressed" for _ in range(300))

    assert false_alarms(nights=0) > 20
    assert false_alarms(nights=20) <= 6


@pytest.mark.parametrize("follows", [0.6, 1.0, 1.4])
def test_a_history_shows_how_a_case_follows_the_yardstick(follows):
    """So a slowdown is caught although the machine's speed moves, and a wrong correction raises no alarm."""
    machine = Machine(9, process_mood=0.05, follows=follows)
    assert sum(worst(stored(machine, INPUT, slowed(INPUT, 1.3), 20)) == "regressed" for _ in range(60)) >= 54
    assert sum(worst(stored(machine, INPUT, INPUT, 20)) == "regressed" for _ in range(100)) <= 1


def test_a_faster_machine_does_not_turn_waiting_into_a_regression():
    machine = Machine(4)
    for _ in range(100):
        old, new = (case_of("a", [machine.sample((speed, 1), **WAITING) for _ in range(6)]) for speed in (1, 0.5))
        assert not Reference("same-hardware", run_of(0, old), "").judge(new, run_of(1), (), CASES).red


def test_a_slower_step_is_not_hidden_by_its_floor():
    case = stored(Machine(5), COMPUTE, slowed(COMPUTE, 1.6))
    assert case.verdicts["floor_s"].outcome == case.verdicts["epoch_s"].outcome == "regressed"
    assert case.cause.startswith("the training step itself is slower")


def test_slower_input_is_told_from_a_slower_step():
    case = stored(Machine(5), INPUT, slowed(INPUT, 1.6))
    assert case.verdicts["floor_s"].outcome == "unchanged"
    assert case.cause.startswith("same bytes, longer wait for input")


def test_an_improvement_is_reported():
    assert stored(Machine(6), slowed(INPUT, 1.6), INPUT).verdicts["epoch_s"].outcome == "improved"


@KINDS
def test_false_alarms_in_turns_are_rare_in_spite_of_repeated_looks(work):
    machine = Machine(7, process=0.03)
    assert sum(worst(in_turns(machine, work, work)) == "regressed" for _ in range(600)) < 6


@KINDS
def test_turns_show_a_slowdown_of_10_percent(work):
    machine = Machine(8, process=0.03)
    assert sum(worst(in_turns(machine, work, slowed(work, 1.1))) == "regressed" for _ in range(200)) >= 180


@pytest.mark.parametrize("process", [0.0, 0.03, 0.06])
def test_many_turns_do_not_vouch_for_processes_that_scatter(process):
    machine = Machine(10, process=process, epoch=0.1)
    assert sum(worst(in_turns(machine, INPUT, INPUT, most=9, epochs=16)) == "regressed" for _ in range(400)) < 4


def test_many_noisy_turns_show_a_slowdown_of_10_percent_in_nine_rounds():
    machine = Machine(11, process=0.01, epoch=0.1)
    found = (in_turns(machine, INPUT, slowed(INPUT, 1.1), most=9, epochs=20) for _ in range(200))
    assert sum(worst(case) == "regressed" for case in found) >= 180
