"""The workflows' own shell steps, against a bare repository on disk. Copying a folder stands in for artifacts."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from feedbench.store.store import Store
from support.stored import SUITE, XEON, case, run

ROOT = Path(__file__).parents[1]
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in (ROOT / ".github/workflows").glob("*.yml")}
NIGHTLY = WORKFLOWS["nightly"]
JOBS = NIGHTLY["jobs"]
STEPS = {step["id"]: step for job in JOBS.values() for step in job["steps"] if "id" in step}


class Actions:
    def __init__(self, folder):
        self.folder, self.remote = folder, folder / "owner/project"
        self.numbers = itertools.count()
        subprocess.run(["git", "init", "--quiet", "--bare", self.remote], check=True)

    def runner(self):
        temp = self.folder / f"runner {next(self.numbers)}"
        temp.mkdir()
        return temp

    def step(self, name, temp, **variables):
        environment = {
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GITHUB_SERVER_URL": f"file://{self.folder}",
            "GITHUB_REPOSITORY": "owner/project",
            "GITHUB_RUN_ID": "7",
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_SHA": "abc",
            "RUNNER_TEMP": str(temp),
            "STORE_BRANCH": NIGHTLY["env"]["STORE_BRANCH"],
            "STORE_RETRY_S": "0",
            "TRACK": "tf222",
            **variables,
        }
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[name]["run"]]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    def restored(self, **variables):
        temp = self.runner()
        assert self.step("restore", temp, **variables).returncode == 0
        return Store(temp / "store")

    def night(self, day, accept=False, **variables):
        """Returns the parcels of a job whose epoch took `day` seconds."""
        store = self.restored(**variables)
        saved = store.save(run(case(epoch_s=day), day=day), "nightly")
        store.keep_latest(saved)
        if not store.accept_first(saved) and accept:
            store.accept(saved)
        assert self.step("pack", store.root.parent, **variables).returncode == 0
        return store.root.parent / "parcels"

    def keep(self, *parcels, status=0):
        temp = self.runner()
        for parcel in parcels:
            shutil.copytree(parcel, temp / "parcels", dirs_exist_ok=True)
        result = self.step("keep", temp)
        assert result.returncode == status, result.stderr
        return result.stdout

    def kept(self, **variables):
        """The baseline's day, and the day of each label, as a new runner finds them."""
        store = self.restored(**variables)
        days = {one.label: one.cases[0].value("epoch_s") for one in store.history(SUITE, XEON)[0]}
        return store.baseline(SUITE, XEON).cases[0].value("epoch_s"), days

    def script(self, path, body):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)


@pytest.fixture
def actions(tmp_path):
    return Actions(tmp_path)


def test_each_track_keeps_its_baseline_and_history_from_night_to_night(actions):
    actions.keep(actions.night(1), actions.night(2, TRACK="gpu"))
    actions.keep(actions.night(3), actions.night(4, accept=True, TRACK="gpu"))

    assert actions.kept() == (1, {"0001_nightly": 1, "0002_nightly": 3})
    assert actions.kept(TRACK="gpu") == (4, {"0001_nightly": 2, "0002_nightly": 4})


def test_a_job_that_is_run_again_doubles_nothing_and_undoes_no_acceptance(actions):
    first = actions.night(1)
    actions.keep(first)
    late = actions.night(2, accept=True)
    actions.keep(actions.night(3, accept=True))

    assert "has changed since this run began" in actions.keep(late)
    assert "Nothing new" in actions.keep(late)
    assert "Nothing new" in actions.keep(first)
    assert actions.kept() == (3, {"0001_nightly": 1, "0002_nightly": 3, "0003_nightly": 2})


def test_two_attempts_of_a_job_are_both_kept(actions):
    actions.keep(actions.night(1), actions.night(2, GITHUB_RUN_ATTEMPT="2"))

    assert actions.kept() == (1, {"0001_nightly": 1, "0002_nightly": 2})


