"""What the plugin refuses before TensorFlow starts, and the runs that it leaves alone."""

import os
import sys

import pytest

from feedbench.model.runs import Suite
from feedbench.store.store import Store
from support.knobs import add_knobs
from support.machine import Machine, run_of


def refused(done, *words):
    assert done.returncode == pytest.ExitCode.USAGE_ERROR, done.output
    assert "Traceback" not in done.output
    assert "Starting TensorFlow" not in done.output
    for word in words:
        assert word in done.output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--benchmark-compare", "perf"], "Put the tests first"),
        (["--benchmark-compare-fail", "median:10%", "perf"], "--benchmark-compare-fail=median:5%"),
        (["--benchmark-compare-fail=stddev:5%"], "median:10%"),
        (["--benchmark-compare=nosuch"], "neither a file nor a run"),
        (["--feedbench-size=huge"], "smoke, quick, full"),
        (["--feedbench-require=gpus"], "baseline, gpu, dali, verdict"),
        (["--feedbench-limit=epoch_s=10"], "10%"),
        (["--feedbench-python=/no/such/python"], "there is no Python at"),
        (["--feedbench-json=perf"], "perf"),
        (["--feedbench-shard=4/3"], "1/3"),
        (["--benchmark-compare="], "names no run"),
        (["--benchmark-disable", "--feedbench-require=baseline"], "--benchmark-enable"),
    ],
)
def test_a_wrong_option(project, arguments, words):
    refused(add_knobs(project).pytest(*arguments), words)


@pytest.mark.parametrize("damage", [lambda text: text[:200], lambda text: "", lambda text: "{}"])
def test_a_damaged_baseline_is_named(project, damage):
    Store(project.root / "reports").accept(run_of(0, Machine(0).case(), suite=Suite()))
    (path,) = (project.root / "reports" / "baselines").iterdir()
    path.write_text(damage(path.read_text()))
    refused(add_knobs(project).pytest("--benchmark-compare"), path.name)


@pytest.mark.skipif(os.cpu_count() > 4, reason="it starts a worker for every core, and one more")
def test_more_workers_than_cores(project):
    done = add_knobs(project).pytest("-n", os.cpu_count() + 1)
    assert done.returncode not in (0, 1)
    assert "needs a core for each worker" in done.output


def test_the_strictest_compare_fail_is_the_limit_and_beats_the_ini_file(project):
    project.write("pytest.ini", "[pytest]\nfeedbench_limits =\n  epoch_s=50%\n  memory=20%\n")
    test = """
        from feedbench.model.runs import Case
        from feedbench.compare.judge.limits import limits_for
        from feedbench.plugin import _PLUGIN
        from feedbench.plugin.settings import settings_from

        def test_limits(pytestconfig, tmp_path):
            settings = settings_from(pytestconfig, pytestconfig.stash[_PLUGIN]._adapter, tmp_path)
            limits = limits_for(Case("a"), settings.limits, 0.1)
            print("LIMITS", [limits["epoch_s"], limits["peak_rss_bytes"]])
    """
    project.write("test_limits.py", test)
    limits = ("--benchmark-compare-fail=median:2.5%", "--benchmark-compare-fail=min:1000%")
    assert "LIMITS [0.025, 0.2]" in project.pytest("-s", *limits).output


def test_a_run_without_feed_is_left_alone(project):
    test = """
        import sys, pytest

        @pytest.fixture
        def feed():
            return "the project's own"

        def test_plain(feed, benchmark):
            benchmark.pedantic(len, [feed], rounds=3)
            assert not {"tensorflow", "scipy", "pynvml", "feedbench.measure"} & set(sys.modules)
    """
    project.write("test_plain.py", test)
    assert project.run(sys.executable, "-m", "pytest", "--benchmark-autosave").returncode == 0
    done = project.run(sys.executable, "-m", "pytest", "--benchmark-compare")
    assert done.returncode == 0, done.output
    assert "benchmark: 2 tests" in done.output
    assert "= feedbench =" not in done.output
    assert not (project.root / "reports").exists()


def test_coverage_has_one_root_in_a_project_without_markers_and_above_a_vendored_one(project):
    (project.root / "pytest.ini").unlink()
    project.write("perf_a/test_a.py", "def test_a(): pass")
    project.write("vendor/setup.py", "")
    show = """
        from feedbench.plugin import selection
        from feedbench.plugin import _PLUGIN

        def pytest_collection_finish(session):
            covers = selection.covered(session.config, session.config.stash[_PLUGIN]._uncollected)
            print("SEEN", selection.test_id(session.items[0]), covers)
    """
    project.write("conftest.py", show)
    assert "SEEN perf_a/test_a.py::test_a ('perf_a',)" in project.pytest("perf_a").output
    assert "SEEN perf_a/test_a.py::test_a ('', '!vendor')" in project.pytest("--ignore=vendor").output
