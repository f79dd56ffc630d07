"""From a capture and the NVML stand-in to readings, verdicts and the table, through real pytest runs."""

import re
import sys

import pytest

from support.captures import ended, training
from support.nvml import Card
from support.pretend import PretendMachine

pytestmark = pytest.mark.tensorflow

STEPS, BATCH_BYTES = 4, 2**18


@pytest.fixture
def machine(project, tmp_path):
    project.write("conftest.py", "from feedbench import nvml\nnvml.WINDOW_S = 0.3\n")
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
            return Slow(float(os.environ[wait]))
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
    return PretendMachine(tmp_path / "machine")


@pytest.mark.slow
def test_a_drop_in_utilisation_fails_the_gate_unless_the_epoch_got_faster(project, machine):
    def run(*options, **waits_s):
        common = [f"--feedbench-python={machine.python}", "--feedbench-require=gpu", "--feedbench-processes=2"]
        waits = {name: str(wait_s) for name, wait_s in waits_s.items()}
        return project.pytest(*common, "--feedbench-budget=1ms", *options, env=machine.environment | waits)

    machine.profiles(ended(training(STEPS, BATCH_BYTES, overlapped=True)))
    machine.shows(Card(util_percent=90))
    first = run("--benchmark-save=before", IDLER=0.001, FASTER=0.06)
    assert first.returncode == 0, first.output

    machine.shows(Card(util_percent=45))
    second = run("--benchmark-compare", "--feedbench-captures=kept", IDLER=0.02, FASTER=0.001)

    assert second.returncode == 1, second.output
    assert "1 failed, 1 passed" in second.stdout
    idler, faster = project.cases()["idler"], project.cases()["faster"]
    assert idler["readings"]["h2d_bytes"] == {"value": STEPS * BATCH_BYTES, "method": "cupti"}
    assert idler["readings"]["overlap_fraction"]["value"] == 1
    assert idler["verdicts"]["h2d_bytes"]["outcome"] == "unchanged"
    assert [name for name, one in idler["verdicts"].items() if one["outcome"] == "regressed"] == ["gpu_util_percent"]
    assert faster["verdicts"]["gpu_util_percent"]["note"] == "lower, but the epoch got faster"
    assert re.search(r"^REGRESSED +idler +GPU busy 90% -> 45%", second.stdout, re.MULTILINE)
    assert re.search(r"^idler .* 1\.05 MB .* 100% +45%", second.stdout, re.MULTILINE)
    assert "NVML says that the GPU was 45% busy" in second.stdout
    assert "not checked" not in second.stdout

    assert "MemcpyH2D" in (project.root / "kept" / "idler.trace.json").read_text()
    assert project.feedbench("trace", "kept/idler.xplane.pb", "--json", "trace.json").returncode == 0
    assert project.document("trace.json")["total"]["h2d_count"] == STEPS


@pytest.mark.slow
def test_turns_compare_no_time_with_a_side_that_does_not_see_the_gpu(project, machine):
    machine.profiles(ended(training(STEPS, BATCH_BYTES, overlapped=True)))
    machine.shows(Card(util_percent=90))
    variables = machine.environment | {"FASTER": "0.001"}
    done = project.feedbench("versus", machine.python, sys.executable, "--", ".", "-k", "FASTER", env=variables)

    assert "TIMES WERE NOT COMPARED" in done.output
    verdicts = project.document("reports/versus.json")["cases"][1]["verdicts"]
    assert (verdicts["epoch_s"]["outcome"], verdicts["examples"]["outcome"]) == ("not-measured", "unchanged")
    assert "sees no GPU" in verdicts["epoch_s"]["note"]
