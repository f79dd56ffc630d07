"""Nights of seeded timings through the real judge, store and reports, by way of `feedbench merge`."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from feedbench.ci.nightly import close_night, step_notes
from feedbench.cli import main
from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Case, Hardware
from feedbench.store.document import to_document
from feedbench.store.store import Store
from support.machine import Machine, case_of, run_of

KILLED_WHILE_SAVING = """
import os, signal, sys
from feedbench.cli import main
os.replace = os.rename = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


def written(folder, run, name="part.json"):
    (folder / name).write_text(json.dumps(to_document(run)))
    return name


def quiet_machine():
    return Machine(0, run_mood=0.03, process_mood=0.03, drift=0.003, process=0.01, epoch=0.02)


def test_a_month_of_nights(folder):
    machine, store, colours = quiet_machine(), Store(folder / "reports"), ""
    for day in range(30):
        stepped = 1.4 if day >= 8 else 1
        crept = 1.02 ** max(0, day - 17)
        cases = machine.case("steps", step=0.06 * stepped, input=0), machine.case("creeps", step=0.06 * crept, input=0)
        merge = ["merge", written(folder, run_of(day, *cases, covers=("",)))]
        if day == 14:
            killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *merge], check=False)
            assert killed.returncode == -signal.SIGKILL
            colours += "k"
        elif day == 16:
            twin = replace(run_of(day, *cases), started="2026-01-17T02:00:01+00:00")
            commands = (merge, ["merge", written(folder, twin, "twin.json")])
            jobs = [subprocess.Popen([sys.executable, "-m", "feedbench", *words]) for words in commands]
            colours += "".join(".R"[job.wait()] for job in jobs)
        else:
            colours += ".R"[main(merge)]
        if day == 11:
            (note,) = step_notes(store, store.latest())
            assert "steps" in note
            assert "2026-01-09, in run 0009" in note
            assert main(["accept"]) == 0
            assert step_notes(store, store.latest()) == []

    # 1.02 ** 5 is within noise of the limit of 10%, so that night may be either.
    assert colours[:23] + "?" + colours[24:] == "........RRRR..k........?RRRRRRR"
    history, warnings = store.history(store.latest().suite, store.latest().hardware)
    assert ([int(run.label[:4]) for run in history], warnings) == (list(range(1, 31)), [])
    assert [case.id for case in history[-1].cases if case.red] == ["creeps"]
    assert len(store.acceptances(history[0].suite, history[0].hardware)) == 2
    assert {path.name for path in store.root.rglob(".*")} == {".gitignore", ".lock"}


def test_shards_are_judged_as_one_run(folder, capsys):
    machine = quiet_machine()
    assert main(["merge", written(folder, run_of(0, *map(machine.case, "abc")))]) == 0
    doubled = case_of("b", machine.case().samples, h2d_bytes=1_064_960)
    first = written(folder, run_of(1, machine.case("a"), shard=(1, 2), covers=("",)), "1.json")
    second = written(folder, run_of(1, doubled, shard=(2, 2), covers=("",)), "2.json")

    assert main(["merge", first]) == 2
    assert "shard 2/2 is absent" in capsys.readouterr().err
    assert main(["merge", first, second, second]) == 2
    assert "measured twice" in capsys.readouterr().err
    assert main(["merge", first, second, "--save", "red"]) == 1
    store = Store(folder / "reports")
    failing = {c.id: [v.outcome for v in c.verdicts.values() if v.fails] for c in store.latest().cases}
    assert failing == {"a": [], "b": ["regressed"], "c": ["missing"]}
    assert store.baselines()[0].started == run_of(0).started


def test_a_shard_on_other_hardware_keeps_its_counts_and_loses_its_times(folder, capsys):
    machine = quiet_machine()
    main(["merge", written(folder, run_of(0, *map(machine.case, "ab")))])
    slow = run_of(1, machine.case("b", step=1.0), hardware=Hardware("Simulated CPU", 1.0))
    assert main(["merge", written(folder, slow, "1.json"), written(folder, run_of(1, machine.case("a")))]) == 0
    assert "TIMES WERE NOT COMPARED for 1 of 2 cases" in capsys.readouterr().out
    verdicts = Store(folder / "reports").latest().cases[0].verdicts
    assert (verdicts["epoch_s"].outcome, verdicts["h2d_bytes"].outcome) == ("not-measured", "unchanged")

    assert main(["accept"]) == 0
    assert "kept     b: this run did not time it" in capsys.readouterr().out
    assert main(["merge", written(folder, run_of(2, machine.case("a"), machine.case("b", step=1.0)))]) == 1


