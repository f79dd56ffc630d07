"""The readings that only a GPU has, and the reasons for their absence."""

import json
from dataclasses import replace

import pytest

from feedbench.measure.request import Request
from feedbench.measure.runner import MeasureOptions, Runner
from feedbench.measure.timing.timed_process import SamplingPlan
from feedbench.model.pipeline import Access, Pipeline, Target
from feedbench.model.runs import Case
from feedbench.process.pool import WorkerPool
from feedbench.process.worker_handle import WorkerError
from support import nvml
from support.measuring import counted, measured, mirrored_copies, shipped, surveyed
from support.nvml import Card

BATCH_BYTES = 2**16
KNOWN = Pipeline(
    Target("feedbench.worker.jobs.known_work", "known_input"),
    loop="step",
    params={"batches": 8, "batch_bytes": BATCH_BYTES},
    replicas=True,
)


def near(size):
    return pytest.approx(size, rel=0.01)


@pytest.mark.versions
def test_each_reading_is_given_per_device_and_in_total(machine, two_gpus):
    machine.shows(
        Card(util_percent=40, memory_bytes=2000), Card(util_percent=1), Card(util_percent=80, memory_bytes=1000)
    )

    case = measured(*two_gpus, KNOWN, copies=True)

    assert dict(case.readings["h2d_bytes"].per_device) == dict.fromkeys(("/GPU:0", "/GPU:1"), near(4 * BATCH_BYTES))
    assert case.readings["gpu_util_percent"].per_device == (("/GPU:0", 80), ("/GPU:1", 40))
    assert (case.value("gpu_util_percent"), case.value("gpu_memory_bytes")) == (60, 3000)
    assert case.value("h2d_pinned_bytes") + case.value("h2d_pageable_bytes") == case.value("h2d_bytes")
    assert min(dict(case.readings["peak_device_bytes"].per_device).values()) >= BATCH_BYTES
    assert case.value("energy_j") > 0
    assert len(case.exhibits.timeline["h2d"]) > 0
    assert set(case.exhibits.util_series) == {"/GPU:0", "/GPU:1"}


@pytest.mark.parametrize("name", ["conv/multi_device/step", "generator/multi_device/step", "conv/mirrored/fit"])
def test_two_gpus_share_the_batches(two_gpus, name):
    case = measured(*two_gpus, shipped(name, devices=2, scale=3.2), copies=True)

    half = near(case.value("payload_bytes") * (mirrored_copies(*two_gpus) if "mirrored" in name else 1) / 2)
    assert dict(case.readings["h2d_bytes"].per_device) == {"/GPU:0": half, "/GPU:1": half}
    assert case.value("floor_s") > 0


def test_a_case_on_one_gpu_ignores_the_other_and_names_what_disturbs_its_own(machine, two_gpus):
    disturbed = Card(util_percent=nvml.NOT_SUPPORTED, throttle_mask=nvml.THERMAL | nvml.POWER_CAP, processes=3)
    machine.shows(Card(lost=True), Card(), disturbed)

    case = measured(*two_gpus, replace(KNOWN, replicas=False), copies=True)

    assert (case.value("h2d_bytes"), case.readings["h2d_bytes"].per_device) == (near(8 * BATCH_BYTES), ())
    assert "MIG" in case.readings["gpu_util_percent"].reason
    assert case.value("gpu_memory_bytes") == 2**30
    assert "/GPU:0 was throttled (thermal)" in case.warnings
    assert "2 other process(es) on /GPU:0" in "\n".join(case.warnings)


@pytest.mark.parametrize(
    ("driver", "reason"),
    [
        pytest.param({"may_profile": False}, "NVreg_RestrictProfilingToAdminUsers", marks=pytest.mark.versions),
        ({"dropped_records": 5}, "too long for the profiler"),
    ],
)
def test_a_profile_that_fails_gives_a_reason_and_no_number(machine, one_gpu, driver, reason):
    machine.has(**driver)

    _, readings = counted(*one_gpu, KNOWN)

    assert all(reason in reading.reason for reading in readings.values())


def test_a_kept_profile_shows_the_copies(one_gpu, tmp_path):
    surveyed(*one_gpu, KNOWN).count_copies(tmp_path / "case")

    events = json.loads((tmp_path / "case.trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "MemcpyH2D" for event in events) >= 8


def test_a_required_gpu_must_also_give_its_readings(machine, one_gpu, tmp_path):
    machine.shows(*[nvml.MIG] * 3)
    runner = Runner(one_gpu[0], MeasureOptions(project=tmp_path, require=frozenset({"gpu"})), print)
    measurement = surveyed(*one_gpu, KNOWN)
    measurement.count_copies()
    measurement.time(SamplingPlan(1, 1))

    case = runner.measured(Request(Case("any"), KNOWN), measurement)

    assert case.status == "failed"
    assert "gpu_util_percent is absent" in case.reason
    assert "MIG" in case.reason


def test_a_pipeline_that_picks_other_gpus_is_refused(two_gpus, tmp_path):
    (tmp_path / "picky.py").write_text(
        "import tensorflow as tf\n"
        "tf.config.set_visible_devices(tf.config.list_physical_devices('GPU')[1:], 'GPU')\n"
        "def batches(): return [[1.0]]\n"
    )

    with pytest.raises(WorkerError, match="CUDA_VISIBLE_DEVICES"):
        surveyed(*two_gpus, Pipeline(Target(f"{tmp_path}/picky.py", "batches")))


def test_gpus_that_cannot_be_described_lose_only_what_nvml_measures(machine):
    with machine.whose_tensorflow("without_device_lib"), WorkerPool() as pool:
        case = measured(pool, machine.side, KNOWN)

    assert case.value("epoch_s") > 0
    assert "does not tell the PCI bus ids" in case.readings["gpu_util_percent"].reason


def test_nothing_is_measured_between_the_epochs_that_nvml_watches(one_gpu, tmp_path):
    """A scan of /proc takes longer than a short epoch, and the GPU would idle meanwhile."""
    (tmp_path / "scans.py").write_text(
        "import numpy as np\n"
        "from feedbench.worker import resources\n"
        f"resources._queued_ns = lambda: open({str(tmp_path / 'scanned')!r}, 'w').close() or {{}}\n"
        "def batches(): return [np.ones(1)]\n"
    )
    measurement = surveyed(
        *one_gpu,
        Pipeline(Target(f"{tmp_path}/scans.py", "batches"), loop="step", access=Access(writable=(str(tmp_path),))),
    )
    with measurement.fresh_timer() as timer:
        timer.first_epoch()
        (tmp_path / "scanned").unlink()
        measurement.watch_gpus(timer)

    assert timer.gpu_use.readings["gpu_util_percent"].value == Card().util_percent
    assert not (tmp_path / "scanned").exists()
