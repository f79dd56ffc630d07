"""The DALI cases as they are measured, with the real library."""

import pytest

from feedbench.doctor.self_check import examine
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from support.measuring import shipped

pytestmark = [pytest.mark.dali, pytest.mark.tensorflow]


@pytest.mark.parametrize(
    ("case_id", "devices"), [("images/dali_host_sharded/step", 2), ("images/dali_host_iterator/step", 8)]
)
def test_each_device_is_sent_its_shard(pool, side, monkeypatch, case_id, devices):
    if pool.describe(side).gpus:
        pytest.skip("this counts on logical devices; set CUDA_VISIBLE_DEVICES=-1")
    monkeypatch.setattr(pool, "devices", devices)
    measurement = Measurement(prepare(pool, side, shipped(case_id, devices=devices), seeded=True))

    measurement.count_copies()

    share = measurement.prepared.scan.payloads_bytes[-1] / devices
    sent = dict(measurement.copies.readings["h2d_bytes"].per_device)
    assert sent == pytest.approx({f"/CPU:{index + 1}": share for index in range(devices)}, rel=0.02)


@pytest.mark.parametrize("case_id", ["images/dali_host/fit", "conv/dali/fit"])
def test_the_next_run_is_not_taken_for_other_data(pool, side, case_id):
    first, second = (Measurement(prepare(pool, side, shipped(case_id), seeded=True)).prepared.scan for _ in range(2))

    assert first.checksum == second.checksum
    assert (first.checksum is not None) == case_id.startswith("conv")


def test_doctor_names_dali_and_sends_a_batch_through_it(pool, side):
    checkup = examine(pool, side)

    assert checkup.found["dali"] == pool.describe(side).environment["dali"]
    assert [check.outcome for check in checkup.checks if check.name == "DALI"] == ["right"]