def test_a_night_is_in_the_history_once_however_often_it_is_saved(folder):
    machine, store = quiet_machine(), Store(folder / "reports")
    store.accept(run_of(0, *map(machine.case, "ab")))
    shards = [run_of(day, machine.case(name), shard=(day, 2)) for day, name in enumerate("ab", start=1)]
    files = [written(folder, store.save(shard, None), f"{shard.shard[0]}.json") for shard in shards]
    assert main(["merge", *files]) == main(["merge", *files, "--save", "again"]) == 0
    assert [run.label for run in store.history(shards[0].suite, shards[0].hardware)[0]] == ["0004_again"]


def test_a_run_does_not_vouch_for_itself(folder, capsys):
    part = written(folder, run_of(0, quiet_machine().case()))
    assert main(["merge", part]) == 0
    for command in (["merge", part], ["compare", "1", "latest"]):
        assert main(command) == 2
        assert "would be compared with itself" in capsys.readouterr().err


def test_a_first_run_of_users_tests_does_not_claim_the_shipped_counts(folder, capsys):
    assert main(["merge", written(folder, run_of(0, quiet_machine().case("test_mine.py::test")))]) == 0
    assert "as there is no baseline" in capsys.readouterr().out


def test_a_shard_cannot_prune_the_cases_of_the_others(folder, capsys):
    machine = quiet_machine()
    main(["merge", written(folder, run_of(0, *map(machine.case, "ab")))])
    assert main(["accept", "--prune", written(folder, run_of(1, machine.case("a"), shard=(1, 2)))]) == 2
    assert "it is a shard" in capsys.readouterr().err
    assert [case.id for case in Store(folder / "reports").baselines()[0].cases] == ["a", "b"]


def test_the_result_of_versus_is_no_shard(folder, capsys):
    sides = [replace(quiet_machine().case(), side=side) for side in ("2.15", "2.22")]
    assert main(["merge", written(folder, run_of(0, *sides))]) == 2
    assert "holds several sides" in capsys.readouterr().err
    assert not Store(folder / "reports").exists()


def test_a_night_that_cannot_be_accepted_still_has_its_reports(folder):
    store = Store(folder / "reports")
    with pytest.raises(FeedbenchError, match="it measured no case"):
        close_night(store, run_of(0, Case("a", "failed", "killed")), accept=True, prune=False)
    assert all("NOT accepted" in (store.root / name).read_text() for name in ("report.html", "summary.md"))


def test_compare_judges_saved_runs_against_the_first(folder, capsys):
    machine, store = quiet_machine(), Store(folder / "reports")
    for day, (name, step) in enumerate([("tf215", 0.04), ("tf219", 0.04), ("tf222", 0.08)]):
        store.save(run_of(day, machine.case(step=step), tensorflow=f"2.{name[3:]}.0"), name)
    store.save(run_of(4, machine.case("renamed")), "other")

    assert main(["compare", "tf215", "2"]) == 0
    assert main(["compare", "tf215", "tf222", "--limit", "time=150%"]) == 0
    assert main(["compare", "tf215", "tf219", "tf222", "--json", "out.json"]) == 1
    assert "tensorflow 2.15.0 -> 2.22.0" in capsys.readouterr().out
    cases = json.loads((folder / "out.json").read_text())["cases"]
    outcomes = [(case["side"], case["verdicts"].get("epoch_s", {}).get("outcome")) for case in cases]
    assert outcomes == [("tf215", None), ("tf219", "unchanged"), ("tf222", "regressed")]
    assert main(["compare", "tf215", written(folder, run_of(5, machine.case(), complete=False))]) == 2
    assert main(["compare", "tf215", "other"]) == 2
    assert "nothing was compared" in capsys.readouterr().err
