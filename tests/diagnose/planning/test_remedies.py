"""Which remedies are offered and what is made of their timings, on recorded observations; and one real trial."""

from dataclasses import replace

import numpy as np
import pytest

from feedbench.compare.stats.paired import speedups
from feedbench.diagnose.planning.fix_context import FixContext
from feedbench.diagnose.rewrites.fix import Fix
from feedbench.diagnose.trials.gains import remedy_from
from feedbench.diagnose.trials.outcomes import Outcomes
from feedbench.diagnose.trials.trials import Budget, Trials
from feedbench.model.pipeline import Pipeline, Target
from feedbench.model.rewrites import Chain, Recipe
from feedbench.model.stages import Site, StageCall
from support.diagnosed import examine, pipeline_in, plans_of, why_not
from support.observations import FOUND, case_with

STORING = ("cache", "resident data", "resident data with XLA")


def plans(steps=100, given=None, **changes):
    case = case_with(steps=steps, examples=32 * steps, payload_bytes=10**9)
    setting = FixContext(Pipeline(Target("a", "b"), Target("a", "c"), steps=given), "fit")
    return plans_of(case, replace(FOUND, **changes), setting)


def test_fixed_data_that_fits_may_be_stored():
    assert [why_not(plans()[name]) for name in STORING] == [None] * 3


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"free_bytes": 10**9}, "1.00 GB is free"),
        ({"free_bytes": None}, "not known how much"),
        ({"passes": replace(FOUND.passes, change="content")}, "would freeze them"),
        ({"passes": replace(FOUND.passes, complete=False)}, "not read to its end"),
        ({"steps": 50, "given": 50}, "not exactly one pass"),
    ],
)
def test_data_is_not_stored_if_it_would_not_fit_or_not_stay_the_same(changes, reason):
    for name in STORING:
        assert reason in why_not(plans(**changes)[name])


def test_data_too_large_for_the_device_may_still_be_cached():
    found = plans(free_device_bytes=2 * 10**9)

    assert why_not(found["cache"]) is None
    assert "of the device's memory" in why_not(found["resident data"])


def test_steps_per_execution_divides_the_steps_that_were_asked_for():
    assert "= 125\n" in plans(steps=875, given=875)["steps_per_execution"].lines
    assert "divides" in why_not(plans(steps=131, given=131)["steps_per_execution"])
    assert "= 10\n" in plans(validation_steps=10)["steps_per_execution"].lines
    assert "validation_steps" in why_not(plans(validation_steps=10)["resident data"])


def test_a_map_that_reads_a_variable_is_not_frozen():
    chain = Chain((StageCall("map", site=Site("a.py", 1), source="a.py:1", effect="reads"),))
    assert "depends on a variable" in why_not(plans(chain=chain)["resident data"])


def test_shuffled_files_are_cached_only_if_their_records_are_shuffled_before_any_batch():
    def cache_plan(*methods):
        calls = (
            StageCall(each, site=Site("a.py", 1), source="a.py:1", reshuffles=each == "shuffle") for each in methods
        )
        return plans(chain=Chain(tuple(calls), head_order="groups", head_elements=100, head_bytes=8))["cache"]

    assert "break up sequences" in why_not(cache_plan("batch", "shuffle", "batch"))
    assert (
        "cache()\ndataset = dataset.shuffle(tf.data.UNKNOWN_CARDINALITY, seed=1)"
        in cache_plan("shuffle", "batch").lines
    )


def test_break_even_is_the_first_epoch_by_whose_end_the_extra_start_is_won_back():
    original = case_with([2.0, 2.02, 1.98], epoch_s=2.0, setup_s=1.0, first_epoch_s=3.0)
    remedied = case_with([1.0, 1.0, 1.0], epoch_s=1.0, setup_s=2.5, first_epoch_s=6.0)

    remedy = remedy_from(Fix(Recipe(), ("XLA",)), original, remedied, *speedups(original, [remedied]))

    assert (remedy.helps, remedy.extra_first_epoch_s, remedy.break_even_epochs) == (True, 4.5, 6)


def test_one_round_gives_no_interval_and_no_recommendation():
    original, remedied = case_with([2.0], epoch_s=2.0), case_with([1.0], epoch_s=1.0)

    remedy = remedy_from(Fix(Recipe(), ("XLA",)), original, remedied, *speedups(original, [remedied]))

    assert (remedy.speedup, remedy.low, remedy.helps) == (pytest.approx(2), None, False)


def test_intervals_from_two_rounds_hold_the_true_speedup_19_times_in_20():
    random, held = np.random.default_rng(0), []
    for _ in range(1000):
        moods = random.normal(0, 0.3, 2)
        original, *remedied = (
            case_with((np.exp(moods + random.normal(0, 0.05, 2)) / gain)[:rounds])
            for gain, rounds in ((1, 2), (1, 2), (4, 2), (1, 1))
        )
        intervals = [estimate.interval(0.05) for estimate in speedups(original, remedied)]
        held.append([low < gain < high for (low, high), gain in zip(intervals, (1, 4, 1), strict=True)])

    assert all(0.93 < share < 0.995 for share in np.mean(held, axis=0))


@pytest.mark.tensorflow
def test_lines_that_fail_or_do_other_work_are_not_offered_and_cost_no_other(pool, side):
    examined = examine(pool, side, pipeline_in("real_life.py", "endless_float64", "recorder", steps=7))
    resident = examined.plans()["resident data"]
    bad = [
        Fix(Recipe(), ("fails",), lines="raise ValueError('no')\n"),
        Fix(Recipe(), ("cheats",), lines="dataset = dataset.unbatch().batch(2)\n"),
    ]
    budget = Budget(aim=0.0, deadline=pool.host.now() + 600)

    outcomes = Outcomes()
    Trials(examined.measurement, examined.case, budget, outcomes).run(examined.found, [resident, *bad], print)

    assert {name: why_not(outcome) for name, outcome in outcomes.by_name.items()} == {
        "resident data": None,
        "fails": "it failed: ValueError: no",
        "cheats": "it trained on 14 examples an epoch where the original has 100",
    }
    _, remedy = outcomes.by_name["resident data"]
    assert remedy.code == resident.lines
    assert remedy.h2d_bytes < examined.case.value("payload_bytes") / 10
