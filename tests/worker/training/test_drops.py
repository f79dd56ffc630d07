"""The time that goes into dropping an iterator."""

import threading
from types import SimpleNamespace

import pytest

from feedbench.compare.stats.log_times import times_of
from feedbench.measure.timing.samples import sample_of
from feedbench.worker.training.pacer import Pacer
from support.measuring import pipeline, surveyed

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]


def sampled(pool, side, name, turns=4):
    measurement = surveyed(pool, side, pipeline(f"pipelines:{name}", "pipelines:model"))
    with measurement.prepared.fresh_timer() as timer:
        timer.first_epoch()
        for _ in range(turns):
            timer.turn()
    return sample_of(timer)


def test_a_pipelines_own_clean_up_is_judged_even_if_only_some_epochs_have_it(pool, side):
    sample = sampled(pool, side, "slow_to_drop")

    assert sorted(times_of(sample, "epoch_s"))[2] >= 0.21
    assert sample.boundary_s >= 0.15


def test_the_judge_is_spared_the_wait_for_the_autotuner_and_the_reported_epoch_is_not(pool, side):
    sample = sampled(pool, side, "map_then_batch", turns=25)

    assert max(sample.lingering_s) > 0
    assert sum(sample.epochs_s) - sum(times_of(sample, "epoch_s")) == pytest.approx(sum(sample.lingering_s))


@pytest.mark.parametrize(
    ("hurried", "clock_stopped", "waits"), [(True, True, False), (True, False, True), (False, True, True)]
)
def test_only_a_delay_outside_the_timed_part_is_skipped(monkeypatch, hurried, clock_stopped, waits):
    from feedbench.worker import tf_compat
    from feedbench.worker.training import iterator_teardown

    hooks, woken, released = [], threading.Event(), threading.Event()
    monkeypatch.setattr(tf_compat, "on_iterator_teardown", hooks.append)
    iterator_teardown.TeardownTimer().waits_untimed = not hurried

    class Autotuner:
        def __del__(self):
            woken.wait(timeout=0.3 if waits else 30)
            released.set()

    def loop(pacer):
        if clock_stopped:
            pacer.stop_clock()
        hooks[0](SimpleNamespace(autotuner=Autotuner()))
        pacer.count_epoch()
        yield True

    Pacer(loop, sync=lambda: None).run()

    assert released.is_set() == waits
    woken.set()
