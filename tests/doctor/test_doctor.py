import json

import pytest

from feedbench import cli
from feedbench.doctor import expectations
from feedbench.doctor.render import doctor_document
from feedbench.doctor.self_check import examine
from feedbench.model.reading import Unavailable
from support import nvml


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
