"""Regressions that only one metric can show, through real pytest runs with real workers."""

import json
import shutil
from pathlib import Path

import pytest

from feedbench.model.verdict import COMPARED
from feedbench.process import machine
from feedbench.process.system import core_share
from support.knobs import outcomes
from support.measuring import DATA
from support.project import Project

pytestmark = pytest.mark.tensorflow

REGRESSIONS = """
    import pytest

    PLAIN = "lost_shards slow_setup hungry_loader_process loader_with_a_helper leak"

    @pytest.mark.parametrize("name", [*PLAIN.split(), "more_data_and_slower"])
    def test_plain(feed, name): feed(f"gate_cases.py:{name}", name=name)

    def test_workers(feed): feed("gate_cases.py:lost_workers", step_time="5ms", name="lost_workers")
    def test_larger(feed): feed("gate_cases.py:larger_batches_and_slower", step_time="2ms", name="larger_batches")
    def test_import(feed): feed("slow_import.py:grows", name="slow_import")
    def test_slower(feed):
        feed("gate_cases.py:more_data_and_slower", limits={"examples": "20%"}, name="grows_and_slows")

    def test_grows(feed):
        feed("grows.py:grows", limits={"examples": "60%", "time": "40%"}, name="grows")
"""
GROWS = """
    from gate_cases import BAD, _batches, _dataset

    def grows(): return _dataset(lambda: _batches(15 if BAD else 10, 0.02))
"""
HABITS = """
    import pytest

    @pytest.mark.parametrize("name", "data redirected redirected_by_c forks_a_child silenced".split())
    def test_input(feed, name): feed(f"habits.py:{name}", "habits.py:model", name=name)

    MODELS = ["built_at_import.py:model", "built_at_import.py:compiled_again", "habits.py:cached_model"]

    @pytest.mark.parametrize("name", MODELS)
    def test_model(feed, name): feed("habits.py:data", name, name=name)

    def test_memory(feed): feed("habits.py:shares_memory", params={"report": "blocks"}, writable=[".", "/dev/shm"])
"""
AS_RELEASED = """
    import pytest

    @pytest.mark.parametrize("name", ["hungry_loader_process", "slow_setup"])
    def test_plain(feed, name): feed(f"gate_cases.py:{name}")

    def test_workers(feed): feed("gate_cases.py:lost_workers", step_time="5ms")
    def test_redirected(feed): feed("habits.py:redirected", "habits.py:model")
    def test_sound(feed): feed("habits.py:data", "habits.py:model")
    def test_at_import(feed): feed("habits.py:data", "built_at_import.py:model")
"""
LIMITS = ("--feedbench-limit=time=1000%", "--feedbench-limit=memory=300%")
GATE = ("--benchmark-compare", *LIMITS, "--feedbench-processes=2", "--feedbench-require=verdict")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
FEW = ("--feedbench-processes=1", "--feedbench-budget=0s")


def project_with(root, tests):
    project = Project(root)
    for name in ("gate_cases", "habits", "built_at_import"):
        shutil.copy(DATA / f"{name}.py", project.root)
    project.write("test_g.py", tests)
    return project


@pytest.fixture(scope="module")
def worse(tmp_path_factory):
    project = project_with(tmp_path_factory.mktemp("worse") / "project", REGRESSIONS)
    project.write("grows.py", GROWS)
    project.write("slow_import.py", "import time, gate_cases\ntime.sleep(2 * gate_cases.BAD)\ngrows = gate_cases.leak")
    options = ("--benchmark-compare", "--feedbench-processes=2", "--feedbench-budget=30s")
    first = project.pytest(*options, timeout=900)
    assert first.returncode == 0, first.output
    project.result = project.pytest(*options, env={"BAD": "1"}, timeout=900)
    return project


@pytest.mark.idle
@pytest.mark.parametrize(
    ("case_id", "expected", "cause"),
    [
        ("lost_shards", {"examples": "different-work", "epoch_s": "different-work"}, "than its baseline"),
        ("slow_setup", {"setup_s": "regressed"}, "building the input or the model takes longer"),
        ("slow_import", {"import_s": "regressed"}, "importing the pipeline's modules takes longer"),
        ("hungry_loader_process", {"peak_rss_bytes": "regressed"}, "it holds more memory"),
        ("loader_with_a_helper", {"peak_rss_bytes": "regressed"}, "it holds more memory"),
        ("leak", {"rss_growth_bytes": "regressed"}, "its memory grows with every epoch"),
        ("lost_workers", {"epoch_s": "regressed"}, "longer wait for input"),
        ("more_data_and_slower", {"examples": "different-work", "example_s": "regressed"}, "each example takes longer"),
        ("larger_batches", {"steps": "different-work", "example_s": "regressed"}, "each example takes longer"),
        ("grows_and_slows", {"examples": "unchanged", "example_s": "regressed"}, "longer wait for input"),
    ],
)
def test_a_regression_is_caught_and_explained(worse, case_id, expected, cause):
    case = worse.cases()[case_id]
    assert {name: outcomes(case).get(name) for name in expected} == expected
    assert cause in case["cause"]
    assert "feedbench accept" not in case["cause"] or case_id == "lost_shards"
    assert worse.result.returncode == 1


