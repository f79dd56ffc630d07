"""What is learnt from a part of an epoch must hold for the whole."""

import time

import pytest

from feedbench.measure.input_scan import scan_input
from feedbench.measure.interleaving import take_turns
from feedbench.measure.timing.timed_process import SamplingPlan
from feedbench.measure.warm_up import shorten_warm_ups
from feedbench.model.runs import Case
from feedbench.process.protocol import TimingJob
from feedbench.process.worker_handle import OutOfTime
from support.measuring import measured, pipeline, surveyed, trained

pytestmark = pytest.mark.tensorflow

SLOW_MODEL = "long_inputs:slow_model"


def test_a_late_stall_in_a_short_epoch_is_kept(pool, side):
    epoch = measured(pool, side, pipeline("long_inputs:late_stall")).readings["epoch_s"]
    assert epoch.value > 4
    assert not epoch.estimated


@pytest.mark.versions
def test_the_step_loop_reads_input_in_the_thread_that_made_it(pool, side):
    assert trained(pool, side, pipeline("long_inputs:thread_bound", loop="step")) == [(3, 96)] * 2


@pytest.mark.parametrize("random", [False, True])
def test_a_count_from_one_whole_pass_has_a_margin_only_if_chance_can_change_it(pool, side, random):
    scan = scan_input(pool, side, pipeline("long_inputs:filtered", params={"random": random}), True, longest_s=0.1)
    assert (scan.repeated, scan.margin > 0) == (False, random)


def test_the_margin_of_the_bytes_covers_batches_that_vary(pool, side):
    scan = scan_input(pool, side, pipeline("long_inputs:uneven_batches"), True)
    real = 16 * (300 + 498 * 50 + 499 * 250)
    assert abs(scan.payloads_bytes[0] - real) <= scan.margin * scan.payloads_bytes[0]


def test_a_cache_before_a_filter_is_not_shortened(pool, side):
    caches = scan_input(pool, side, pipeline("long_inputs:filter_after_a_slow_cache"), True, longest_s=0.1).caches
    assert (caches.filling, caches.shortened) == ((0,), ())


@pytest.mark.versions
def test_a_cache_that_is_to_be_shortened_still_ends_in_the_set_up(pool, side):
    reading = pipeline("long_inputs:cache_read_in_the_set_up")
    with pool.until(time.monotonic() + 60), pool.job(side, TimingJob, reading, False, False, (0,)) as worker:
        assert worker.job.epochs()[0].examples == 63


def test_sides_that_wait_are_paused_after_the_same_steps(pool, side):
    sides = [surveyed(pool, side, pipeline("long_inputs:waiting", params={"seconds": each})) for each in (0.02, 0.03)]

    take_turns(sides, 0, floors=False)

    assert len({turn[0].steps for each in sides for turn in each.timers[0].turns}) == 1
    fast, slow = (each.fill(Case("case")).value("epoch_s") for each in sides)
    assert slow > fast


def test_interleaved_sides_estimate_the_model_only_time_of_a_whole_epoch_from_the_same_steps(pool, side):
    steps = [pipeline("long_inputs:hundred_steps", loop="step", step_time_s=each) for each in (0.01, 0.012)]
    sides = [surveyed(pool, side, each) for each in steps]

    take_turns(sides, 0)

    (counted,) = {turn[0].steps for each in sides for turn in each.timers[0].floors}
    case = sides[0].fill(Case("case"))
    assert counted <= 50
    assert case.readings["floor_s"].estimated
    assert case.value("floor_s") > 0.9, "100 steps sleep for 1 s"
    assert any(f"the model-only time, from {counted} steps" in warning for warning in case.warnings)


@pytest.mark.parametrize("short", [False, True])
def test_a_plan_may_estimate_the_model_only_time_from_a_part_of_the_steps(pool, side, short):
    measurement = surveyed(pool, side, pipeline("long_inputs:hundred_steps", loop="step", step_time_s=0.01))

    measurement.time(SamplingPlan(processes=1, turns=1, short_floors=short))

    floor = measurement.fill(Case("case")).readings["floor_s"]
    assert (measurement.timers[0].floors[0][0].steps <= 50) == floor.estimated == short
    assert floor.value > 0.9, "100 steps sleep for 1 s"


def test_later_rounds_keep_two_epochs_if_a_stall_made_earlier_epochs_differ(pool, side):
    sides = [surveyed(pool, side, pipeline("long_inputs:stall_in_every_third_epoch")) for _ in range(2)]

    for number in range(2):
        take_turns(sides, number, floors=False, seconds_per_side=0)

    assert [len(timer.turns) for each in sides for timer in each.timers] == [2] * 4


def in_rounds(pool, side, pipelines, rounds):
    sides = [surveyed(pool, side, each) for each in pipelines]
    for number in range(rounds):
        shorten_warm_ups(sides)
        take_turns(sides, number, floors=False, seconds_per_side=0)
    return sides


@pytest.mark.versions
@pytest.mark.parametrize("loop", ["fit", "step"])
def test_later_processes_time_whole_epochs_after_a_brief_warm_up(pool, side, loop):
    (measurement,) = in_rounds(pool, side, [pipeline("long_inputs:hundred_steps", SLOW_MODEL, loop=loop)], 3)

    case, last = measurement.fill(Case("case")), measurement.timers[-1]
    assert last.first.steps < 50
    assert {turn[0].steps for timer in measurement.timers for turn in timer.turns} == {100}
    assert not case.readings["epoch_s"].estimated
    assert case.readings["first_epoch_s"].estimated
    assert min(case.readings["first_epoch_s"].samples) > 0.8, "100 steps sleep for 0.8 s"
    assert any("of 3 processes, from its first steps" in warning for warning in case.warnings)
    assert case.value("rss_growth_bytes") < 4 * 2**20


@pytest.mark.parametrize(
    ("input", "model"),
    [
        ("hundred_cached_steps", SLOW_MODEL),
        ("hundred_steps_of_python", SLOW_MODEL),
        ("hundred_steps_through_a_python_filter", SLOW_MODEL),
        ("hundred_steps_of_nested_python", SLOW_MODEL),
        ("hundred_steps", "long_inputs:model_that_compiles_again"),
    ],
)
def test_all_sides_keep_the_whole_warm_up_if_one_needs_it(pool, side, input, model):
    pipelines = [pipeline("long_inputs:hundred_steps", SLOW_MODEL), pipeline(f"long_inputs:{input}", model)]
    sides = in_rounds(pool, side, pipelines, 1)

    shorten_warm_ups(sides)

    assert [each.pace.known_epoch for each in sides] == [None, None]


def test_a_leak_is_measured_in_every_process(pool, side):
    (measurement,) = in_rounds(pool, side, [pipeline("long_inputs:hundred_steps_that_leak", SLOW_MODEL)], 2)

    growth = measurement.fill(Case("case")).readings["rss_growth_bytes"]
    assert [each > 15e6 for each in growth.samples] == [True, True]


def test_a_budget_also_ends_calls_that_are_short(pool, side):
    with pool.job(side, TimingJob, pipeline("long_inputs:thread_bound"), False) as worker:
        worker.job.epochs()
        with pool.until(time.monotonic()), pytest.raises(OutOfTime):
            worker.job.epochs()
