"""Two whole runs are told apart by what chance cannot explain, and by nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.diagnose.patch.run_comparison import difference, result_difference
from feedbench.model.whole_run import Received, Use, WholeRun

ROWS = 200


def data(seed=0, shuffled=False, augmented=0.0, frozen=False, unpaired=False, sizes=(100, 100)):
    """`augmented` is the share of the examples that get noise."""
    chance, passes = np.random.default_rng(seed), []
    for _ in range(2):
        order = chance.permutation(ROWS) if shuffled else np.arange(ROWS)
        x = order + (order < augmented * ROWS) * chance.uniform(0.1, 0.9, ROWS)
        passes.append((tuple(x), tuple(1000.0 * ((chance.permutation(ROWS) if unpaired else order) % 7))))
    return Received("float32", len(sizes), sizes, True, passes[0], passes[not frozen])


def run(received=None, caches=0, **facts):
    return WholeRun((Use("fit", "a.py:3", {"x": received or data()}, **facts),), caches)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([0.0, 0.1, 1.0]))
def test_the_same_pipeline_with_other_random_numbers_is_no_difference(seed, shuffled, augmented):
    assert difference(*(run(data(seed + each, shuffled, augmented)) for each in (0, 1)), 0) is None


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (data(), data(shuffled=True), "another order"),
        (data(), data(sizes=(150, 50)), "other batch sizes"),
        (data(), data(sizes=(200,)), "1 batches in place of 2"),
        (data(), replace(data(), length=-2), "data of unknown length"),
        (data(), replace(data(), layout="int64"), "other columns or types"),
        (data(shuffled=True), data(shuffled=True, frozen=True), "the same order in each epoch"),
        (data(shuffled=True), data(shuffled=True, unpaired=True), "other examples"),
        (data(shuffled=True), data(shuffled=True, sizes=(150, 50)), "other batch sizes"),
        (data(augmented=1), data(shuffled=True, augmented=1), "another order"),
        (data(shuffled=True, augmented=0.05), data(shuffled=True), "0 examples that differ from epoch to epoch"),
    ],
)
def test_other_data_is_a_difference(old, new, problem):
    assert problem in difference(run(old), run(new), 0)


@pytest.mark.parametrize(
    ("new", "problem"),
    [
        (run(counts={"the calls of A.on_batch_end": 8}), "the calls of A.on_batch_end would go from 1,000 to 8"),
        (replace(run(), uses=(), error="ValueError", ended_at="a.py:9"), "fails with ValueError at a.py:9"),
        (WholeRun((Use("predict", "a.py:3", {"x": data()}),), 0), "does not reach fit"),
        (replace(run(counts={"the calls of A.on_batch_end": 1000}), frozen_stages=1), "would freeze a stage"),
        (replace(run(), uses=()), "reads data 0 times"),
        (run(caches=2, counts={"the calls of A.on_batch_end": 1000}), "also caches other data"),
    ],
)
def test_other_calls_a_failure_and_a_cache_that_was_not_sized_are_differences(new, problem):
    assert problem in difference(run(counts={"the calls of A.on_batch_end": 1000}), new, 1)


def test_a_result_counts_only_if_chance_does_not_change_it():
    old, new = run(results={"loss": 1.0, "beta": 0.5}), run(results={"loss": 2.0, "beta": 0.0})
    assert "beta would go from 0.5 to 0" in result_difference(old, new, run(results={"loss": 1.1, "beta": 0.5}))
    assert result_difference(old, new, run(results={"loss": 1.1, "beta": 0.4})) is None
