"""The bytes and counts of the small pipelines in tests/data/pipelines.py."""

import pytest

from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from support.measuring import counted, measured, pipeline, surveyed, trained

pytestmark = pytest.mark.tensorflow

HEALTHY_BYTES = 532_480


def known(name, **options):
    return pipeline(f"pipelines:{name}", "pipelines:model", **options)


@pytest.mark.versions
def test_a_healthy_pipeline_sends_its_payload_once(pool, side):
    case = measured(pool, side, known("healthy"), copies=True)

    assert (case.value("examples"), case.value("steps"), case.value("payload_bytes")) == (2048, 64, HEALTHY_BYTES)
    assert case.value("h2d_bytes") == pytest.approx(HEALTHY_BYTES, rel=0.01)
    assert case.readings["h2d_bytes"].method == ("cupti" if pool.describe(side).gpus else "logical-device")
    assert 0 <= case.value("stall_fraction") < 1
    assert case.value("peak_rss_bytes") > 0


def test_float64_is_the_same_data_in_twice_the_bytes(pool, side):
    survey, copies = counted(pool, side, known("float64"))

    assert survey.payloads_bytes == (1_064_960, 1_064_960)
    assert copies["h2d_bytes"].value == pytest.approx(1_064_960, rel=0.01)
    assert survey.checksum == pytest.approx(surveyed(pool, side, known("healthy")).prepared.scan.checksum)


@pytest.mark.versions
def test_a_repeat_after_a_device_prefetch_sends_the_same_bytes_from_the_host(pool, side):
    survey, copies = counted(pool, side, known("repeat_after_device_prefetch", steps=64))

    assert survey.on_device_fraction == 0
    assert copies["h2d_bytes"].value == pytest.approx(HEALTHY_BYTES, rel=0.01)


@pytest.mark.versions
def test_that_repeat_is_endless_and_gets_a_nominal_epoch(pool, side):
    scan = surveyed(pool, side, known("repeat_after_device_prefetch")).prepared.scan

    assert (scan.nominal, scan.endless, scan.steps) == (True, True, 1000)
    assert scan.known_steps > 10**12


def test_interleaved_copies_are_every_example_four_times(pool, side):
    once, four_times = (surveyed(pool, side, known(name)).prepared.scan for name in ("healthy", "interleaved_copies"))

    assert trained(pool, side, known("interleaved_copies"), epochs=1) == [(256, 8192)]
    assert four_times.checksum == pytest.approx([4 * part for part in once.checksum])


@pytest.mark.versions
def test_no_epoch_of_a_dataset_of_unknown_length_is_empty(pool, side):
    assert trained(pool, side, known("unknown_length", steps=20), epochs=4) == [(20, 640)] * 4


@pytest.mark.versions
def test_arrays_of_one_batch_are_one_step(pool, side):
    assert trained(pool, side, known("one_step_arrays", batch_size=32), epochs=3) == [(1, 32)] * 3


@pytest.mark.parametrize("name", ["pipelines:noise_then_cache", "input_kinds:unseeded"])
def test_data_that_differs_from_process_to_process_has_no_checksum(pool, side, name):
    assert Measurement(prepare(pool, side, pipeline(name))).prepared.scan.checksum is None


def test_another_order_leaves_the_checksum_as_it_is(pool, side):
    shuffled, plain = (
        Measurement(prepare(pool, side, known(name))).prepared.scan for name in ("shuffle_then_cache", "healthy")
    )

    assert shuffled.checksum == pytest.approx(plain.checksum, rel=1e-9)


@pytest.mark.parametrize(("input", "model"), [("redirected", "habits:model"), ("data", "built_at_import:model")])
def test_neither_a_redirect_nor_a_model_built_at_import_changes_the_bytes(pool, side, input, model):
    case = measured(pool, side, pipeline(f"habits:{input}", model), copies=True)

    assert case.value("h2d_bytes") == pytest.approx(1024 * 65 * 4, rel=0.01)
    assert case.value("floor_s") > 0
