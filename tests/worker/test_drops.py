"""The time that goes into dropping an iterator."""

import pytest

from feedbench.compare.stats.log_times import times_of
from support.measuring import pipeline, surveyed

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]


def test_the_judge_is_spared_what_only_some_drops_cost_and_the_reported_epoch_is_not(pool, side):
    measurement = surveyed(pool, side, pipeline("pipelines:slow_to_drop", "pipelines:model"))
    with measurement.prepared.fresh_timer() as timer:
        timer.first_epoch()
        for _ in range(4):
            timer.turn()
    sample = timer.sample()

    assert min(sample.lingering_s) == 0
    assert sorted(sample.lingering_s)[2] > 0.1
    assert sorted(sample.epochs_s)[2] >= 0.25
    assert min(times_of(sample, "epoch_s")) >= 0.05
