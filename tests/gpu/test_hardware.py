"""What only a real GPU can show: `pytest -m gpu`, on an idle one. docs/gpu.md says where they have run."""

import json

import pytest

from feedbench import nvml
from feedbench.doctor.render import doctor_text
from feedbench.doctor.self_check import examine
from feedbench.measure.interleaving import take_turns
from feedbench.measure.readings import disagreements
from feedbench.measure.runner import missing_requirements
from feedbench.model.runs import Case, Suite
from feedbench.process.pool import WorkerPool
from support.measuring import built_in_cases, measured, mirrored_copies, surveyed

pytestmark = [pytest.mark.gpu, pytest.mark.tensorflow]


@pytest.fixture(scope="module", autouse=True)
def _a_gpu():
    """Asks the driver, not TensorFlow: a GPU that TensorFlow does not see must fail these tests."""
    if not nvml.visible_gpus():
        pytest.skip("needs an NVIDIA GPU")


def request_of(case_id, devices=1):
    return built_in_cases(case_id.split("/")[0])[case_id].request(Suite("quick", devices=devices))


def measure(pool, side, case_id):
    request = request_of(case_id, pool.devices)
    if absent := missing_requirements(set(request.needs) - {"gpu"}, pool.describe(side)):
        pytest.skip(absent["dali"])
    case = measured(pool, side, request.pipeline, copies=True)
    assert getattr(case.readings["h2d_bytes"], "method", None) == "cupti", case.readings["h2d_bytes"]
    assert case.value("examples") == request.examples
    return case


def test_doctor_finds_every_reading_right(pool, side):
    checkup = examine(pool, side)

    assert not checkup.red, doctor_text(checkup)
    assert {"H2D bytes (CUPTI)", "busy period (NVML)"} <= {one.name for one in checkup.checks if one.outcome == "right"}


def test_a_forked_worker_can_use_the_gpu(pool, side):
    assert pool.describe(side).gpus
    assert pool.describe(side).forks


@pytest.mark.parametrize(
    ("case_id", "on_device"),
    [
        ("conv/cache_prefetch/fit", 0),
        ("conv/float32/fit", 0),
        ("conv/prefetch_to_device/fit", 1),
        ("images/uint8/fit", 0),
        ("generator/from_generator/step", 0),
        ("generator/prefetch_to_device/step", 1),
        ("conv/dali/fit", 1),
        ("conv/dali_inputs/fit", 1),
        ("images/dali_host/fit", 1),
    ],
)
def test_the_payload_crosses_once_and_the_readings_agree(pool, side, case_id, on_device):
    case = measure(pool, side, case_id)

    assert case.value("h2d_bytes") == pytest.approx(case.value("payload_bytes"), rel=0.05)
    assert case.value("h2d_pinned_bytes") + case.value("h2d_pageable_bytes") == case.value("h2d_bytes")
    assert case.value("on_device_fraction") == on_device
    assert 0 <= case.value("overlap_fraction") <= 1
    assert case.value("gpu_util_percent") is not None
    assert disagreements(case.readings) == ()


def test_a_repeat_brings_prefetched_batches_back_to_the_host(pool, side):
    assert measure(pool, side, "conv/prefetch_to_device_repeat/fit").value("on_device_fraction") == 0


@pytest.mark.parametrize("case_id", ["conv/resident/graph", "conv/resident_xla/graph"])
def test_resident_data_is_copied_in_the_first_epoch_only(pool, side, case_id):
    case = measure(pool, side, case_id)

    assert case.value("first_epoch_h2d_bytes") >= case.value("payload_bytes")
    assert case.value("h2d_bytes") < 0.01 * case.value("payload_bytes")


@pytest.mark.parametrize("case_id", ["images/dali_gpu/fit", "images/dali_gpu_iterator/step"])
def test_images_decoded_on_the_gpu_are_there_before_their_step(pool, side, case_id):
    assert measure(pool, side, case_id).value("on_device_fraction") == 1


def test_a_kept_capture_shows_the_copies(pool, side, tmp_path):
    surveyed(pool, side, request_of("generator/double_buffer/step").pipeline).count_copies(tmp_path / "case")

    events = json.loads((tmp_path / "case.trace.json").read_text())["traceEvents"]
    assert any(event["name"] == "MemcpyH2D" for event in events)


@pytest.mark.parametrize("case_id", ["conv/multi_device/step", "conv/mirrored/fit", "images/dali_host_sharded/step"])
def test_two_gpus_each_get_half(side, case_id):
    if len(nvml.visible_gpus()) < 2:
        pytest.skip("needs two GPUs")
    with WorkerPool(devices=2) as pool:
        case = measure(pool, side, case_id)
        copies = mirrored_copies(pool, side) if "mirrored" in case_id else 1

    half = pytest.approx(copies * case.value("payload_bytes") / 2, rel=0.1)
    assert dict(case.readings["h2d_bytes"].per_device) == {"/GPU:0": half, "/GPU:1": half}
    assert len(case.readings["gpu_util_percent"].per_device) == 2


@pytest.mark.parametrize("case_id", ["conv/prefetch_to_device/fit", "records/cache_prefetch/step"])
def test_interleaving_in_slices_is_fair(pool, side, case_id, record_property):
    """Two equal sides must get equal times, and the time of a process that has the GPU to itself."""
    first, second, alone = (surveyed(pool, side, request_of(case_id).pipeline) for _ in range(3))
    for number in range(6):
        take_turns([first, second], number, floors=False)
        take_turns([alone], number, floors=False)

    times = [each.fill(Case("case")).value("epoch_s") for each in (first, second, alone)]
    record_property("epoch_s of first, second and alone", times)
    assert times[0] == pytest.approx(times[1], rel=0.05)
    assert times[0] == pytest.approx(times[2], rel=0.1)
