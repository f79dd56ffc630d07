"""--feedbench-against=baseline, and the command that a stored comparison suggests. The numbers are seeded."""

import shlex

import pytest

from feedbench.compare.judge.confirmation import OUTSIDE, confirmed
from feedbench.compare.sampling import FEWEST_PROCESSES
from feedbench.model.runs import Case
from feedbench.model.verdict import Verdict
from feedbench.plugin.command_line import rewritten, suite_arguments
from support.repository import TEST, Repository

BASELINE, COMPARE = "--feedbench-against=baseline", "--benchmark-compare"
OTHER_CPU = {"SEEDED_CPU": "Another CPU"}
UNTIMED = "TIMES WERE NOT COMPARED"


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "mon projet é").use_seeded_sides()


@pytest.fixture
def known(repository):
    done = repository.pytest(BASELINE)
    assert (done.returncode, "First run" in done.output, repository.interleaved()) == (0, True, []), done.output
    return repository


def epoch(repository):
    verdict = repository.cases()[TEST]["verdicts"]["epoch_s"]
    return verdict["outcome"], verdict.get("basis")


def suggested(done):
    (line,) = (line for line in done.stdout.splitlines() if "-m pytest" in line)
    return line.partition(": ")[2]


def test_on_another_cpu_a_night_judges_times_and_can_be_accepted(known):
    known.commit("harmless")
    done = known.feedbench("nightly", "tests", env=OTHER_CPU)
    assert (done.returncode, epoch(known)) == (0, ("unchanged", "turns")), done.output
    assert UNTIMED not in done.output + (known.root / "reports/summary.md").read_text()

    known.commit("8% slower", "seconds = 1.08")
    done = known.feedbench("nightly", "tests", env=OTHER_CPU)
    assert (done.returncode, epoch(known)) == (1, ("regressed", "turns")), done.output
    assert "found by an interleaved comparison (epoch_s): same bytes, longer wait for input; changed: c" in done.output
    assert known.feedbench("accept").returncode == 0


def test_every_case_is_interleaved_within_its_own_budget(repository):
    test = 'import pytest\n@pytest.mark.parametrize("n", range(12))\ndef test(feed, n): feed("seeded.py:input")'
    repository.write("tests/test_feed.py", test)
    repository.commit("twelve cases")
    assert repository.pytest(COMPARE).returncode == 0
    repository.commit("harmless")
    assert repository.pytest("--feedbench-confirm").returncode == 0
    assert repository.interleaved() == []
    assert repository.pytest(BASELINE, "--feedbench-budget=1s").returncode == 0
    assert len(repository.interleaved()) == 12 * FEWEST_PROCESSES
    assert {case["verdicts"]["epoch_s"]["basis"] for case in repository.cases().values()} == {"turns"}


def test_with_the_same_software_it_runs_only_on_other_hardware(known):
    done = known.pytest(BASELINE)
    assert (done.returncode, epoch(known), known.interleaved()) == (0, ("unchanged", "stored"), [])
    assert "The stored comparison was used: no package, commit or hardware differs" in done.output

    done = known.pytest(BASELINE, env=OTHER_CPU)
    assert (done.returncode, epoch(known)) == (0, ("unchanged", "turns"))
    assert "The stored comparison was used" not in done.output


def test_what_cannot_be_undone_leaves_the_times_uncompared(known):
    assert known.pytest("--benchmark-save=driver", env={"SEEDED_DRIVER": "550"}).returncode == 0
    known.commit("harmless")
    done = known.pytest(BASELINE, env={**OTHER_CPU, "SEEDED_DRIVER": "570"})
    assert (done.returncode, epoch(known)) == (0, ("not-measured", None)), done.output
    assert UNTIMED in done.output
    assert "could not undo driver 550 -> 570" in done.output
    assert suggested(done).endswith("--feedbench-against=git:" + known.git("rev-parse", "HEAD~1")[:12])


def test_a_case_that_was_not_interleaved_is_counted_as_untimed(repository):
    repository.write("tests/untracked.py", "")
    repository.write("tests/test_more.py", 'def test(feed): feed("untracked.py:input")')
    assert repository.pytest(COMPARE).returncode == 0
    repository.commit("add the rest")
    done = repository.pytest(BASELINE, env=OTHER_CPU)
    assert f"{UNTIMED} for 1 of 2 cases" in done.output
    assert "not measured interleaved: on the side 'baseline': does not exist on this side" in done.output


def test_merge_keeps_interleaved_verdicts_from_any_hardware(repository):
    repository.write("tests/test_more.py", 'def test(feed): feed("seeded.py:input")')
    repository.commit("two cases")
    assert repository.pytest(COMPARE).returncode == 0
    repository.commit("slower", "seconds = 1.3")
    for shard in "12":
        options = (f"--feedbench-shard={shard}/2", f"--feedbench-json={shard}.json")
        repository.pytest(BASELINE, *options, env={"SEEDED_CPU": f"CPU {shard}"})
    done = repository.feedbench("merge", "1.json", "2.json")
    assert (done.returncode, UNTIMED in done.output) == (1, False), done.output
    assert [case["verdicts"]["epoch_s"]["outcome"] for case in repository.cases().values()] == ["regressed"] * 2
    lenient = repository.feedbench("merge", "1.json", "2.json", "--limit=time=80%")
    assert lenient.returncode == 0, lenient.output