def test_a_push_that_loses_a_race_is_made_again_on_top_of_the_winner(actions):
    actions.keep(actions.night(1))
    loser = actions.night(3)
    actions.keep(actions.night(2))
    git, ref = f"{shutil.which('git')} -C '{actions.remote}'", f"refs/heads/{NIGHTLY['env']['STORE_BRANCH']}"
    subprocess.run(f"{git} branch winner {ref} && {git} update-ref {ref} {ref}~", shell=True, check=True)
    win_before_the_push = f'case "$*" in *" push "*) {git} update-ref {ref} winner && {git} branch -D winner;; esac'
    actions.script(actions.folder / "bin/git", f'{win_before_the_push}\nexec {shutil.which("git")} "$@"')

    actions.keep(loser)

    assert actions.kept() == (1, {"0001_nightly": 1, "0002_nightly": 2, "0003_nightly": 3})


def test_a_branch_that_refuses_pushes_fails_the_job(actions):
    actions.script(actions.remote / "hooks/pre-receive", "exit 1")

    assert "::error::Cannot push" in actions.keep(actions.night(1), status=2)


def test_a_night_that_saved_nothing_keeps_nothing(actions):
    assert actions.step("pack", actions.restored().root.parent).returncode == 0
    assert "Nothing new" in actions.keep()


def test_a_repository_that_cannot_be_read_is_not_an_empty_store(actions):
    shutil.rmtree(actions.remote)

    result = actions.step("restore", actions.runner())

    assert result.returncode == 2
    assert "::error::Cannot read the branch" in result.stdout


@pytest.mark.parametrize(
    ("accept", "more"),
    [("none", []), ("tf215", []), ("gpu", ["--accept", "--prune"]), ("all", ["--accept", "--prune"])],
)
def test_tox_gets_the_options_as_words_and_its_status_is_the_steps(actions, accept, more):
    actions.script(actions.folder / "bin/tox", 'printf "%s\\n" "$@"; exit 1')
    temp = actions.runner()

    result = actions.step("measure", temp, **JOBS["gpu"]["env"], ACCEPT=accept, SIZE="a $(b)")

    options = ["--feedbench-track=gpu", "--feedbench-size=a $(b)", "--feedbench-require=gpu", *more]
    assert result.stdout.splitlines() == ["run", "-e", "nightly-cuda", "--", "--storage", f"{temp}/store", *options]
    assert result.returncode == 1


def test_every_track_can_be_accepted():
    triggers = NIGHTLY[True]  # YAML 1.1 reads `on` as a boolean.
    tracks = [*JOBS["cpu"]["strategy"]["matrix"]["track"], JOBS["gpu"]["env"]["TRACK"]]

    assert triggers["workflow_dispatch"]["inputs"]["accept"]["options"] == ["none", "all", *tracks]


@pytest.mark.parametrize(
    ("workflow", "job"), [("tests", "tests"), ("tests", "idle"), ("nightly", "cpu"), ("nightly", "gpu")]
)
def test_each_job_that_measures_allows_namespaces_first(workflow, job):
    commands = [step["run"] for step in WORKFLOWS[workflow]["jobs"][job]["steps"] if "run" in step]

    assert commands[0] == "bash .github/scripts/allow-namespaces.sh"


def test_only_the_jobs_that_keep_the_store_or_comment_may_write_and_no_expression_reaches_a_shell():
    jobs = {name: (workflow, job) for workflow in WORKFLOWS.values() for name, job in workflow["jobs"].items()}
    granted = {name: job.get("permissions", workflow["permissions"]) for name, (workflow, job) in jobs.items()}

    assert {name: scopes for name, scopes in granted.items() if scopes != {"contents": "read"}} == {
        "keep": {"contents": "write"},
        "feedbench": {"contents": "read", "pull-requests": "write"},
    }
    assert not [step for _, job in jobs.values() for step in job["steps"] if "${{" in step.get("run", "")]
