"""The commands that measure, with real workers."""

import json
import os
import sys

import pytest

from support.knobs import PIPELINES, SLOW, add_knobs, outcomes

pytestmark = pytest.mark.tensorflow


def git(project, *arguments):
    done = project.run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments)
    assert done.returncode == 0, done.output
    return done.stdout.strip()


def commit(project, measurement, delay_s="0.004"):
    project.write("perf/knobs.py", PIPELINES.replace("DELAY_S = 0.004", f"DELAY_S = {delay_s}  # {measurement}"))
    project.write(".gitignore", "reports\ncache\n__pycache__\n*.json\n")
    git(project, "add", "-A")
    git(project, "commit", "-m", measurement)
    return git(project, "rev-parse", "HEAD")


@pytest.fixture
def repository(project):
    git(add_knobs(project), "init")
    project.env["FEEDBENCH_CACHE"] = str(project.root / "cache")
    return project


@pytest.mark.idle
def test_versus_judges_each_side_against_the_first(project):
    sides = ("env:SLOWER=1", "env:SLOWER=1", "env:SLOWER=100", "env:SLOWER=nonsense")
    done = add_knobs(project).feedbench("versus", *sides, "--json=out.json", "--budget=40s", "--", SLOW)
    assert done.returncode == 1, done.output
    first, same, slow, broken = project.document("out.json")["cases"]
    assert (first["verdicts"], same["side"]) == ({}, "env:SLOWER=1 (2)")
    assert "regressed" not in outcomes(same).values()
    assert (outcomes(slow)["epoch_s"], slow["verdicts"]["epoch_s"]["basis"]) == ("regressed", "turns")
    assert "SLOWER=100" in slow["cause"]
    assert broken["status"] == "failed"
    assert not (project.root / "reports" / "latest.json").exists()


def test_a_side_imports_what_the_project_puts_on_the_path_and_says_how_to_add_the_rest(project):
    project.write("pytest.ini", "[pytest]\npythonpath = python")
    project.write("python/ours.py", "import os, importlib\nimportlib.import_module(os.environ['NEEDS'])")
    project.write("python/knobs.py", "\n    import ours" + PIPELINES)
    project.write("perf/test_feed.py", 'def test(feed): feed("knobs:sized")')
    done = project.feedbench("versus", "env:NEEDS=absent", "env:NEEDS=json", "--", "perf")
    missing_requirements, able = project.document("reports/versus.json")["cases"]
    assert (done.returncode, missing_requirements["status"], able["status"]) == (1, "failed", "measured"), done.output
    assert "No module named '<hidden>'. Install it on this side (for a version, write" in missing_requirements["reason"]
    assert "No module named 'absent'" in done.output
    assert able["verdicts"]["epoch_s"]["note"] == "the first side could not run it"


@pytest.mark.idle
def test_bisect_names_the_commit_and_steps_over_a_broken_one(repository):
    good = commit(repository, "start")
    broken = commit(repository, "typo", "0.004 +")
    last_good = commit(repository, "mend")
    first_bad = commit(repository, "wait longer", "0.3")
    repository.write("perf/knobs.py", "uncommitted work")
    done = repository.feedbench("bisect", good, "HEAD", "--json=out.json", "--budget=15s", "--", "-k", "slow")
    assert done.returncode == 1, done.output
    assert "First bad: " + git(repository, "log", "-1", "--format=%h %s") in done.output
    found = repository.document("out.json")["bisect"]
    assert (found["last_good"], found["first_bad"]) == (f"git:{last_good}", f"git:{first_bad}")
    assert f"git:{broken}" not in found["skipped"]
    assert (repository.root / "perf" / "knobs.py").read_text() == "uncommitted work"


@pytest.mark.idle
def test_nightly_confirms_in_turns_writes_the_reports_and_accepts(repository):
    repository.env["GITHUB_STEP_SUMMARY"] = str(repository.root.parent / "job.md")
    night = ("nightly", SLOW, "--storage", "reports/a b", "--feedbench-processes=2")
    commit(repository, "start")
    assert repository.feedbench(*night).returncode == 0
    commit(repository, "wait longer", "0.1")
    done = repository.feedbench(*night)
    assert done.returncode == 1, done.output
    assert repository.cases("reports/a b/latest.json")[SLOW]["cause"].startswith(
        "confirmed by an interleaved comparison"
    )
    store = repository.root / "reports" / "a b"
    assert "confirmed by an interleaved comparison" in (store / "report.html").read_text()
    assert (store / "summary.md").read_text() in (repository.root.parent / "job.md").read_text()
    assert all((store / name).stat().st_size for name in ("junit.xml", "readings.csv", "chart.json"))

    assert repository.feedbench(*night, "--accept").returncode == 0
    (baseline,) = (store / "baselines").iterdir()
    assert json.loads(baseline.read_text())["label"].startswith("0003")
    assert repository.feedbench(*night, "--feedbench-size=huge").returncode == 2
    assert not (store / "report.html").exists()


@pytest.mark.idle
def test_a_change_in_the_arguments_of_feed_is_not_blamed_on_the_machine(repository):
    def night(slower):
        test = f'def test(feed): feed("knobs.py:slow", params={{"by": {slower}}}, limits={{"time": "200%"}})'
        repository.write("perf/test_feed.py", test)
        commit(repository, f"wait {slower} times as long")
        return repository.feedbench("nightly", "perf", "--feedbench-processes=2")

    assert night(1).returncode == 0
    done = night(30)
    assert done.returncode == 1, done.output
    assert "not confirmed, because the interleaved comparison could not undo the arguments of feed" in done.output
    assert "outside code and packages" not in done.output


def test_the_shipped_suite_runs_from_any_folder_and_checks_the_reference_counts(project):
    project.write("conftest.py", "raise RuntimeError('this folder is none of its business')")
    done = project.feedbench("run", "-k", "records/resident/", "--feedbench-size=smoke", "--benchmark-compare")
    assert done.returncode == 0, done.output
    assert "with the built-in reference counts" in done.output
    assert outcomes(project.cases()["records/resident/graph"])["examples"] == "unchanged"


def test_list_says_what_cannot_run_and_why(project):
    assert project.feedbench("list", "--json=out.json", env={"CUDA_VISIBLE_DEVICES": ""}).returncode == 0
    cases = project.cases("out.json")
    assert sum(case["runnable"] for case in cases.values()) >= 36
    assert "needs an NVIDIA GPU" in cases["images/dali_gpu/fit"]["reason"]


@pytest.mark.versions
@pytest.mark.skipif("FEEDBENCH_TEST_PYTHON" not in os.environ, reason="needs the oldest TensorFlow beside the newest")
def test_versus_finds_the_slowdown_of_one_step_epochs_and_names_keras(project):
    project.add_known_pipelines()
    project.write(
        "test_one.py", 'def test(feed): feed("pipelines.py:one_step_arrays", "pipelines.py:model", batch_size=32)'
    )
    done = project.feedbench("versus", os.environ["FEEDBENCH_TEST_PYTHON"], sys.executable, "--", "test_one.py")
    case = project.document("reports/versus.json")["cases"][1]
    assert (done.returncode, outcomes(case)["epoch_s"]) == (1, "regressed")
    assert "tensorflow 2.15" in case["cause"]
    assert "keras 2.15" in case["cause"]