@pytest.mark.parametrize(("edits_in_baseline", "side"), [("", "baseline"), ("# not committed", "git:HEAD")])
def test_the_suggested_command_finds_what_the_stored_comparison_could_not(repository, edits_in_baseline, side):
    repository.write("tests/seeded.py", edits_in_baseline)
    assert repository.pytest(COMPARE, "--feedbench-track=a b").returncode == 0
    repository.write("tests/seeded.py", "seconds = 1.3")
    arguments = ("tests/test_feed.py", COMPARE, "--benchmark-autosave", "--feedbench-track=a b")
    done = repository.pytest(*arguments, env=OTHER_CPU)
    assert (done.returncode, UNTIMED in done.output) == (0, True), done.output
    command = suggested(done)
    assert command.endswith(f"tests/test_feed.py '--feedbench-track=a b' --feedbench-against={side}")
    again = repository.run("sh", "-c", command, env=OTHER_CPU)
    assert (again.returncode, "REGRESSED" in again.output) == (1, True), again.output


def test_the_suggested_command_of_the_built_in_suite_is_feedbench_run():
    arguments = [*suite_arguments(), "-k", "conv or images", "--benchmark-save", "x", COMPARE, "7", "--junitxml=a"]
    command = rewritten(arguments, "7", [BASELINE], without=())
    assert shlex.split(command) == ["feedbench", "run", "-k", "conv or images", BASELINE]


@pytest.mark.parametrize(
    ("name", "stored", "turns", "gaps", "outcome", "basis"),
    [
        ("epoch_s", "unchanged", "regressed", ["driver"], "regressed", "turns"),
        ("epoch_s", "unchanged", "inconclusive", [], "inconclusive", "turns"),
        ("epoch_s", "improved", "unchanged", [], "unchanged", "turns"),
        ("epoch_s", "inconclusive", "unchanged", ["driver"], "inconclusive", "stored"),
        ("epoch_s", "regressed", "inconclusive", [], "regressed", "stored"),
        ("epoch_s", "different-work", "unchanged", [], "different-work", "stored"),
        ("epoch_s", "unchanged", "not-measured", [], "unchanged", "stored"),
        ("peak_rss_bytes", "not-measured", "regressed", [], "regressed", "turns"),
        ("peak_rss_bytes", "not-measured", "unchanged", ["driver"], "not-measured", "stored"),
        ("peak_rss_bytes", "unchanged", "regressed", [], "unchanged", "stored"),
    ],
)
def test_which_verdict_counts_when_every_metric_is_interleaved(name, stored, turns, gaps, outcome, basis):
    before = Case("a", verdicts={name: Verdict(stored, ratio=1.3, basis="stored")})
    after = Case("a", verdicts={name: Verdict(turns, ratio=1.3, basis="turns")})
    verdict = confirmed(before, after, [], gaps, every_metric=True).verdicts[name]
    assert (verdict.outcome, verdict.basis) == (outcome, basis)


@pytest.mark.parametrize(
    ("turns", "cause"),
    [
        ("regressed", "confirmed by an interleaved comparison (epoch_s): Cache was removed"),
        ("inconclusive", "the stored cause"),
        ("unchanged", OUTSIDE),
    ],
)
def test_the_cause_comes_from_the_comparison_that_saw_the_regression(turns, cause):
    before = Case("a", verdicts={"epoch_s": Verdict("regressed", ratio=1.3)}, cause="the stored cause")
    after = Case("a", verdicts={"epoch_s": Verdict(turns, ratio=1.3)}, cause="Cache was removed")
    assert confirmed(before, after, [], every_metric=True).cause == cause


def test_an_inconclusive_time_gets_a_command_that_suits_what_changed(repository):
    test = 'import os\ndef test_input(feed): feed("seeded.py:input", params={"seconds": float(os.environ["SLOWER"])})'
    repository.write("tests/test_feed.py", test)
    repository.commit("obey a variable")
    few = ("--feedbench-processes=1", "--feedbench-budget=0s", "--feedbench-limit=time=0.1%")
    assert repository.pytest(COMPARE, *few, env={"SLOWER": "1"}).returncode == 0

    done = repository.pytest(COMPARE, *few, env={"SLOWER": "1.02"})
    assert epoch(repository) == ("inconclusive", "stored")
    assert suggested(done).endswith(f"time=0.1% --feedbench-processes=16 {COMPARE}")
    repository.commit("anything")
    assert suggested(repository.pytest(COMPARE, *few, env={"SLOWER": "1.02"})).endswith(BASELINE)


def test_only_a_verbose_run_logs_its_reference_and_its_sampling(seeded):
    seeded.write("tests/test_feed.py", "def test_it(feed): feed('seeded.py:input')")
    verbose, quiet = (seeded.pytest("--benchmark-compare", *more) for more in (["-v"], []))
    assert "the reference is the built-in reference counts (first)" in verbose.stdout
    assert "sampling stops after 12 processes" in verbose.stdout
    assert "debug " not in quiet.output
