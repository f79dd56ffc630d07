"""A file that feedbench did not write is never changed, deleted or blamed."""

import os

import pytest

TEST = 'def test_one(feed): feed("seeded.py:input")'
THEIRS = {
    "latest.json": '{"accuracy": 0.93}',
    "versus.json": "[1, 2]",
    "summary.md": "# Our quarter\n",
    "report.html": "<!DOCTYPE html><title>Coverage</title>",
    "readings.csv": "sensor,value\n",
    "chart.json": '[\n  {\n    "name": "latency",\n    "unit": "ms",\n    "value": 3\n  }\n]\n',
    "junit.xml": '<?xml version="1.0"?><testsuites><testsuite name="pytest" tests="7"/></testsuites>',
    ".lock": "held by the deployment",
    "metrics/2025_q4.json": '{"revenue": 1}',
    "Linux-CPython-3.9-64bit/0000_notes.json": "{}",
    "2024_plan.json": "not even JSON",
    "baselines/resnet.json": '{"format": 7, "top1": 0.76}',
    "baselines/empty.json": "",
    "baselines/folder.json/inner.txt": "x",
}


@pytest.fixture
def shared(seeded):
    """Its `reports` folder is full of somebody's files. They are checked when the test ends."""
    for name, text in THEIRS.items():
        seeded.write(f"reports/{name}", text)
    yield seeded
    assert {name: (seeded.root / "reports" / name).read_text() for name in THEIRS} == THEIRS


def unblamed(done, status=0):
    assert done.returncode == status, done.output
    assert not any(word in done.output for word in ("damaged", "delete", "2025_q4", "resnet")), done.output
    return done


def test_runs_are_kept_beside_them(shared):
    shared.write("tests/test_feed.py", TEST)
    assert "feedbench-latest.json is written in its place" in unblamed(shared.pytest()).output
    assert "Saved as 0001_first" in unblamed(shared.pytest("--benchmark-save=first")).output
    assert "Compared 11 metrics" in unblamed(shared.pytest("--benchmark-compare")).output
    for command in (["accept"], ["compare", "first", "latest", "--json=out.json"], ["report"]):
        unblamed(shared.feedbench(*command), status=0)
    assert "feedbench" in (shared.root / "reports" / "feedbench-report.html").read_text()


def test_nights_write_their_reports_beside_them_and_remove_only_their_own(shared):
    shared.write("tests/test_feed.py", TEST)
    unblamed(shared.feedbench("nightly", "tests", "--mistyped"), status=2)
    for _ in range(2):
        assert "feedbench-summary.md" in unblamed(shared.feedbench("nightly", "tests")).output
    ours = {"latest.json", "summary.md", "report.html", "readings.csv", "chart.json", "junit.xml"}
    assert {path.name for path in shared.root.glob("reports/feedbench-*")} == {f"feedbench-{name}" for name in ours}

    unblamed(shared.feedbench("nightly", "tests", "--mistyped"), status=2)
    assert [path.name for path in shared.root.glob("reports/feedbench-*")] == ["feedbench-latest.json"]


def test_a_project_that_never_uses_feed_is_left_alone(shared):
    shared.write("tests/test_plain.py", "def test_plain(benchmark): benchmark.pedantic(len, [''], rounds=2)")
    before = set(shared.root.glob("reports/**/*"))
    unblamed(shared.pytest("--benchmark-autosave"))
    assert "= feedbench =" not in unblamed(shared.pytest("--benchmark-compare")).output
    assert set(shared.root.glob("reports/**/*")) == before


def test_a_file_that_is_named_by_mistake_is_not_called_damaged(shared):
    done = shared.feedbench("accept", "reports/metrics/2025_q4.json")
    assert done.returncode == 2
    assert "2025_q4.json is not a run of feedbench" in done.output
    assert "delete" not in done.output


def test_the_reports_of_earlier_nights_are_replaced_and_a_later_junit_of_the_users_is_not(seeded):
    seeded.write("tests/test_feed.py", TEST)
    reports = seeded.root / "reports"
    assert seeded.feedbench("nightly", "tests").returncode == 0
    assert seeded.feedbench("nightly", "tests").returncode == 0
    assert not list(reports.glob("feedbench-*"))

    (reports / "junit.xml").write_text(THEIRS["junit.xml"])
    assert seeded.feedbench("nightly", "tests").returncode == 0
    assert (reports / "junit.xml").read_text() == THEIRS["junit.xml"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read any folder")
def test_a_folder_of_theirs_that_cannot_be_read_is_passed_over(seeded):
    seeded.write("tests/test_feed.py", TEST)
    (seeded.root / "reports" / "private").mkdir(mode=0, parents=True)
    unblamed(seeded.pytest("--benchmark-save=first"))
