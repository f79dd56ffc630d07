"""Whole commands, as a user with a GPU runs them."""

import json
import re
import shutil
import sys

import pytest

from feedbench.process.system import core_share
from support import nvml
from support.measuring import DATA
from support.nvml import Card
from support.project import ROOT

STEPS, BATCH_BYTES = 4, 2**18
QUICKLY = ("--feedbench-processes=2", "--feedbench-budget=1ms")


@pytest.fixture
def project(project, machine):
    project.env |= machine.environment
    project.env.pop("CUDA_VISIBLE_DEVICES", None)
    project.write("conftest.py", "from feedbench import nvml\nnvml.WINDOW_S = 0.15\n")
    project.write(
        "pipelines.py",
        f"""
        import os, time
        import numpy as np

        class Slow:
            def __init__(self, wait_s):
                self.wait_s = wait_s

            def __iter__(self):
                for _ in range({STEPS}):
                    time.sleep(self.wait_s)
                    yield np.ones((1, {BATCH_BYTES // 4}), np.float32)

        def batches(wait):
            return Slow(float(os.environ.get(wait, 0.001)))
        """,
    )
    # No time may fail a test here, so that a failure is utilisation's alone.
    project.write(
        "test_feeding.py",
        """
        import pytest

        @pytest.mark.parametrize("name", ["IDLER", "FASTER"])
        def test_input(feed, name):
            limits = {"first_epoch_s": "9000%", "floor_s": "9000%"} | ({"epoch_s": "9000%"} if name == "IDLER" else {})
            feed("pipelines.py:batches", loop="step", params={"wait": name}, name=name.lower(), limits=limits)
        """,
    )
    return project


def test_a_drop_in_utilisation_fails_the_gate_unless_the_epoch_got_faster(project, machine):
    options = (f"--feedbench-python={machine.python}", "--feedbench-require=gpu", *QUICKLY)
    first = project.pytest(*options, "--benchmark-save=before", env={"FASTER": "0.06"})
    assert first.returncode == 0, first.output

    machine.shows(*[Card(util_percent=45)] * 3)
    second = project.pytest(*options, "--benchmark-compare", "--feedbench-captures=kept", env={"IDLER": "0.02"})

    assert second.returncode == 1, second.output
    assert "1 failed, 1 passed" in second.stdout
    idler, faster = project.cases()["idler"], project.cases()["faster"]
    assert idler["readings"]["h2d_bytes"] == {"value": STEPS * BATCH_BYTES, "method": "cupti"}
    assert idler["verdicts"]["h2d_bytes"]["outcome"] == "unchanged"
    assert [name for name, one in idler["verdicts"].items() if one["outcome"] == "regressed"] == ["gpu_util_percent"]
    assert faster["verdicts"]["gpu_util_percent"]["note"] == "lower, but the epoch got faster"
    assert re.search(r"^REGRESSED +idler +GPU busy 90% -> 45%", second.stdout, re.MULTILINE)
    assert re.search(r"^idler .* 1\.05 MB +0% .* 45%", second.stdout, re.MULTILINE)
    assert "NVML says that the GPU was 45% busy" in second.stdout
    assert "not checked" not in second.stdout

    assert project.feedbench("trace", "kept/idler.xplane.pb", "--json", "trace.json").returncode == 0
    assert project.document("trace.json")["total"]["h2d_count"] == STEPS


def test_versus_judges_two_sides_on_one_gpu_and_compares_no_time_with_a_side_without_it(project, machine):
    shutil.copy(machine.python, project.root / "same")
    project.env["LD_LIBRARY_PATH"] = str(nvml.build(project.root / "only nvml"))
    nvml.steer(project.root / "only nvml", *[Card()] * 3)
    sides = (machine.python, "./same", sys.executable)

    done = project.feedbench("versus", *sides, "--", ".", "-k", "IDLER", *QUICKLY)

    assert done.returncode == 0, done.output
    assert "TIMES WERE NOT COMPARED" in done.output
    _, same, without = (case["verdicts"] for case in project.document("reports/versus.json")["cases"])
    assert {same[name]["outcome"] for name in ("epoch_s", "h2d_bytes", "gpu_util_percent")} == {"unchanged"}
    assert (without["epoch_s"]["outcome"], without["examples"]["outcome"]) == ("not-measured", "unchanged")
    assert "sees no GPU" in without["epoch_s"]["note"]


@pytest.mark.skipif(core_share() < 2, reason="two workers need two cores")
def test_each_xdist_worker_gets_a_gpu_of_its_own(project, machine):
    done = project.pytest(f"--feedbench-python={machine.python}", "--feedbench-require=gpu", "-n", 2, *QUICKLY)

    assert done.returncode == 0, done.output
    assert {call["visible"] for call in machine.calls("train")} == {nvml.uuid(0), nvml.uuid(1)}


def test_diagnose_finds_an_uploaded_dataset_and_measures_a_device_prefetch(project, machine):
    shutil.copy(DATA / "gpu_inputs.py", project.root)
    target = ("gpu_inputs.py:plain_slices", "--model", "gpu_inputs.py:dense_model")

    done = project.feedbench("diagnose", *target, "--python", machine.python, "--json", "found.json")

    assert done.returncode == 0, done.output
    (case,) = project.document("found.json")["cases"]
    findings, remedies = (
        {each["code"]: each for each in case["findings"]},
        {each["name"].rpartition(" + ")[2]: each for each in case["remedies"]},
    )
    assert "keeps 2,101,248 bytes of arrays on the GPU" in findings["dataset-on-device"]["message"]
    assert 'prefetch_to_device("/GPU:0", 2)' in remedies["device prefetch"]["code"]
    assert "speedup" in remedies["device prefetch"], "the remedy did not run"
    assert not case.get("unchecked")


def test_the_report_for_the_project_holds_doctor_and_the_tests_without_private_names(project, machine):
    variables = {"FEEDBENCH_TEST_PYTHON": str(machine.python), "CUDA_VISIBLE_DEVICES": nvml.uuid(0)}
    script = (sys.executable, ROOT / "proof" / "gpu_report.py", "sent.json")

    done = project.run(*script, "-k", "forked_worker or two_gpus", env=variables)

    report = project.document("sent.json")
    assert (done.returncode, report["doctor"]["status"]) == (1, 1)  # The stand-in's GPU is never idle.
    assert "Stand-in GPU" in report["doctor"]["found"]["device"]["value"]
    assert {test["outcome"] for test in report["tests"]["results"]} == {"passed", "skipped"}
    assert str(ROOT) not in json.dumps(report)
    assert "no NVIDIA GPU is visible" in project.run(*script, env={"CUDA_VISIBLE_DEVICES": "-1"}).stderr
