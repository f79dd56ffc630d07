import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from feedbench.ci.nightly import JUNIT, REPORTS
from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Case, Exhibits, Hardware, Suite
from feedbench.model.verdict import Verdict
from feedbench.store import files
from feedbench.store.benchmark_json import benchmark_json
from feedbench.store.store import Store
from support.stored import EPYC, SUITE, XEON, case, format1_run, run

TESTS = Path(__file__).parents[1]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "reports")


def file_of(store, pattern):
    (path,) = store.root.glob(pattern)
    return path


def epochs(baseline):
    return {one.id: one.value("epoch_s") for one in baseline.cases}


def job(store, code):
    start = "import sys; from support.stored import *; from feedbench.store.store import *; store = Store(sys.argv[1])"
    command = [sys.executable, "-c", f"{start}\n{code}", store.root]
    return subprocess.Popen(command, cwd=TESTS, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_reading_creates_nothing(store):
    assert store.baseline(SUITE, XEON) is None
    assert (store.baselines(), store.history(SUITE, XEON), store.acceptances(SUITE, XEON)) == ([], ([], []), [])
    with pytest.raises(FeedbenchError, match="there is no run"):
        store.latest()
    assert not store.root.exists()


def test_a_new_store_lets_git_see_only_its_baselines_and_saved_runs(store):
    store.keep_latest(run())
    store.accept(store.save(run(), "first"))
    for name in (*REPORTS, JUNIT):
        (store.root / name).touch()
    subprocess.run(["git", "init", "-q"], cwd=store.root, check=True)

    seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=store.root, text=True)

    assert [name.split("/")[0].split("-")[0] for name in seen.splitlines()] == [".gitignore", "Linux", "baselines"]


@pytest.mark.parametrize("name", ["summary.md", ".gitignore"])
def test_git_is_not_told_to_ignore_anything_in_a_folder_of_the_user(store, name):
    store.root.mkdir()
    (store.root / name).write_text("mine")
    store.accept(store.keep_latest(run()))
    assert [file.read_text() for file in store.root.glob(".gitignore")] == ["mine"] * (name == ".gitignore")


def test_pytest_benchmark_opens_saved_runs(store, monkeypatch):
    store.save(run(case(epoch_s=0.5)), "old")
    store.save(format1_run(), "new")
    store.accept(run())
    command = ["-m", "pytest_benchmark", "--storage", store.root, "compare", "--columns=median,rounds"]

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, cwd=store.root.parent)

    assert (result.returncode, result.stderr) == (0, "")
    assert "conv/cache/fit" in result.stdout
    assert "414.0000" in result.stdout


def test_a_benchmark_holds_every_steady_epoch_and_the_readings():
    (benchmark,) = benchmark_json(format1_run())["benchmarks"]

    assert benchmark["name"] == benchmark["fullname"] == format1_run().cases[0].id
    assert benchmark["stats"]["data"] == [0.40, 0.42, 0.414]
    assert benchmark["extra_info"]["h2d_bytes"] == 99221504
    assert benchmark["extra_info"]["unavailable"] == {"gpu_util_percent": "no NVIDIA driver"}


def test_numbers_go_on_from_every_machine_folder(store):
    files.write_json(store.root / "Linux-CPython-3.9-64bit/9999_plain.json", {"benchmarks": []})

    assert store.save(run(), None).label == "10000_20260101_020000"
    assert store.save(run(day=2), "next").label == "10001_next"
    runs, warnings = store.history(SUITE, XEON)
    assert ([one.label for one in runs], warnings) == (["10000_20260101_020000", "10001_next"], [])


@pytest.mark.parametrize("name", ["", " ", "a/b", "../x", "a*", "7", "latest", "a\nb", "x" * 101, "\udcff"])
def test_a_bad_name_is_refused(store, name):
    with pytest.raises(FeedbenchError, match="cannot save a run as"):
        store.save(run(), name)
    assert not store.root.exists()


def test_a_run_is_found_by_any_reference(store):
    for day, name in enumerate(["nightly", "größe 2.19", "nightly"], 1):
        store.save(run(day=day), name)
    path = str(file_of(store, "*/0001_*"))

    assert {store.load(ref).label for ref in ("1", "0001", "0001_nightly", "0001_nightly.json", path)} == {
        "0001_nightly"
    }
    assert {store.load(ref).label for ref in ("nightly", "*_nightly", "latest")} == {"0003_nightly"}
    assert store.load("größe 2.19").label == "0002_größe 2.19"
    store.keep_latest(run(day=9))
    assert store.load("latest") == run(day=9)


