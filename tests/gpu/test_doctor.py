import json

import pytest

from feedbench import cli
from feedbench.doctor import expectations
from feedbench.doctor.render import doctor_document, doctor_text
from feedbench.doctor.self_check import BATCH_BYTES, BATCHES, examine
from feedbench.model.reading import Unavailable
from support import captures, nvml
from support.nvml import Card

SENT = captures.ended(captures.training(BATCHES, BATCH_BYTES))
IDLE, BUSY = Card(util_percent=0, watts=60), Card(util_percent=99, watts=400)


def outcomes(found):
    return {check.name: check.outcome for check in found.checks if check.name != "DALI"}


@pytest.mark.tensorflow
def test_a_healthy_machine_passes_every_check_on_every_gpu(two_gpus):
    machine, pool = two_gpus
    machine.shows(*[IDLE] * 3, busy=[BUSY] * 3)
    machine.profiles(SENT, SENT)

    found = examine(pool, machine.side)

    assert list(outcomes(found).values()) == ["right"] * 12, doctor_text(found)
    assert found.found["device"] == f"Stand-in GPU at {nvml.bus_id(2)}, Stand-in GPU at {nvml.bus_id(0)}"
    assert (found.found["driver"], found.found["nvml"]) == (nvml.DRIVER, f"12.{nvml.DRIVER}")
    assert not found.red


@pytest.mark.tensorflow
def test_each_wrong_reading_comes_with_its_fix(two_gpus):
    machine, pool = two_gpus
    shared = Card(util_percent=60, watts=60)
    machine.shows(nvml.MIG, IDLE, shared, busy=[nvml.MIG, IDLE, BUSY])
    machine.profiles([], [], errors=[captures.NO_PERMISSION])

    found = examine(pool, machine.side)

    wrong = {check.name: check.fix for check in found.checks if check.outcome == "wrong"}
    assert "NVreg_RestrictProfilingToAdminUsers" in wrong["H2D bytes (CUPTI)"]
    assert "nvidia-smi" in wrong["/GPU:0 idle period (NVML)"]
    assert "MIG" in wrong["/GPU:1 busy period (NVML)"]
    assert outcomes(found)["/GPU:0 busy period (NVML)"] == "right"
    assert outcomes(found)["/GPU:1 memory (NVML)"] == "not-checked"
    assert found.red
    assert doctor_text(found).count("Fix: ") == len(wrong)
    assert max(map(len, doctor_text(found).splitlines())) <= 100


@pytest.mark.slow
@pytest.mark.tensorflow
def test_without_a_gpu_the_logical_count_is_checked_and_nothing_is_wrong(project):
    done = project.feedbench("doctor", "--json", "out/doctor.json", env={"CUDA_VISIBLE_DEVICES": "-1"})

    assert done.returncode == 0, done.output
    assert "RIGHT        H2D bytes (logical device): 4,194,304 bytes seen of 4,194,304 sent" in done.stdout
    document = project.document("out/doctor.json")
    assert set(document["found"]) >= {"device", "driver", "cupti", "nvml", "dali"}
    assert all(entry["value"] or entry["reason"] for entry in document["found"].values())
    assert [check["outcome"] for check in document["checks"][:2]] == ["right", "not-checked"]
    assert not list(project.scratch.iterdir())


@pytest.mark.tensorflow
def test_a_gpu_that_tensorflow_does_not_see_is_a_fault(pool, side, tmp_path, monkeypatch):
    if pool.describe(side).gpus:
        pytest.skip("TensorFlow sees a GPU here")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    with nvml.loaded(nvml.build(tmp_path)):
        found = examine(pool, side)

    first = json.loads(json.dumps(doctor_document(found)))["checks"][0]
    assert (first["name"], first["outcome"]) == ("GPU", "wrong")
    assert "tensorflow[and-cuda]" in first["fix"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--python", "/no/such/python"], "no Python at"), (["--devices", "0"], "from 1 to"), (["--json", "."], "folder")],
)
def test_bad_arguments_are_refused_at_once(arguments, message, capsys):
    assert cli.main(["doctor", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        (expectations.check_bytes("", 1_000_400, 1_000_000), "right"),
        (expectations.check_bytes("", 999_999, 1_000_000), "wrong"),
        (expectations.check_bytes("", 2_000_000, 1_000_000), "wrong"),
        (expectations.check_bytes("", Unavailable("no capture"), 1_000_000), "wrong"),
        (expectations.check_busy("", 69), "wrong"),
        (expectations.check_busy("", 200), "wrong"),
        (expectations.check_idle("", 15), "right"),
        (expectations.check_memory("", 10, 11), "wrong"),
        (expectations.check_power("", 70, 70), "wrong"),
        (expectations.check_power("", 70, Unavailable("no counter")), "not-checked"),
    ],
)
def test_a_reading_is_right_only_within_its_bounds(check, outcome):
    assert check.outcome == outcome
    assert bool(check.fix) == (outcome == "wrong")
