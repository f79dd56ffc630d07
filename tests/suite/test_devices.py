"""MultiDeviceIterator and MirroredStrategy on several logical devices."""

import re

import pytest

from feedbench.model.reading import CORRECTED_IN
from support.measuring import counted, measured, mirrored_copies, pipeline, shipped, trained

pytestmark = pytest.mark.tensorflow

CONV_EXAMPLE_BYTES = (10 * 10 * 8 + 8 * 8 * 8) * 8


@pytest.fixture(params=[pytest.param(2, marks=pytest.mark.versions), 8])
def devices(request, pool, side, monkeypatch):
    if pool.describe(side).gpus:
        pytest.skip("logical devices stand in only where there is no GPU; set CUDA_VISIBLE_DEVICES=-1")
    monkeypatch.setattr(pool, "devices", request.param)
    return request.param


def shards_in(folder):
    return {file.name: [int(row) for row in re.findall(r"\d+", file.read_text())] for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("input", "model", "options"),
    [
        ("across_devices", "recorder", {"loop": "step", "replicas": True}),
        ("numbered", "mirrored_recorder", {}),
    ],
    ids=["multi_device", "mirrored"],
)
def test_shards_are_disjoint_and_complete(pool, side, devices, tmp_path, input, model, options):
    # The last batch is short, and there are more batches than devices but not a multiple of them.
    params, model_params = {"rows": 163, "batch": 16}, {"folder": str(tmp_path)}
    options = {**options, "writable": [tmp_path]}
    sharded = pipeline(f"shards:{input}", f"shards:{model}", params=params, model_params=model_params, **options)

    assert trained(pool, side, sharded) == [(11, 163)] * 2

    shards = shards_in(tmp_path)
    assert sorted(shards) == [f"CPU:{index + 1}" for index in range(devices)]
    assert sorted(row for shard in shards.values() for row in shard) == sorted(2 * list(range(163)))
    assert sum(len(set(shard)) for shard in shards.values()) == 163
    assert max(map(len, shards.values())) - min(map(len, shards.values())) <= 2 * 16


def test_a_multi_device_iterator_sends_each_device_its_own_batches(pool, side, devices):
    survey, copies = counted(pool, side, shipped("generator/multi_device/step", devices=devices))

    assert survey.on_device_fraction == 1
    assert_shared_evenly(copies["h2d_bytes"], 8 * 100 * 100 * 8, devices)


def test_mirrored_strategy_sends_each_device_its_part_of_every_batch(pool, side, devices):
    case = measured(pool, side, shipped("conv/mirrored/fit", devices=devices), copies=True)

    examples, steps = {2: (40, 3), 8: (128, 8)}[devices]
    assert (case.value("examples"), case.value("steps")) == (examples, steps)
    assert_shared_evenly(
        case.readings["h2d_bytes"], mirrored_copies(pool, side) * examples * CONV_EXAMPLE_BYTES, devices
    )
    assert case.value("floor_s") > 0
    assert {case.readings[name].since for name in ("epoch_s", "floor_s", "h2d_bytes")} == {CORRECTED_IN}


def assert_shared_evenly(reading, payload_bytes, devices):
    by_device = dict(reading.per_device)
    assert by_device == {f"/CPU:{n + 1}": pytest.approx(payload_bytes / devices, rel=0.01) for n in range(devices)}
    assert reading.value == sum(by_device.values())