@pytest.mark.parametrize("ref", ["night", "", "2", ".", "~nobody-here/x.json", "x" * 5000], ids=lambda ref: ref[:9])
def test_an_unknown_reference_lists_the_runs(store, ref):
    store.save(run(), "nightly")

    with pytest.raises(FeedbenchError, match="Saved runs: 0001_nightly"):
        store.load(ref)


def test_a_number_that_two_joined_stores_share_is_not_guessed(store):
    store.save(run(), "a")
    shutil.copytree(file_of(store, "*/0001_a.json").parent, store.root / "other")

    with pytest.raises(FeedbenchError, match="could be any of"):
        store.load("1")


def test_jobs_that_save_and_accept_at_once_lose_nothing(store):
    code = (
        "print(flush=True); name = input(); print(store.accept_first(run(case(name + '0'))))\n"
        "for n in range(15): store.accept(store.save(run(case(f'{name}{n}'), day=2 * n + ord(name) - 96), 'nightly'))"
    )
    jobs = {name: job(store, code) for name in "ab"}
    for process in jobs.values():
        process.stdout.readline()
    for name, process in jobs.items():
        print(name, file=process.stdin, flush=True)

    assert sorted(process.communicate()[0] for process in jobs.values()) == ["False\n", "True\n"]
    runs, _ = store.history(SUITE, XEON)
    assert [one.label for one in runs] == [f"{number:04}_nightly" for number in range(1, 31)]
    assert len({one.cases[0].id for one in runs}) == len(store.baseline(SUITE, XEON).cases) == 30


@pytest.mark.parametrize("action", ["save(run(day=2), 'killed')", "accept(run(case(epoch_s=9), day=2))"])
def test_a_job_killed_while_writing_leaves_the_store_as_it_was(store, action):
    baseline = store.accept(store.save(run(), "first"))

    process = job(store, f"import os; os.fsync = lambda _: os.kill(os.getpid(), 9); store.{action}")
    process.communicate()

    assert process.returncode == -signal.SIGKILL
    assert store.history(SUITE, XEON) == ([run(label="0001_first")], [])
    assert store.baselines() == [baseline]
    assert store.accept(store.save(run(day=3), "next")).label == "0002_next"
    assert not list(store.root.rglob("*.tmp"))


def test_accepting_replaces_only_what_was_measured(store):
    store.accept(run(*(case(name, 1.0) for name in "abcd"), label="0001_a"))
    red = case("a", 2.0, verdicts={"epoch_s": Verdict("regressed")}, cause="x", exhibits=Exhibits(images_png="x"))
    second = run(red, Case("b", "skipped", "x"), Case("c", "failed", "x"), case("e", 3.0), day=2, tensorflow="2.20.0")

    baseline = store.accept(second)

    assert baseline == store.baseline(SUITE, XEON)
    assert epochs(baseline) == {"a": 2.0, "b": 1.0, "c": 1.0, "d": 1.0, "e": 3.0}
    assert baseline.label == second.started
    assert baseline.cases[0] == case("a", 2.0, origin=second.started)
    assert [baseline.software_of(one).environment["tensorflow"] for one in baseline.cases[:2]] == ["2.20.0", "2.19.0"]
    assert store.acceptances(SUITE, XEON) == [run().started, second.started]


def test_pruning_drops_what_is_absent_or_missing(store):
    store.accept(run(*(case(name) for name in "abcd")))
    missing = Case("c", "skipped", "gone", verdicts={"epoch_s": Verdict("missing")})

    assert set(epochs(store.accept(run(case("a"), Case("b", "skipped", "x"), missing), prune=True))) == {"a", "b"}


def test_entries_keep_their_software_when_two_runs_share_a_label(store):
    store.accept(run(case("a"), label="0001_x"))

    baseline = store.accept(run(case("b"), day=2, label="0001_x", tensorflow="2.20.0"))

    assert [baseline.software_of(one).environment["tensorflow"] for one in baseline.cases] == ["2.19.0", "2.20.0"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (run(complete=False), "interrupted"),
        (run(case(side="2.15")), "several sides"),
        (run(Case("a", "failed", "x")), "measured no case"),
    ],
)
def test_what_cannot_be_a_baseline_is_refused(store, bad, message):
    with pytest.raises(FeedbenchError, match=message):
        store.accept(bad)
    assert not store.accept_first(bad)
    assert not store.root.exists()


