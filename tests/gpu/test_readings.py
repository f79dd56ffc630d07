"""The workers' GPU branches and the readings that come of them, on two pretend GPUs."""

import json
from dataclasses import replace

import pytest

from feedbench.measure import gpu_copies
from feedbench.measure.gpu_copies import read_activity
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from feedbench.measure.readings import disagreements
from feedbench.measure.timing import SamplingPlan
from feedbench.model.pipeline import Pipeline
from feedbench.model.reading import Measured, Unavailable
from feedbench.model.runs import Case
from feedbench.process.worker_handle import WorkerError
from feedbench.profiler import xplane
from feedbench.profiler.activity import read_capture
from support import captures, nvml
from support.captures import d2h, ended, training
from support.nvml import Card

BATCH_BYTES = 4096
KNOWN = Pipeline(
    "feedbench.worker.known_work:known_input",
    loop="step",
    params={"batches": 8, "batch_bytes": BATCH_BYTES},
    replicas=True,
)
WHOLE = ended(training(4, BATCH_BYTES))


def measured(machine, pool, pipeline=KNOWN):
    measurement = Measurement(prepare(pool, machine.side, pipeline, seeded=True))
    measurement.count_copies()
    measurement.time(SamplingPlan(1, 2))
    return measurement.fill(Case("known"))


@pytest.mark.tensorflow
def test_each_reading_is_given_per_device_and_in_total(two_gpus):
    machine, pool = two_gpus
    machine.shows(
        Card(util_percent=40, memory_bytes=2000), Card(util_percent=1), Card(util_percent=80, memory_bytes=1000)
    )
    hidden = training(3, BATCH_BYTES, overlapped=True)
    machine.profiles(ended([*hidden, d2h(0, 1, 16)]), ended(training(5, BATCH_BYTES)), [])
    machine.profiles(*[ended(training(6, BATCH_BYTES))] * 2, epochs=["first"])

    case = measured(machine, pool)

    assert pool.describe(machine.side).bus_ids == (nvml.bus_id(2), nvml.bus_id(0))
    per_device = (("/GPU:0", 3 * BATCH_BYTES), ("/GPU:1", 5 * BATCH_BYTES))
    assert case.readings["h2d_bytes"] == Measured(8 * BATCH_BYTES, "cupti", per_device=per_device)
    assert case.readings["gpu_util_percent"].per_device == (("/GPU:0", 80), ("/GPU:1", 40))
    expected = {
        "first_epoch_h2d_bytes": 12 * BATCH_BYTES,
        "d2h_bytes": 16,
        "h2d_count": 8,
        "h2d_pinned_bytes": 8 * BATCH_BYTES,
        "h2d_pageable_bytes": 0,
        "h2d_bytes_per_s": BATCH_BYTES / 100e-6,
        "kernel_busy_s": 8e-3,
        "overlap_fraction": 3 / 8,
        "gpu_util_percent": 60,
        "gpu_memory_bytes": 3000,
        "peak_device_bytes": 2 * 2**28,
    }
    assert {name: case.value(name) for name in expected} == pytest.approx(expected)
    assert case.value("energy_j") > 0
    assert len(case.exhibits.timeline["h2d"]) == 3
    assert set(case.exhibits.util_series) == {"/GPU:0", "/GPU:1"}


@pytest.mark.tensorflow
def test_a_case_on_one_gpu_ignores_the_other_and_names_what_disturbs_its_own(two_gpus):
    machine, pool = two_gpus
    machine.shows(
        Card(lost=True), Card(), Card(util_percent=nvml.NOT_SUPPORTED, throttle_mask=nvml.THERMAL, processes=3)
    )
    machine.profiles(ended(training(4, BATCH_BYTES)), ended([]))

    case = measured(machine, pool, replace(KNOWN, replicas=False))

    assert case.readings["h2d_bytes"] == Measured(4 * BATCH_BYTES, "cupti")
    assert "MIG" in case.readings["gpu_util_percent"].reason
    assert case.value("gpu_memory_bytes") == 2**30
    warnings = "\n".join(case.warnings)
    assert "/GPU:0 was throttled (thermal)" in warnings
    assert "2 other process(es) on /GPU:0" in warnings
    assert "16,384 bytes were transferred for a payload of 32,768" in warnings


