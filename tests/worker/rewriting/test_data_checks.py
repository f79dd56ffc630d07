"""The checks in a worker refuse wrong rewrites of real datasets."""

from dataclasses import replace

import pytest

from feedbench.diagnose.rewrites.fix import new_step
from feedbench.model.rewrites import Chain
from feedbench.process.protocol import InspectionJob, RewriteJob
from feedbench.process.worker_handle import WorkerError
from support.diagnosed import pipeline_in

pytestmark = pytest.mark.tensorflow


@pytest.mark.parametrize(
    ("name", "added", "problem"),
    [
        ("shuffled", new_step("prefetch", "1"), None),
        ("noisy", new_step("prefetch", "1"), None),
        ("shuffled", new_step("map", "lambda x: x * 1.01"), "changes the values"),
        ("shuffled", new_step("map", "lambda x: {'a': x}"), "other columns"),
        ("shuffled", new_step("take", "1"), "other batch sizes"),
        ("shuffled", new_step("cache"), "shuffles less"),
        ("noisy", new_step("cache"), "the same random values in each epoch"),
        ("noisy", new_step("map", "lambda x: x + tf.random.uniform([2], 0, 9)"), "are distributed"),
        ("few_noisy", new_step("prefetch", "1"), "too few examples"),
    ],
)
def test_the_comparison_refuses_each_kind_of_change(pool, side, name, added, problem):
    with pool.job(side, RewriteJob, pipeline_in("checked_data.py", name, None)) as worker:
        recipe = Chain(worker.job.outline()).unchanged
        found = worker.job.prove(replace(recipe, steps=(*recipe.steps, added))).problem
    assert problem in (found or "") if problem else found is None


@pytest.mark.parametrize(("batches", "whole"), [(3, True), (10**6, False)])
def test_a_proof_covers_whole_batches_and_claims_all_examples_only_if_it_read_them(pool, side, batches, whole):
    pipeline = pipeline_in("checked_data.py", "batched_in_the_head", None, params={"batches": batches})
    with pool.job(side, RewriteJob, pipeline) as worker:
        proof = worker.job.prove(Chain(worker.job.outline()).unchanged)
    assert (proof.whole, proof.examples == 64 * batches, proof.examples % 64) == (whole, whole, 0)


def test_a_reader_must_give_the_same_records(pool, side, tmp_path):
    with pool.job(
        side, RewriteJob, replace(pipeline_in("checked_data.py", "lines", None), cwd=str(tmp_path))
    ) as worker:
        recipe = Chain(worker.job.outline()).unchanged
        assert worker.job.prove(replace(recipe, reader=(("num_parallel_reads", "2"),))).problem is None
        assert "other records" in worker.job.prove(replace(recipe, reader=(("filenames", "['a.txt']"),))).problem


def validation_of(pool, side, name):
    pipeline = pipeline_in("checked_data.py", "shuffled", fit_kwargs=f"checked_data.py:{name}")
    with pool.job(side, RewriteJob, pipeline) as worker:
        return worker.job.validation_data()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("arrays", "is no tf.data.Dataset"),
        ("cached", "cached already"),
        ("random", "may differ from epoch to epoch"),
        ("drifting", "data differs from epoch to epoch"),
        ("slow", "size was not measured"),
    ],
)
def test_validation_data_is_not_cached(pool, side, name, reason):
    with pytest.raises(WorkerError, match=reason):
        validation_of(pool, side, name)


def test_validation_data_that_is_only_shuffled_may_be_cached(pool, side):
    assert validation_of(pool, side, "sound").examples == 64


@pytest.mark.parametrize(("name", "form"), [("joined_columns", "vectorised"), ("separate_columns", "as is")])
def test_a_map_that_joins_two_columns_is_vectorised_since_their_ranks_may_change(pool, side, name, form):
    with pool.job(side, InspectionJob, pipeline_in("checked_data.py", name, None)) as worker:
        call = worker.job.chain(1.0).calls[0]
    assert (call.batch_form, call.elementwise) == (form, form == "as is")


def test_the_size_of_a_cache_does_not_depend_on_what_the_first_rows_pass(pool, side):
    with pool.job(side, RewriteJob, pipeline_in("checked_data.py", "rare_rows_come_last", None)) as worker:
        assert worker.job.cache_bytes(Chain(worker.job.outline()).unchanged, 64) == 64 * 8


@pytest.mark.parametrize(("name", "seeded"), [("noisy", False), ("seeded_by_position", True)])
def test_a_seed_is_found_in_the_graph_however_it_was_passed(pool, side, name, seeded):
    with pool.job(side, InspectionJob, pipeline_in("checked_data.py", name, None)) as worker:
        assert worker.job.chain(1.0).calls[1].seeded == seeded


@pytest.mark.versions
@pytest.mark.parametrize(("model", "may_vary"), [("model", False), ("tagger", True), ("without_an_input", True)])
def test_outputs_may_vary_unless_the_model_declares_their_shape(pool, side, model, may_vary):
    with pool.job(side, InspectionJob, pipeline_in("checked_data.py", "shuffled", model)) as worker:
        assert worker.job.model().outputs_may_vary == may_vary
