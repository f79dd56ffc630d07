import argparse
import json

import pytest

from feedbench.cli import main
from feedbench.cli.storage import add_storage_option, open_store
from feedbench.model.errors import FeedbenchError
from feedbench.model.runs import Case
from feedbench.model.verdict import Verdict
from feedbench.store.store import Store
from support.stored import SUITE, XEON, case, run


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return Store(tmp_path / "reports")


def root_for(*words):
    parser = argparse.ArgumentParser()
    add_storage_option(parser)
    return open_store(parser.parse_args(words)).root


def test_accepting_the_latest_run_says_what_changed(store, capsys, tmp_path):
    store.accept(run(case("a"), case("b"), case("c")))
    red = case("a", 2.0, verdicts={"epoch_s": Verdict("regressed")})
    store.keep_latest(run(red, Case("b", "skipped", "x"), case("d"), day=2))

    assert main(["accept", "--prune", "--json", "out/accepted.json"]) == 0

    output = capsys.readouterr().out
    assert "1 added, 1 replaced, 1 kept, 1 dropped" in output
    assert "was red  a: epoch_s regressed" in output
    changes = json.loads((tmp_path / "out/accepted.json").read_text())["changes"]
    assert changes == {"added": ["d"], "replaced": ["a"], "kept": ["b"], "dropped": ["c"]}
    assert store.baseline(SUITE, XEON).cases[0].value("epoch_s") == 2.0


@pytest.mark.parametrize(
    ("words", "message"),
    [(["stopped"], "interrupted"), (["nope"], "0002_good"), (["good", "--json", "."], "it is a folder")],
)
def test_a_refusal_changes_nothing(store, capsys, words, message):
    store.save(run(complete=False), "stopped")
    store.save(run(), "good")

    assert main(["accept", *words]) == 2
    assert message in capsys.readouterr().err
    assert store.baselines() == []


def test_the_default_store_is_the_projects_once_it_has_one(store, tmp_path, monkeypatch):
    (tmp_path / "tox.ini").write_text("[pytest]\n")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/pyproject.toml").write_text("[project]\n")
    monkeypatch.chdir(tmp_path / "sub")
    assert root_for() == tmp_path / "sub/reports"

    store.keep_latest(run())
    assert root_for() == store.root


def test_the_storage_is_spelled_as_for_pytest_benchmark(store, tmp_path):
    assert root_for("--benchmark-storage=file://./x") == root_for("--storage", f"file://{tmp_path}/x") == tmp_path / "x"
    with pytest.raises(FeedbenchError, match="must be a folder"):
        root_for("--storage", "elasticsearch+https://example.invalid/index")
