"""How workers start, and that nothing outlives them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from feedbench.process.pool import WorkerPool
from feedbench.process.worker_handle import WorkerError
from support.measuring import pipeline, surveyed
from support.scripts import ROOT

pytestmark = pytest.mark.tensorflow

PARENT = """
import sys
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from support.measuring import pipeline, surveyed

with WorkerPool() as pool:
    params, folder = {"report": sys.argv[2], "then": "hang"}, sys.argv[2].rpartition("/")[0]
    hanging = pipeline("bad_pipelines:litters", params=params, writable=[folder])
    surveyed(pool, Side("test", sys.argv[1]), hanging)
"""
NO_FORK = """
import os
os.register_at_fork(after_in_child=os.abort)
"""


def soon(condition, within_s=120):
    deadline = time.monotonic() + within_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("then", ["return", "crash"])
def test_a_workers_children_and_temporary_files_go_with_it(pool, side, tmp_path, then):
    report = tmp_path / "report"

    with suppress(WorkerError):
        params = {"report": str(report), "then": then}
        surveyed(pool, side, pipeline("bad_pipelines:litters", params=params, writable=[tmp_path]))

    worker, _, child, file = report.read_text().split(maxsplit=3)
    assert soon(lambda: gone(worker) and gone(child), within_s=10)
    assert not Path(file).exists()


@pytest.mark.versions
@pytest.mark.parametrize("then", ["return", "crash"])
def test_shared_memory_is_freed_however_a_worker_ends(pool, side, tmp_path, then):
    report = tmp_path / "report"

    with suppress(WorkerError):
        params = {"report": str(report), "then": then}
        surveyed(pool, side, pipeline("habits:shares_memory", params=params, writable=[tmp_path, "/dev/shm"]))

    (name,) = report.read_text().split()
    assert not Path("/dev/shm", name).exists()
    assert Path(f"{report}.{name}").exists() == (then == "return")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_nothing_is_left_when_the_parent_is_stopped(side, tmp_path, ending):
    report, temporary = tmp_path / "report", tmp_path / "temporary"
    temporary.mkdir()
    variables = os.environ | {"TMPDIR": str(temporary), "PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-c", PARENT, side.python, report]

    # A shell starts background jobs with SIGINT ignored, and their children inherit that.
    with subprocess.Popen(command, env=variables, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as parent:
        try:
            assert soon(lambda: report.exists() or parent.poll() is not None)
            assert list(temporary.iterdir())
        finally:
            parent.send_signal(ending)

    assert soon(lambda: all(map(gone, report.read_text().split()[:3])), within_s=30)
    assert list(temporary.iterdir()) == []


def test_workers_are_forked_where_that_works(pool, side):
    assert pool.describe(side).forks or pool.describe(side).gpus


def test_workers_are_spawned_where_a_fork_cannot_start(side, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_FORK)
    unforkable = replace(side, env=(("PYTHONPATH", str(tmp_path)),))
    before = set(psutil.Process().children())

    with WorkerPool() as pool:
        assert not pool.describe(unforkable).forks
        assert surveyed(pool, unforkable, pipeline("input_kinds:dataset")).prepared.scan.steps == 3

    assert set(psutil.Process().children()) <= before
    assert not pool.scratch.exists()
