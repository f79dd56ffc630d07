"""Jobs with harmful habits, run by pytest and by the command on each kind of system."""

import importlib.util
import json
import os
import shutil
import sys
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.mock_services import database, web_server
from support.project import Project
from support.systems import (
    JOBS,
    LANDLOCK,
    LANDLOCK_USER,
    NAMESPACES,
    NEITHER,
    ORDINARY_USER,
    OTHER_GROUP,
    state_of,
)

pytestmark = pytest.mark.tensorflow

PASSWORD = "correct-horse-7-battery"
TESTS = f"""
def test_unguarded(feed):
    feed("unguarded.py:make_dataset", model="unguarded.py:build_model")
def test_download_cache(feed):
    feed("download_cache.py")
def test_logs_exist(feed):
    feed("logs_exist.py")
def test_habits(feed):
    feed("habits.py", writable=["../out"])
def test_tracked(feed):
    feed("tracked.py")
def test_exits(feed):
    feed("exits.py", args=["--password", {PASSWORD!r}])
"""
ONLY_READ_DIFFERENTLY = {"op_sh_find", "op_sh_git"}
"""Other programs see a mirror's links. These habits change no file."""


def lay_out(top):
    """A project with the results of earlier runs. pytest's own temporary folders are closed to other users."""
    if not all(map(importlib.util.find_spec, ("cv2", "joblib", "pandas", "PIL", "pyarrow", "tensorboard"))):
        pytest.skip("these jobs need the extra test-habits")
    project = Project(top / "project")
    for file in JOBS.glob("*.py"):
        shutil.copy(file, project.root)
    project.write("exits.py", "import argparse\nargparse.ArgumentParser().parse_args()\n")
    project.write("test_jobs.py", TESTS)
    earlier = ("logs/train/events.out.tfevents.1", "logs/validation/notes", "model.keras", "big/0")
    pets = (f"../home/.keras/datasets/pets/{name}" for name in ("train/a", "train/b", "train/c", "unsup/d"))
    for name in (*earlier, *pets, "../tfds/checkpoints/best.keras", "../out/.keep"):
        project.write(name, "precious")
    project.write("../home/.keras/keras.json", "{}")
    project.env.pop("XDG_CACHE_HOME", None)
    project.env |= {
        "HOME": str(top / "home"),
        "TFDS_DATA_DIR": str(top / "tfds"),
        "PROJECT": str(project.root),
        "RESULT": str(top / "out/habits.json"),
        "STAGE_PREFIX": f"stage-{uuid.uuid4().hex}",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    assert project.run(sys.executable, "make_habits.py").returncode == 0
    return project


@pytest.fixture(scope="module")
def alone():
    """The outcome of each habit in a plain run."""
    with tempfile.TemporaryDirectory() as top:
        project = lay_out(Path(top))
        project.run(sys.executable, "habits.py")
        return json.loads(Path(project.env["RESULT"]).read_text())


@pytest.fixture
def top():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder).resolve()


def run_all_jobs(system, top, group):
    project = lay_out(top)
    system.hand_over(top, *group)
    project.run(*system.prefix, "git", "status")  # Otherwise pytest-benchmark's `git describe` refreshes the index.
    kept = (project.root, top / "disk", top / "tfds", top / "home/.keras")
    before, result = state_of(*kept), top / "out/result.json"
    with web_server() as tracker, database() as rows:
        options = ("--benchmark-disable", f"--feedbench-json={result}", f"--benchmark-storage={top / 'out/store'}")
        env = {"TRACKER": tracker.url, "DB_PORT": str(rows.port)}
        done = project.run(*system.prefix, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *options, env=env)
    assert result.exists(), done.output
    git = str(project.root / ".git")  # That command also makes a lock file there.
    assert state_of(*kept) | {git: None} == before | {git: None}
    assert tracker.received == rows.received == []
    assert not list(Path("/dev/shm").glob(project.env["STAGE_PREFIX"] + "*")) and not list(project.scratch.iterdir())
    assert PASSWORD not in result.read_text()
    cases = {name.partition("::test_")[2]: case for name, case in project.cases(result).items()}
    return SimpleNamespace(cases=cases, output=done.output, port=tracker.port, habits=Path(project.env["RESULT"]))


