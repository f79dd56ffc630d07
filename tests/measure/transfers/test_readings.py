"""From profiles whose times are known to the readings of a GPU."""

import json
from types import SimpleNamespace

import pytest

from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from feedbench.measure.readings import disagreements
from feedbench.measure.transfers import gpu_copies
from feedbench.measure.transfers.counted_parts import CountedParts
from feedbench.measure.transfers.gpu_copies import read_activity, read_copies
from feedbench.model.pipeline import Pipeline, Target
from feedbench.model.reading import Measured, Unavailable
from feedbench.profiler import xplane
from support import captures
from support.captures import d2h, ended, training

BATCH_BYTES = 4096
KNOWN = Pipeline(
    Target("feedbench.worker.jobs.known_work", "known_input"),
    loop="step",
    params={"batches": 8, "batch_bytes": BATCH_BYTES},
)
WHOLE = ended(training(4, BATCH_BYTES))


def copies_of(folder, first, steady, **options):
    for name, gpus in (("first", first), ("steady", steady)):
        (folder / name).mkdir()
        captures.write(folder / name / "a.xplane.pb", *gpus, **options)
    parts = CountedParts({"first": 1}, {"steady": 1}, SimpleNamespace(distributed=False), None)
    return read_copies(folder, parts, ["/GPU:0", "/GPU:1"])


def test_each_reading_is_given_per_device_and_in_total(tmp_path):
    hidden = training(3, BATCH_BYTES, overlapped=True)
    steady = [ended([*hidden, d2h(0, 1, 16)]), ended(training(5, BATCH_BYTES)), []]

    copies = copies_of(tmp_path, [ended(training(6, BATCH_BYTES))] * 2, steady)

    per_device = (("/GPU:0", 3 * BATCH_BYTES), ("/GPU:1", 5 * BATCH_BYTES))
    assert copies.readings["h2d_bytes"] == Measured(8 * BATCH_BYTES, "cupti", per_device=per_device)
    expected = {
        "first_epoch_h2d_bytes": 12 * BATCH_BYTES,
        "d2h_bytes": 16,
        "h2d_count": 8,
        "h2d_pinned_bytes": 8 * BATCH_BYTES,
        "h2d_pageable_bytes": 0,
        "h2d_bytes_per_s": BATCH_BYTES / 100e-6,
        "kernel_busy_s": 8e-3,
        "overlap_fraction": 3 / 8,
    }
    assert {name: copies.readings[name].value for name in expected} == pytest.approx(expected)
    assert len(copies.timeline["h2d"]) == 3


def test_an_epoch_that_overflows_the_profiler_has_no_bytes_and_a_warning(tmp_path):
    copies = copies_of(tmp_path, [WHOLE] * 2, [WHOLE] * 2, warnings=[captures.DROPPED])

    assert all(isinstance(reading, Unavailable) for reading in copies.readings.values())
    assert "too long for the profiler" in copies.notes[0]
    assert "--feedbench-scale" in copies.notes[0]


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
