import json

import pytest

from feedbench.cli import main
from feedbench.model.runs import Suite
from feedbench.store.document import to_document
from feedbench.store.files import read_run, write_json
from feedbench.store.store import Store
from support import runs


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The command's SIGTERM handler would outlive the test.
    monkeypatch.setattr("signal.signal", lambda *_: None)
    store = Store(tmp_path / "reports")
    store.keep_latest(night(30))
    return store


def night(day, epoch_s=0.5, **fields):
    return runs.make_run(runs.make_case("conv/cache/fit", epoch_s, seed=day), day=day, **fields)


def page(store):
    return (store.root / "report.html").read_text(encoding="utf-8")


def test_the_page_gathers_history_steps_versions_and_tracks(store, capsys):
    for day in range(30):
        older = {"software": runs.software("2.21.0")} if day < 15 else {}
        store.save(night(day, (0.35 if older else 0.7) * (1 + day % 3 / 100), **older), "nightly")
    store.accept(night(3, suite=Suite(track="oldest")))
    store.accept(night(3, suite=Suite("full", track="unrelated")))

    assert main(["report"]) == 0

    assert str(store.root / "report.html") in capsys.readouterr().out
    for expected in ("31 runs", "Change of 2.0x on 2025-01-21", "TensorFlow 2.21.0, 2025-01-20", "oldest, 2025-01-09"):
        assert expected in page(store)
    assert "unrelated" not in page(store)


@pytest.mark.parametrize(
    ("arguments", "path", "start"),
    [
        (["--output", "dé jà/a.MD"], "dé jà/a.MD", "## feedbench: 1 case regressed"),
        (["--output", "a.csv"], "a.csv", "started,group"),
        (["--output", "a.json"], "a.json", "[\n"),
        (["--output", "a.txt", "--format", "html"], "a.txt", "<!DOCTYPE html>"),
        (["--format", "csv"], "reports/report.csv", "started,group"),
    ],
)
def test_a_named_run_is_written_in_the_format_of_its_suffix(store, tmp_path, arguments, path, start):
    saved = store.save(runs.red_run(), "red")

    assert main(["report", "red", "--json", "run.json", *arguments]) == 0

    assert (tmp_path / path).read_text(encoding="utf-8").startswith(start)
    assert read_run(tmp_path / "run.json") == saved


def test_with_adds_remedies_and_sides(store, tmp_path):
    write_json(tmp_path / "diagnosis.json", to_document(runs.diagnosed_run()))
    write_json(tmp_path / "versus.json", to_document(runs.sides_run()))

    assert main(["report", "--with", "diagnosis.json", "--with", "versus.json"]) == 0

    assert "dataset = dataset.cache()" in page(store)
    assert "+40% REGRESSED" in page(store)


def test_damaged_files_in_the_store_cost_a_warning_and_not_the_page(store, capsys):
    store.accept(store.save(night(1), "nightly"))
    damaged = list(store.root.glob("*/*.json"))
    for path in damaged:
        path.write_text("{")

    assert main(["report"]) == 0

    warned = capsys.readouterr().err
    assert [path.name in warned and path.name in page(store) for path in damaged] == [True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nope"], "neither a file nor a run"),
        (["--storage", "empty"], "there is no run in"),
        (["--output", "a.pdf"], "give --format"),
        (["--output", "reports", "--format", "html"], "it is a folder"),
        (["--output", "reports/latest.json"], "holds a run"),
        (["--output", "a.json", "--json", "a.json"], "--json would replace"),
        (["--with", "nope.json"], "cannot read nope.json"),
        (["--with", "reports/latest.json", "--format", "csv"], "HTML page only"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(store, tmp_path, capsys, arguments, message):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()

    assert main(["report", *arguments]) == 2

    assert message in capsys.readouterr().err
    assert contents() == before


def test_standard_output_holds_the_report_alone(store, capfd):
    assert main(["report", "--format", "chart", "--output", "/dev/stdout"]) == 0

    assert json.loads(capfd.readouterr().out)[0]["name"] == "conv/cache/fit: epoch"