@pytest.mark.tensorflow
def test_an_epoch_that_overflows_the_profiler_has_no_bytes_and_a_warning(two_gpus, tmp_path):
    machine, pool = two_gpus
    machine.profiles(WHOLE, WHOLE, warnings=[captures.DROPPED])

    copies = prepare(pool, machine.side, KNOWN, seeded=True).count_copies(tmp_path / "kept" / "case.1")

    assert all(isinstance(reading, Unavailable) for reading in copies.readings.values())
    assert "too long for the profiler" in copies.notes[0]
    assert "--feedbench-scale" in copies.notes[0]
    assert read_capture(tmp_path / "kept" / "case.1.xplane.pb").overflowed


@pytest.mark.tensorflow
def test_a_pipeline_that_picks_other_gpus_is_refused(two_gpus, tmp_path):
    machine, pool = two_gpus
    (tmp_path / "picky.py").write_text(
        "import tensorflow as tf\n"
        "tf.config.set_visible_devices(tf.config.list_physical_devices('GPU')[1:], 'GPU')\n"
        "def batches(): return [[1.0]]\n"
    )

    with pytest.raises(WorkerError, match="CUDA_VISIBLE_DEVICES"):
        Measurement(prepare(pool, machine.side, Pipeline(f"{tmp_path}/picky.py:batches")))


@pytest.mark.parametrize(
    ("gpus", "options", "reason"),
    [
        ([WHOLE, training(4, BATCH_BYTES)], {}, "stops before the epoch does"),
        ([WHOLE, ended([])], {}, "no kernel was recorded on /device:GPU:1"),
        ([WHOLE], {}, "has no /device:GPU:1"),
        ([[], []], {}, "no GPU activity"),
        ([[], []], {"errors": [captures.NO_PERMISSION]}, "NVreg_RestrictProfilingToAdminUsers"),
    ],
)
def test_a_capture_that_is_not_whole_gives_a_reason_and_no_number(tmp_path, gpus, options, reason):
    captures.write(tmp_path / "a.xplane.pb", *gpus, **options)

    assert reason in read_activity(tmp_path, ["/GPU:0", "/GPU:1"]).reason


def test_a_capture_too_large_to_read_is_blamed_on_the_epoch(tmp_path, monkeypatch):
    file = captures.write(tmp_path / "a.xplane.pb", WHOLE)
    monkeypatch.setattr(gpu_copies, "MAX_BYTES", file.stat().st_size - 1)

    assert "too long for the profiler" in read_activity(tmp_path, ["/GPU:0"]).reason


@pytest.mark.tensorflow
@pytest.mark.versions
def test_the_real_profiler_leaves_a_capture_of_the_host_and_its_chrome_trace(pool, side, tmp_path):
    Measurement(prepare(pool, side, KNOWN, seeded=True)).count_copies(keep_capture_as=tmp_path / "case")

    assert "/host:CPU" in [plane.name for plane in xplane.load(tmp_path / "case.xplane.pb").planes]
    events = json.loads((tmp_path / "case.trace.json").read_text())["traceEvents"]
    assert any("Iterator" in event["name"] for event in events)


AGREEING = {"payload_bytes": 1e6, "h2d_bytes": 1e6, "steps": 10, "epoch_s": 2, "gpu_util_percent": 50}


@pytest.mark.parametrize(
    ("changed", "busy", "warning"),
    [
        ({}, Measured(1.0), None),
        ({"h2d_bytes": 0, "on_device_fraction": 1}, Measured(1.0), None),
        ({}, Measured(2.0, per_device=(("/GPU:0", 1.0), ("/GPU:1", 1.0))), None),
        ({}, Unavailable("no CUPTI"), None),
        ({"h2d_bytes": 5e5}, Measured(1.0), "copies were missed"),
        ({"h2d_bytes": 2e6}, Measured(1.0), "transferred more than once"),
        ({"gpu_util_percent": 95}, Measured(1.0), "95% busy, and the profile 50%"),
        ({"gpu_util_percent": 5}, Measured(1.0), "5% busy, and the profile 50%"),
    ],
)
def test_independent_readings_are_held_against_each_other(changed, busy, warning):
    readings = {name: Measured(value) for name, value in (AGREEING | changed).items()}

    found = disagreements({**readings, "kernel_busy_s": busy})

    assert [warning in each for each in found] == ([True] if warning else [])
