"""The life of a baseline where no worker's reading matters, through real pytest runs on simulated workers."""

import shutil

import pytest

from feedbench.process.system import core_share
from support.knobs import outcomes
from support.project import Project

TESTS = 'def test_one(feed): feed("seeded.py:input")\ndef test_two(feed): feed("seeded.py:input")'
ONE = "tests/test_feed.py::test_one"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first") / "project").use_seeded_workers()
    project.write("tests/test_feed.py", TESTS)
    assert project.pytest("--benchmark-compare").returncode == 0
    return project


@pytest.fixture
def known(first, seeded):
    shutil.copytree(first.root / "reports", seeded.root / "reports")
    seeded.write("tests/test_feed.py", TESTS)
    return seeded


def baseline_file(project):
    (path,) = (project.root / "reports" / "baselines").glob("*.json")
    return path


def test_ids_and_a_resaved_baseline_hold_however_pytest_is_started(known):
    path = baseline_file(known)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    storage = f"--benchmark-storage={known.root / 'reports'}"
    done = known.pytest("-k", "one", "--rootdir=.", storage, "--benchmark-compare", cwd=known.root / "tests")
    assert done.returncode == 0, done.output
    assert list(known.cases()) == [ONE]
    assert outcomes(known.cases()[ONE])["h2d_bytes"] == "unchanged"


def test_a_skip_in_a_fixture_hides_no_regression_and_xfail_accepts_none(known):
    tests = """
        import pytest

        @pytest.fixture
        def busy(feed):
            return feed("seeded.py:input").gpu_util_percent

        def test_one(busy): ...

        @pytest.mark.xfail
        def test_two(feed):
            feed("seeded.py:input")
    """
    known.write("tests/test_feed.py", tests)
    known.write("tests/seeded.py", "bytes = 2")
    before = baseline_file(known).read_bytes()
    done = known.pytest("--benchmark-save=hidden")
    assert "1 failed, 1 skipped, 1 xfailed" in done.output
    assert baseline_file(known).read_bytes() == before


def test_a_comparison_that_compares_nothing_is_red(known):
    known.write("tests/test_new.py", 'def test_new(feed): feed("seeded.py:input")')
    done = known.pytest("tests/test_new.py", "--benchmark-compare")
    assert done.returncode == 1
    assert "Nothing was compared" in done.output


@pytest.mark.skipif(core_share() < 2, reason="two workers need two cores")
def test_a_worker_that_replaces_a_crashed_one_gets_its_cores(seeded):
    tests = """
        import os, pathlib, time, pytest

        @pytest.mark.parametrize("number", range(12))
        def test_cores(feed, worker_id, number):
            pathlib.Path(worker_id).write_text(str(os.sched_getaffinity(0)))
            if worker_id == "gw1":
                os._exit(1)
            while not os.path.exists("gw2"):
                time.sleep(0.1)
    """
    seeded.write("test_cores.py", tests)
    seeded.pytest("-n", "2", timeout=240)
    first, crashed, replacement = ((seeded.root / f"gw{number}").read_text() for number in range(3))
    assert first != crashed == replacement


def test_a_baseline_that_another_job_records_meanwhile_is_left_alone_and_not_claimed(first, seeded):
    tests = f"""
        import shutil

        def test_other(feed):
            feed("seeded.py:input")
            shutil.copytree({str(first.root / "reports" / "baselines")!r}, "reports/baselines")
    """
    seeded.write("tests/test_feed.py", tests)
    done = seeded.pytest("--benchmark-compare", "--benchmark-save=late")
    assert done.returncode == 1, done.output
    assert "Nothing was compared" in done.output
    assert "another job recorded one meanwhile" in done.output
    assert baseline_file(seeded).read_bytes() == baseline_file(first).read_bytes()
