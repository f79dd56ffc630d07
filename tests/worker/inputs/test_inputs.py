"""Everything that an input function may return, in each loop."""

import pytest

from support.measuring import counted, measured, pipeline, surveyed, trained

pytestmark = pytest.mark.tensorflow
versions = pytest.mark.versions

ROW_BYTES = 5 * 4


def kind(name, model="model", **options):
    batch_size = 32 if name.endswith("arrays") else None
    return pipeline(f"input_kinds:{name}", model and f"input_kinds:{model}", batch_size=batch_size, **options)


@pytest.mark.parametrize(
    ("name", "loop"),
    [
        ("arrays", "step"),
        ("dataset", "graph"),
        pytest.param("sequence", "fit", marks=versions),
        ("sequence", "graph"),
        ("list_of_batches", "fit"),
        pytest.param("re_iterable", "fit", marks=versions),
        ("re_iterable", "step"),
    ],
)
def test_each_kind_of_input_trains_on_every_example(pool, side, name, loop):
    case = measured(pool, side, kind(name, loop=loop))

    assert (case.value("steps"), case.value("examples"), case.value("payload_bytes")) == (3, 70, 70 * ROW_BYTES)
    assert case.value("floor_s") > 0


@pytest.mark.parametrize("name", [pytest.param("weighted_dict_arrays", marks=versions), "weighted_dict_dataset"])
def test_elements_may_hold_dicts_and_sample_weights(pool, side, name):
    case = measured(pool, side, kind(name, "model_of_dict"))

    assert (case.value("steps"), case.value("examples"), case.value("payload_bytes")) == (3, 70, 70 * (ROW_BYTES + 4))
    assert case.value("floor_s") > 0


@pytest.mark.parametrize(
    ("name", "loop"),
    [
        pytest.param("endless_dataset", "fit", marks=versions),
        ("endless_dataset", "graph"),
        ("endless_generator", "fit"),
        ("endless_generator", "step"),
    ],
)
def test_with_steps_endless_input_carries_on_across_epochs(pool, side, name, loop):
    assert trained(pool, side, kind(name, loop=loop, steps=2), epochs=3) == [(2, 32 + 32), (2, 6 + 32), (2, 32 + 6)]


@pytest.mark.parametrize("loop", [pytest.param("fit", marks=versions), "step", "graph"])
def test_with_steps_finite_input_runs_whole_passes_which_are_scaled_to_those_steps(pool, side, loop):
    case = measured(pool, side, kind("dataset", loop=loop, steps=2))

    assert (case.value("steps"), case.samples[0].timed_steps % 3) == (2, 0)
    assert case.value("examples") == 64
    assert case.readings["epoch_s"].method == "estimated"
    assert "estimated: the times of 2 steps, from passes of 3" in case.warnings


def test_without_a_model_batches_are_only_delivered(pool, side):
    _, copies = counted(pool, side, kind("dataset", None, params={"rows": 3200}))

    assert copies["h2d_bytes"].value == pytest.approx(3200 * ROW_BYTES, rel=0.01)


def test_text_and_ragged_batches_are_counted(pool, side):
    case = measured(pool, side, kind("text_and_ragged", None))

    words, tokens, row_splits = 70 * 2, 140 * 8, (70 + 3) * 8
    assert (case.value("examples"), case.value("payload_bytes")) == (70, words + tokens + row_splits)


def test_an_emulated_accelerator_takes_its_time_for_every_batch_and_is_labelled(pool, side):
    case = measured(pool, side, kind("dataset", None, step_time_s=0.02))

    assert min(case.value("epoch_s"), case.value("floor_s")) >= 3 * 0.02
    assert case.readings["epoch_s"].method == "emulated"


def test_params_reach_the_input_function(pool, side):
    assert surveyed(pool, side, kind("dataset", params={"rows": 320})).prepared.scan.steps == 10
