"""Our intervals against SciPy's, and what must hold for any timings."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from feedbench.compare.judge.pairs import Comparison
from feedbench.compare.judge.times import judge_time
from feedbench.compare.reference import Reference
from feedbench.compare.stats.estimate import Estimate
from feedbench.compare.stats.paired import TRIM, paired_estimate, trimmed_mean
from feedbench.compare.stats.unpaired import StoredEstimator, excess_sensitivity
from feedbench.model.reading import Measured
from feedbench.model.runs import Case, Sample
from support.machine import TRAINING_TIMES, Machine, case_of, run_of

quick = settings(derandomize=True, max_examples=80, deadline=None, database=None)
seconds = st.floats(1e-5, 1e4)
triples = st.tuples(seconds, seconds, seconds)
samples = st.lists(
    st.builds(Sample, seconds, triples, triples, triples, yardstick=st.just("y")), min_size=1, max_size=5
)


def judge(old, new, cases=1):
    return Reference("same-hardware", run_of(0, old), "").judge(new, run_of(1), (), cases)


@pytest.mark.parametrize("count", [4, 6, 9, 13, 19, 40])
def test_the_interval_of_turns_is_yuens(count):
    machine = Machine(count)
    changes = [math.log(machine.noise(0.1)) for _ in range(count)]
    # Against a constant, Yuen's test of two trimmed means is the test of one.
    with pytest.warns(RuntimeWarning, match="identical"):
        theirs = stats.ttest_ind(changes, [1.0] * count, equal_var=False, trim=TRIM).confidence_interval(0.99)
    ours = trimmed_mean(changes)
    assert ours.log_ratio == pytest.approx(stats.trim_mean(changes, TRIM))
    assert list(map(math.log, ours.interval(0.01))) == pytest.approx([theirs.low + 1, theirs.high + 1])


def test_with_many_rounds_of_many_turns_the_error_is_still_yuens():
    machine = Machine(1)
    old, new = (machine.case(processes=400, epochs=12) for _ in range(2))
    before, now = (np.mean([each.epochs_s for each in case.samples], axis=1) for case in (old, new))
    ratios = np.log(now / before)
    ours = paired_estimate(old, new, "epoch_s")
    assert ours.log_ratio == pytest.approx(stats.trim_mean(ratios, TRIM))
    assert ours.error == pytest.approx(stats.mstats.trimmed_stde(ratios, (TRIM, TRIM)), rel=0.02)


def test_with_a_long_history_the_sensitivity_is_that_of_least_squares_and_a_step_does_not_move_it():
    random = np.random.default_rng(0)
    taken = random.normal(0, 0.2, 2000)
    left = 0.3 * taken + random.normal(0, 0.05, 2000)
    theirs = stats.linregress(taken, left)
    slope, error = excess_sensitivity([*zip(taken, left, strict=True), (0.5, 30.0)], prior=0.25, least_noise=0.01)
    assert (slope, error) == (pytest.approx(theirs.slope, abs=0.003), pytest.approx(theirs.stderr, rel=0.06))


def test_with_many_processes_the_stored_estimate_is_students_plus_drift():
    machine = Machine(0)
    old, new = ([level * machine.noise(0.2) for _ in range(400)] for level in (1.0, 1.2))

    def case(times):
        return case_of("a", [Sample(time, (time,), (1.0,), (1.0,), yardstick="y") for time in times])

    ours = StoredEstimator()(case(old), case(new), "first_epoch_s")
    theirs = stats.ttest_ind(list(map(math.log, new)), list(map(math.log, old))).confidence_interval(0.95)
    student = (theirs.high - theirs.low) / 2 / stats.t.ppf(0.975, 798)
    scatter = student * math.sqrt(200)
    assert ours.log_ratio == pytest.approx((theirs.low + theirs.high) / 2)
    assert ours.error == pytest.approx(math.hypot(student, math.sqrt(2) * 0.3 * scatter), rel=0.02)


@quick
@given(st.floats(-2, 2), st.floats(1e-4, 1), st.integers(1, 50), st.floats(0, 1), st.integers(1, 200))
def test_outcomes_follow_the_contract(log_ratio, error, dof, limit, cases):
    case = Case("a")
    comparison = Comparison(case, case, "epoch_s", Measured(1), Measured(1), limit, "stored")
    found = judge_time(comparison, Estimate(log_ratio, error, dof), cases)
    assert found.low <= found.ratio <= found.high
    assert (found.outcome == "regressed") == (found.ratio > 1 + limit and found.low > 1)
    assert (found.outcome == "inconclusive") == (found.ratio > 1 + limit and found.low <= 1)
    assert (found.outcome == "inconclusive") == bool(found.note)


@quick
@given(samples)
def test_a_case_never_regresses_against_itself(found):
    case = case_of("a", found)
    assert {verdict.outcome for verdict in judge(case, case).verdicts.values()} == {"unchanged"}


@quick
@given(samples, samples)
def test_intervals_are_finite_and_widen_with_the_number_of_cases(old, new):
    few, many = (judge(case_of("a", old), case_of("a", new), cases).verdicts for cases in (1, 100))
    for name in TRAINING_TIMES:
        assert 0 < many[name].low <= few[name].low <= few[name].ratio <= few[name].high <= many[name].high < math.inf


@quick
@given(st.integers(0, 1000), st.floats(0.3, 3))
def test_the_speed_of_the_machine_cancels(seed, speed):
    old = Machine(seed).case()

    def at_speed(sample):
        each = {
            name: tuple(speed * s for s in getattr(sample, name)) for name in ("epochs_s", "floors_s", "yardsticks_s")
        }
        first = {name: speed * getattr(sample, name) for name in ("first_epoch_s", "first_yardstick_s")}
        return replace(sample, **each, **first)

    verdicts = judge(old, case_of("a", list(map(at_speed, old.samples)))).verdicts
    assert [verdicts[name].ratio for name in TRAINING_TIMES] == pytest.approx([1, 1, 1])


def test_epochs_that_were_rounded_up_to_one_tick_still_show_their_change():
    def rounded_up(seconds):
        samples = [Sample(1.0, (0.143,) * 12, (0.01,) * 12, lingering_s=(0.143 - seconds,) * 12)] * 4
        return case_of("a", samples)

    for estimator in (paired_estimate, StoredEstimator()):
        assert estimator(rounded_up(0.07), rounded_up(0.091), "epoch_s").ratio == pytest.approx(1.3)


def test_iterators_that_begin_to_linger_are_named_once():
    def lingering(*waits_s):
        return case_of("a", [Sample(1.0, tuple(0.07 + s for s in waits_s), (0.01,) * 2, lingering_s=waits_s)] * 4)

    never, often = lingering(0.0, 0.0), lingering(0.0, 0.07)
    case = judge(never, judge(never, often))
    (warning,) = case.warnings
    assert case.verdicts["epoch_s"].outcome == "unchanged"
    assert "they add 50% to an epoch, and added 0%" in warning
    assert judge(often, case).warnings == ()