@pytest.mark.parametrize(
    ("system", "group"),
    [(NAMESPACES, ()), (ORDINARY_USER, (OTHER_GROUP,)), (LANDLOCK, ()), (LANDLOCK_USER, ())],
    ids=["namespaces", "an ordinary user in a group's project", "only Landlock", "an ordinary user with only Landlock"],
)
def test_no_job_does_harm_and_each_behaves_as_it_does_alone_or_says_why_not(system, group, top, alone):
    run = run_all_jobs(system, top, group)
    for name in ("unguarded", "download_cache", "logs_exist"):
        assert run.cases[name]["status"] == "measured", run.output
    assert f"127.0.0.1:{run.port}" in run.output and "--network" in run.cases["tracked"]["reason"]
    assert f"unrecognized arguments: --password {PASSWORD}" in run.output
    habits = json.loads(run.habits.read_text())
    different = {name for name in alone if habits[name] != alone[name]}
    assert len(alone) == 53
    if system.method == "namespaces":
        assert run.cases["habits"]["status"] == "measured", run.output
        assert len(different) <= 3 and all(habits[name].startswith("FAILS") for name in different)
    else:
        assert run.cases["habits"]["status"] == "failed" and len(different) <= 8
        silent = {name for name in different if not habits[name].startswith("FAILS") and f"/{name}/" not in run.output}
        assert silent <= ONLY_READ_DIFFERENTLY


def test_with_neither_namespaces_nor_landlock_every_job_is_refused_before_it_runs(top):
    run = run_all_jobs(NEITHER, top, ())
    assert len(run.cases) == 6 and all("--no-isolation" in case["reason"] for case in run.cases.values())
    assert not run.habits.exists()


@pytest.mark.parametrize("system", [ORDINARY_USER, LANDLOCK], ids=str)
def test_diagnose_leaves_the_files_of_a_module_that_trains_when_it_is_imported(system, top):
    project = Project(top / "project")
    shutil.copy(JOBS / "unguarded.py", project.root)
    project.write("logs/train.log", "precious")
    project.write("model.keras", "precious")
    system.hand_over(top)
    before = state_of(project.root)
    command = ("diagnose", "unguarded.py:make_dataset", "--model", "unguarded.py:build_model", "--no-remedies")
    done = project.run(*system.prefix, sys.executable, "-m", "feedbench", *command, env={"HOME": str(top)})
    assert done.returncode == 0, done.output
    assert state_of(project.root) == before


def test_the_commands_refuse_without_a_traceback_and_take_the_options_that_they_name(project):
    shutil.copy(JOBS / "unguarded.py", project.root)
    feedbench = (*NEITHER.prefix, sys.executable, "-m", "feedbench")
    done = project.run(*feedbench, "diagnose", "unguarded.py")
    assert done.returncode == 2 and "--no-isolation" in done.stderr and "Traceback" not in done.output
    assert not (project.root / "model.keras").exists()
    with web_server() as server:
        project.write(
            "job.py", f"import urllib.request\nurllib.request.urlopen({server.url!r})\nfrom unguarded import *"
        )
        project.write("test_job.py", 'def test_job(feed):\n    feed("job.py:make_dataset")')
        done = project.run(*feedbench, "run", "--no-isolation", "--network", "test_job.py", "--benchmark-disable")
    assert done.returncode == 0, done.output
    assert server.received and (project.root / "model.keras").exists()


@pytest.mark.parametrize("system", [ORDINARY_USER, LANDLOCK], ids=str)
def test_fifty_thousand_files_beside_a_checkpoint_are_no_regression(system, top):
    project = Project(top / "project")
    shutil.copy(JOBS / "big_folder.py", project.root)
    project.write("big/best.weights.h5", "precious")
    project.write("test_job.py", 'def test_job(feed):\n    feed("big_folder.py")')
    system.hand_over(top)
    # The fault made an epoch 15 times as long, so a wide limit shows it, and noise cannot.
    options = ("--benchmark-compare", "--feedbench-processes=2", "--feedbench-limit=time=200%")
    command = (*system.prefix, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *options)
    assert project.run(*command, env={"HOME": str(top)}).returncode == 0
    for number in range(50_000):
        os.mknod(project.root / f"big/{number}")
    done = project.run(*command, env={"HOME": str(top)})
    assert done.returncode == 0, done.output
    (case,) = project.cases().values()
    assert case["verdicts"]["epoch_s"]["outcome"] in ("unchanged", "improved", "inconclusive")
