"""Tests that use pytest-benchmark's own fixture are gated together with those that use `feed`."""

import json
from xml.etree import ElementTree

import pytest

from support.project import closing_line

TESTS = """
    import itertools, os, pytest

    TICKS = itertools.count()

    def clock():
        return next(TICKS) * float(os.environ.get("CALL_S", 0.01))

    def test_feed(feed):
        feed("seeded.py:input")

    @pytest.mark.benchmark(timer=clock)
    def test_ordinary(benchmark):
        benchmark.pedantic(len, [""], rounds=5)
"""
FEED, ORDINARY = "tests/test_both.py::test_feed", "tests/test_both.py::test_ordinary"
GATE = ("--benchmark-compare", "--benchmark-compare-fail=min:20%")


@pytest.fixture
def mixed(seeded):
    seeded.write("tests/test_both.py", TESTS)
    return seeded


def verdicts(project):
    (case,) = project.document()["benchmark_cases"]
    return {name: verdict["outcome"] for name, verdict in case["verdicts"].items()}


def test_the_first_run_is_the_baseline_of_both_and_a_slower_call_fails_its_test(mixed):
    assert mixed.pytest(*GATE).returncode == 0
    assert mixed.baseline_ids() == [FEED, ORDINARY]
    assert list(mixed.cases()) == [FEED]
    assert mixed.pytest(*GATE, env={"CALL_S": "0.0115"}).returncode == 0

    done = mixed.pytest(*GATE, "--junitxml=junit.xml", "--benchmark-json=b.json", env={"CALL_S": "0.013"})
    assert (done.returncode, "Traceback" in done.output) == (1, False)
    assert f"REGRESSED       {ORDINARY}  min call 10.0 ms -> 13.0 ms  +30% (limit +20%)" in done.output
    assert verdicts(mixed) == {"call_median_s": "unchanged", "call_min_s": "regressed"}
    assert len(ElementTree.parse(mixed.root / "junit.xml").findall(".//failure")) == 1
    assert [each["fullname"] for each in mixed.document("b.json")["benchmarks"]] == [FEED, ORDINARY]

    assert mixed.pytest(*GATE, "-k", "ordinary", env={"CALL_S": "0.013"}).returncode == 1
    assert mixed.feedbench("accept").returncode == 0
    assert mixed.pytest(*GATE, env={"CALL_S": "0.013"}).returncode == 0


@pytest.mark.parametrize("limit", [GATE[1:], ()], ids=["with a limit", "by default"])
def test_a_nightly_job_stays_red_for_a_call_that_is_ten_times_as_slow(mixed, limit):
    assert mixed.feedbench("nightly", "tests", *limit).returncode == 0
    for _ in range(2):
        done = mixed.feedbench("nightly", "tests", *limit, env={"CALL_S": "0.1"})
        assert (done.returncode, "Traceback" in done.output) == (1, False), done.output
    for name in ("summary.md", "report.html", "readings.csv"):
        assert "test_ordinary" in (mixed.root / "reports" / name).read_text()
    assert "1 case regressed" in (mixed.root / "reports" / "summary.md").read_text()


def test_one_that_is_removed_is_missing_and_one_under_xdist_is_named(mixed):
    mixed.pytest(*GATE)
    distributed = mixed.pytest(*GATE, "-n", "1")
    assert distributed.returncode == 0, distributed.output
    assert closing_line(distributed).endswith(f"Skipped: {ORDINARY}.")

    mixed.write("tests/test_both.py", TESTS.replace("test_ordinary", "helper"))
    assert mixed.pytest(*GATE).returncode == 1
    assert verdicts(mixed) == {"call_median_s": "missing"}


def test_other_hardware_does_not_judge_it(mixed):
    mixed.pytest(*GATE)
    assert mixed.pytest(*GATE, env={"CALL_S": "0.1", "SEEDED_CPU": "Another CPU"}).returncode == 0
    assert verdicts(mixed) == {"call_median_s": "not-measured", "call_min_s": "not-measured"}


def test_pytest_benchmarks_own_saved_run_gates_it_while_the_baseline_lacks_it(mixed):
    assert mixed.pytest("--benchmark-save=first").returncode == 0
    (baseline,) = (mixed.root / "reports" / "baselines").iterdir()
    as_first_released = json.loads(baseline.read_text())
    del as_first_released["benchmark_cases"]
    baseline.write_text(json.dumps(as_first_released))

    for _ in range(2):
        done = mixed.pytest(*GATE, "--benchmark-autosave", env={"CALL_S": "0.1"})
        assert done.returncode == 1, done.output
        assert "against pytest-benchmark's run 0001_first" in done.output


def test_a_run_that_regressed_against_an_older_save_does_not_become_the_reference(mixed):
    assert mixed.pytest("-k", "ordinary", "--benchmark-autosave").returncode == 0
    assert mixed.pytest("-k", "not ordinary", "--benchmark-compare").returncode == 0
    for _ in range(2):
        assert mixed.pytest(*GATE, "--benchmark-autosave", env={"CALL_S": "0.1"}).returncode == 1


def test_they_alone_make_no_first_baseline_that_would_leave_the_feed_tests_new(mixed):
    mixed.write("tests/test_both.py", TESTS.replace("def test_feed", "@pytest.mark.skip\n    def test_feed"))
    assert mixed.pytest("--benchmark-compare").returncode == 1
    assert mixed.baseline_ids() == []


@pytest.mark.parametrize("compare", ["--benchmark-compare", "--benchmark-compare=0001"])
def test_a_run_of_them_alone_is_compared_with_the_run_that_pytest_benchmark_saved(mixed, compare):
    mixed.pytest(*GATE)
    slower = {"CALL_S": "0.03"}
    assert mixed.pytest(ORDINARY, "--benchmark-save=slow", env=slower).returncode == 0
    done = mixed.pytest(ORDINARY, compare, "--benchmark-compare-fail=mean:0.01", env=slower)
    assert (done.returncode, "= feedbench =" in done.output) == (0, False), done.output
