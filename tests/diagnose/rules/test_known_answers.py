"""The pipelines of tests/data/pipelines.py, each of which has a known fault or is the repair of one."""

import pytest
from packaging.version import Version

from support.diagnosed import examine, pipeline_in

pytestmark = [pytest.mark.tensorflow, pytest.mark.versions]

HEALTHY_BYTES = 532_480


@pytest.fixture
def known(pool, side):
    def known(name, floor=False, copies=False, **options):
        return examine(pool, side, pipeline_in("pipelines.py", name, **options), floor, copies)

    return known


@pytest.mark.parametrize(("name", "uploaded"), [("plain_slices", True), ("floats", False)])
def test_arrays_that_a_gpu_would_keep_are_found_without_one(pool, side, name, uploaded):
    examined = examine(pool, side, pipeline_in("gpu_inputs.py", name, model=None))

    messages = [finding.message for finding in examined.case.findings if finding.code == "dataset-on-device"]
    assert ["would keep 2,101,248 bytes" in message for message in messages] == [True] * uploaded


def test_a_healthy_pipeline_has_no_fault(known):
    healthy = known("healthy", copies=True)

    assert (healthy.case.value("examples"), healthy.case.value("steps")) == (2048, 64)
    assert healthy.case.value("h2d_bytes") == pytest.approx(HEALTHY_BYTES, rel=0.01)
    assert healthy.faults == set()
    assert healthy.advice == {"copied-every-epoch"}
    assert healthy.found.unchecked == ()


def test_float64_for_a_float32_model_is_a_wide_dtype(known):
    wide = known("float64", copies=True)

    assert wide.faults == {"wide-dtype"}
    assert wide.case.value("h2d_bytes") == pytest.approx(2 * HEALTHY_BYTES, rel=0.01)
    assert "1,064,960 bytes an epoch where 532,480 would do" in wide.message("wide-dtype")


def test_a_repeat_undoes_the_device_prefetch(known):
    undone = known("repeat_after_device_prefetch", copies=True, steps=64)

    assert undone.faults == {"device-prefetch-undone"}
    assert undone.case.value("on_device_fraction") == 0
    assert undone.case.value("h2d_bytes") == pytest.approx(HEALTHY_BYTES, rel=0.01)


def test_endless_input_needs_no_steps(known):
    endless = known("repeat_after_device_prefetch")

    assert endless.case.readings["steps"].method == "nominal"
    assert endless.faults == {"device-prefetch-undone"}


def test_an_interleave_that_ignores_its_argument_multiplies_the_data(known):
    copies = known("interleaved_copies")

    assert copies.faults == {"data-multiplied"}
    assert "4 times in an epoch (8,192 read, 2,048 distinct)" in copies.message("data-multiplied")


@pytest.mark.parametrize(
    ("name", "fault"), [("shuffle_then_cache", "frozen-shuffle"), ("noise_then_cache", "frozen-augmentation")]
)
def test_a_cache_freezes_what_comes_before_it(known, name, fault):
    assert known(name).faults == {fault}


def test_a_take_after_the_cache_keeps_it_from_filling(known):
    cut = known("cache_then_take", floor=True)

    assert cut.faults == {"cache-never-filled"}
    assert "input-bound" in cut.advice
    assert cut.found.reread is True


def test_a_take_before_the_cache_does_not(known):
    repaired = known("take_then_cache")

    assert repaired.faults == set()
    assert repaired.found.reread is False


@pytest.mark.parametrize(("name", "advice"), [("map_then_batch", {"per-element-map"}), ("batch_then_map", set())])
def test_a_map_that_could_take_whole_batches_is_pointed_out(known, name, advice):
    mapped = known(name)

    assert (mapped.faults, mapped.advice) == (set(), advice)


def test_a_generator_of_rows_holds_the_step_up(known):
    rows = known("generator_of_rows", floor=True)

    assert rows.faults == set()
    assert rows.advice >= {"python-generator", "input-bound"}
    assert "the slowest stage is Generator" in rows.message("input-bound")


def test_input_of_unknown_length_gives_every_epoch_its_steps(known):
    unknown = known("unknown_length", steps=20)

    (timer,) = unknown.measurement.timers
    assert {epoch.steps for epoch in [timer.first, *timer.turns[0]]} == {20}
    assert unknown.faults == set()


def test_arrays_of_one_step_have_no_fault(known):
    one = known("one_step_arrays", batch_size=32)

    assert (one.case.value("steps"), one.faults) == (1, set())


def test_from_generator_leaks_its_data_before_tensorflow_2_22(known, pool, side):
    leaks = Version(pool.describe(side).environment["tensorflow"]).release < (2, 22)

    holding = known("generator_holding_40_mib")

    assert holding.faults == ({"memory-leak"} if leaks else set())
    assert [growth.per for growth in holding.found.growth] == ["epoch", "rebuild"]
