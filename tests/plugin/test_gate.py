"""The life of a baseline, through real pytest runs with real workers."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import psutil
import pytest

from feedbench.process.system import core_share
from support.knobs import SIZED, SLOW, add_knobs, outcomes
from support.project import Project

pytestmark = pytest.mark.tensorflow
FEW = ("--feedbench-processes=1", "--feedbench-budget=0s")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = add_knobs(Project(tmp_path_factory.mktemp("first") / "project"))
    options = ("--benchmark-compare", "--benchmark-autosave", "--benchmark-json=b.json", "--benchmark-histogram=h")
    project.result = project.pytest("perf", *options, "--feedbench-processes=2")
    return project


@pytest.fixture
def known(first, project):
    """A project that has a baseline."""
    shutil.copytree(first.root / "reports", project.root / "reports")
    return add_knobs(project)


def baseline_file(project):
    (path,) = (project.root / "reports" / "baselines").glob("*.json")
    return path


@pytest.mark.smoke
def test_the_first_run_says_that_it_is_one_and_becomes_the_baseline(first):
    output = first.result.output
    assert first.result.returncode == 0, output
    assert "First run" in output
    assert "Compared 0 metrics" in output
    assert output.count("no NVIDIA driver") <= 1
    assert "external/" not in output
    assert [case["id"] for case in json.loads(baseline_file(first).read_text())["cases"]] == [SIZED, SLOW]
    assert first.cases()[SIZED]["readings"]["payload_bytes"]["value"] == 64 * 513 * 4
    assert not list(first.scratch.iterdir())


def test_pytest_benchmarks_own_outputs_hold_the_samples(first):
    samples = [seconds for sample in first.cases()[SLOW]["samples"] for seconds in sample["epochs_s"]]
    assert first.document("b.json")["benchmarks"][1]["stats"]["data"] == samples
    assert list(first.root.glob("h*.svg"))
    listed = first.run(sys.executable, "-m", "pytest_benchmark", "--storage", "reports", "compare")
    assert "test_slow" in listed.stdout, listed.output


def test_regressions_fail_their_tests_and_never_become_the_baseline(known):
    before = baseline_file(known).read_bytes()
    known.write("reports/elsewhere/0000_cut.json", '{"feedbench": {')
    options = ("--benchmark-compare", "--benchmark-save=bad", "--junitxml=junit.xml", "--feedbench-processes=3")
    done = known.pytest("perf", *options, env={"DTYPE": "float64", "SLOWER": "40"})
    assert done.returncode == 1, done.output
    assert "Traceback" not in done.output
    assert "bytes doubled" in done.output
    assert done.output.count("left out of the history") == 1
    cases = known.cases()
    assert outcomes(cases[SIZED])["h2d_bytes"] == outcomes(cases[SLOW])["epoch_s"] == "regressed"
    assert cases[SLOW]["verdicts"]["epoch_s"]["low"] > 1
    failures = ElementTree.parse(known.root / "junit.xml").findall(".//failure")
    assert [failure.get("message").split()[1] for failure in failures] == ["REGRESSED"] * 2
    assert baseline_file(known).read_bytes() == before

    assert known.feedbench("compare", "1", "bad").returncode == 1
    assert known.feedbench("accept", "bad").returncode == 0
    assert baseline_file(known).read_bytes() != before


def test_renamed_cases_are_missing_and_one_broken_case_costs_only_itself(known):
    tests = """
        def test_broken(feed):
            feed("knobs.py:broken")

        def test_wrong_target(feed):
            feed("nobs.py:sized")

        def test_renamed(feed):
            feed("knobs.py:sized").gpu_util_percent
            raise AssertionError("an absent reading did not skip")
    """
    known.write("perf/test_feed.py", tests)
    done = known.pytest("--benchmark-compare", "--junitxml=junit.xml", *FEW, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 1
    assert 'return {}["no such key"]' in done.output
    assert "there is no Python file" in done.output
    assert "4 failed, 1 skipped" in done.output
    assert len(ElementTree.parse(known.root / "junit.xml").findall(".//failure")) == 4
    cases = known.cases()
    assert outcomes(cases[SIZED]) == outcomes(cases[SLOW]) == {"epoch_s": "missing"}
    assert cases["perf/test_feed.py::test_renamed"]["status"] == "measured"


@pytest.mark.skipif(core_share() < 2, reason="two workers need two cores")
def test_two_workers_give_the_same_counts_and_fail_on_the_same_bytes(first, known):
    storage = f"--benchmark-storage={known.root / 'reports'}"  # Outside the working folder, as on many CI runners.
    done = known.pytest(
        "-n", "2", "--benchmark-compare", storage, *FEW, env={"DTYPE": "float64"}, cwd=known.root / "perf"
    )
    assert done.returncode == 1, done.output
    assert "1 failed, 1 passed" in done.output
    assert "TIMES WERE NOT COMPARED" in done.output
    assert known.document()["hardware"]["cores"] == core_share() // 2
    cases = known.cases()
    assert list(cases) == list(first.cases())
    for name in ("examples", "steps", "payload_bytes", "h2d_bytes"):
        assert cases[SLOW]["readings"][name] == first.cases()[SLOW]["readings"][name]
    assert (outcomes(cases[SIZED])["h2d_bytes"], outcomes(cases[SIZED])["epoch_s"]) == ("regressed", "not-measured")


def test_disabled_benchmarks_run_one_epoch_and_judge_nothing(known):
    before = known.document()
    done = known.pytest("--benchmark-disable", env={"DTYPE": "float64"})
    assert (done.returncode, "2 passed" in done.output) == (0, True), done.output
    assert known.document() == before


def test_a_fault_is_shown_and_fails_only_when_asked(project):
    project.add_known_pipelines()
    tests = """
        def test_wide(feed): feed("pipelines.py:float64", model="pipelines.py:model")
        def test_frozen(feed): feed("pipelines.py:shuffle_then_cache")
    """
    project.write("test_faults.py", tests)
    done = project.pytest("--feedbench-fail-on=frozen-shuffle", "--benchmark-compare", *FEW)
    assert "FAILED test_faults.py::test_frozen" in done.output
    assert "1 failed, 1 passed" in done.output
    assert "test_wide  wide-dtype" in done.output
    assert not (project.root / "reports" / "baselines").exists()
    assert project.document()["failed_tests"] == ["test_faults.py::test_frozen"]
    assert project.feedbench("merge", "reports/latest.json").returncode == 1
    assert not (project.root / "reports" / "baselines").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_baseline_process_or_temporary_file(project, number):
    tests = 'def test_one(feed): feed("knobs.py:sized")\ndef test_two(feed): feed("knobs.py:stuck", writable=["."])'
    add_knobs(project).write("perf/test_feed.py", tests)
    start = ["pytest"] if number == signal.SIGINT else ["feedbench", "run", "perf"]
    command = [sys.executable, "-m", *start, "--benchmark-save=cut", *FEW]
    # A job that a shell put in the background ignores SIGINT, and so would its children.
    options = {"stdout": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=project.root, env=project.env, text=True, **options) as running:
        while not (project.root / "stuck").exists():
            assert running.poll() is None
            time.sleep(0.1)
        family = psutil.Process(running.pid).children(recursive=True)
        running.send_signal(number)
        output = running.communicate(timeout=60)[0]
    assert running.returncode not in (0, 1)
    assert "it did not finish" in output
    assert not psutil.wait_procs(family, timeout=5)[1]
    assert not list(project.scratch.iterdir())
    assert not (project.root / "reports" / "baselines").exists()
    assert [case["status"] for case in project.cases().values()] == ["measured"]


def test_a_suite_that_is_interrupted_between_its_rounds_shows_what_it_has(project):
    command = [sys.executable, "-m", "feedbench", "run", "-k", "generator", "--feedbench-size=smoke"]
    options = {"stdout": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    options["start_new_session"] = True
    with subprocess.Popen(
        [*command, "--feedbench-processes=50"], cwd=project.root, env=project.env, text=True, **options
    ) as running:
        assert any("Round 2 of 50" in line for line in running.stdout)
        os.killpg(running.pid, signal.SIGINT)  # As a terminal does.
        output = running.communicate(timeout=60)[0]

    assert running.returncode not in (0, 1)
    assert "from_generator/step" in output
    assert not project.document()["complete"]
    assert project.cases()["generator/from_generator/step"]["readings"]["epoch_s"]["value"] > 0