def test_a_run_that_would_not_open_again_does_not_replace_the_baseline(store):
    baseline = store.accept(run())

    with pytest.raises(FeedbenchError, match="epochs_s"):
        store.accept(run(case(epoch_s=0.0)))
    assert store.baselines() == [baseline]


def test_the_baseline_is_that_of_this_hardware_or_else_the_newest(store):
    assert store.accept_first(run(day=1))
    assert not store.accept_first(run(day=5, hardware=EPYC))
    store.accept(run(day=5, hardware=EPYC))

    assert store.baseline(SUITE, replace(XEON, cores=2)).hardware == XEON
    assert store.baseline(SUITE, replace(XEON, cores=1.0)).hardware == EPYC
    assert store.acceptances(SUITE, replace(XEON, cores=1.0)) == []
    assert store.baseline(Suite(track="gpu"), XEON) is None


def test_keys_that_read_alike_have_baselines_of_their_own(store):
    suites = [Suite(track=track) for track in ("a/b", "a b", "A-B", "../a-b", "夜", "x" * 400)]
    for suite in suites:
        store.accept(run(suite=suite))

    assert [store.baseline(suite, XEON).suite for suite in suites] == suites
    assert len(list(store.root.glob("baselines/*.json"))) == len(suites)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: "{}",
        lambda text: text[:-20],
        lambda text: text.replace("quick", "full"),
        lambda text: json.dumps({**json.loads(text), "cases": []}),
        lambda text: json.dumps({**json.loads(text), "accepted": [7]}),
    ],
)
def test_a_damaged_baseline_stops_its_own_suite_only(store, damage):
    store.accept(run())
    path = file_of(store, "baselines/*")
    store.accept(run(suite=Suite(track="other")))
    path.write_text(damage(path.read_text()))

    for action in (
        lambda: store.baseline(SUITE, XEON),
        lambda: store.baseline(SUITE, EPYC),
        lambda: store.accept(run()),
        lambda: store.accept_first(run()),
    ):
        with pytest.raises(FeedbenchError, match=path.name):
            action()
    assert store.baseline(Suite(track="other"), XEON).suite.track == "other"


def test_a_baseline_is_known_by_its_content(store):
    store.accept(run(case("a")))
    path = file_of(store, "baselines/*")
    original = path.read_text()
    path.write_text(original.replace(XEON.cpu, "another"))
    assert store.baseline(SUITE, XEON).hardware == Hardware("another", 2.0)

    path.unlink()
    path.with_name("renamed.json").write_text(original)
    assert set(epochs(store.accept(run(case("b"))))) == {"a", "b"}
    assert len(store.baselines()) == 1


def test_a_file_in_place_of_the_store_is_not_an_empty_store(store):
    store.root.touch()

    with pytest.raises(FeedbenchError, match="Not a directory"):
        store.baseline(SUITE, XEON)


def test_history_holds_the_complete_runs_of_one_suite_on_one_hardware(store):
    others = [run(suite=Suite(track="x")), run(hardware=EPYC), run(complete=False), run(case(side="2.15"))]
    for one in (run(day=2), run(day=3), run(day=4), *others, run(day=5)):
        store.save(one, "n")
    for pattern in ("*/0002_n.json", "*/0004_n.json"):
        path = file_of(store, pattern)
        path.write_text(json.dumps(files.read_json(path), sort_keys=True, indent=300), "utf-16")
    cut = file_of(store, "*/0003_n.json")
    cut.write_bytes(cut.read_bytes()[:-9])

    runs, (warning,) = store.history(SUITE, XEON)

    assert [one.label for one in runs] == ["0001_n", "0002_n", "0008_n"]
    assert "0003_n.json is damaged" in warning
    assert store.history(SUITE, XEON, last=2)[0] == runs[1:]


def test_recent_history_reads_no_other_file_whole(store, monkeypatch):
    for day, track in enumerate((None, None, None, "x", "x"), 1):
        store.save(run(suite=Suite(track=track), day=day), "n")
    read, read_json = [], files.read_json
    monkeypatch.setattr(files, "read_json", lambda path: read.append(path.stem) or read_json(path))

    store.history(SUITE, XEON, last=2)

    assert read == ["0003_n", "0002_n"]