@pytest.mark.idle
def test_a_data_set_may_grow_within_its_limit(worse):
    verdicts = worse.cases()["grows"]["verdicts"]
    assert (verdicts["examples"]["ratio"], verdicts["payload_bytes"]["ratio"]) == (1.5, 1.5)
    assert [verdicts[name]["outcome"] for name in ("examples", "steps", "epoch_s", "h2d_bytes")] == ["unchanged"] * 4


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    project = project_with(tmp_path_factory.mktemp("habits") / "project", HABITS)
    done = project.pytest(*FEW)
    assert done.returncode == 0, done.output
    return project


@pytest.mark.parametrize(
    "case_id",
    [
        *("data", "redirected", "forks_a_child", "silenced"),
        *("built_at_import.py:model", "built_at_import.py:compiled_again", "habits.py:cached_model"),
    ],
)
def test_a_habit_changes_no_count_and_costs_no_reading(habits, case_id):
    readings = habits.cases()[case_id]["readings"]
    assert readings["h2d_bytes"]["value"] == pytest.approx(1024 * 65 * 4, rel=0.01)
    assert readings["examples"]["value"] == 1024
    assert 0 <= readings["stall_fraction"]["value"] < 1


def test_bytes_that_cannot_be_observed_have_a_reason_and_no_number(habits):
    reading = habits.cases()["redirected_by_c"]["readings"]["h2d_bytes"]
    assert reading["value"] is None
    assert "file descriptor 2" in reading["reason"]


def test_exit_handlers_run_and_no_shared_memory_is_left(habits):
    blocks = (habits.root / "blocks").read_text().split()
    assert len(blocks) >= 4
    assert [name for name in blocks if Path("/dev/shm", name).exists()] == []
    assert [name for name in blocks if not (habits.root / f"blocks.{name}").exists()] == []


def with_released_baseline(folder, store):
    project = project_with(folder / "project", AS_RELEASED)
    (released,) = DATA.glob(f"{store}/baselines/*.json")
    baseline = json.loads(released.read_text())
    baseline["hardware"] = {"cpu": machine.cpu_model(), "cores": core_share()}
    project.write(f"reports/baselines/{released.name}", json.dumps(baseline))
    return project


def test_a_store_of_release_7c4105e_gates_on_all_of_its_metrics(tmp_path):
    project = with_released_baseline(tmp_path, "format1_revision4")

    done = project.pytest(*GATE, "-k", "sound or workers", env=NO_GPU | {"DTYPE": "float64"})

    sound, workers = (outcomes(project.cases()[f"test_g.py::test_{name}"]) for name in ("sound", "workers"))
    assert (done.returncode, sound["h2d_bytes"], workers["epoch_s"] in COMPARED) == (1, "regressed", True), done.output
    assert "not-measured" not in {*sound.values(), *workers.values()}


def test_a_store_of_the_first_release_gates_and_its_wrong_readings_are_not_compared(tmp_path):
    """Release 1a2f60e measured that baseline. Times and memory get wide limits, since they were another machine's."""
    project = with_released_baseline(tmp_path, "format1_measured")

    done = project.pytest(*GATE, "-k", "not setup", env=NO_GPU)

    assert done.returncode == 0, done.output
    withheld = {
        case_id.partition("::")[2]: {name for name, outcome in outcomes(case).items() if outcome == "not-measured"}
        for case_id, case in project.cases().items()
    }
    assert withheld == {
        "test_plain[hungry_loader_process]": {"peak_rss_bytes"},
        "test_workers": {"epoch_s", "first_epoch_s", "peak_rss_bytes"},
        "test_redirected": {"h2d_bytes", "first_epoch_h2d_bytes"},
        "test_at_import": {"h2d_bytes", "first_epoch_h2d_bytes"},
        "test_sound": set(),
    }
    assert "earlier feedbench, which measured this wrongly" in done.output

    wider = NO_GPU | {"BAD": "1", "DTYPE": "float64"}
    assert (
        project.pytest(*GATE, "--feedbench-limit=setup_s=100%", "-k", "setup or sound or workers", env=wider).returncode
        == 1
    )
    assert outcomes(project.cases()["test_g.py::test_workers"])["epoch_s"] == "unchanged"  # Both read one at a time.
    assert outcomes(project.cases()["test_g.py::test_sound"])["h2d_bytes"] == "regressed"
    assert outcomes(project.cases()["test_g.py::test_plain[slow_setup]"])["setup_s"] == "regressed"
