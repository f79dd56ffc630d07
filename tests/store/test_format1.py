"""tests/data/format1 is a store as format 1 wrote it. It is never written again: every release must open it."""

from dataclasses import replace
from pathlib import Path

import pytest

from feedbench.model.runs import Exhibits, Run
from feedbench.store.document import to_document
from feedbench.store.files import read_document, read_run
from feedbench.store.names import baseline_name
from feedbench.store.store import Store
from support.stored import format1_run

STORE = Store(Path(__file__).parents[1] / "data/format1")
RUN = format1_run()


def part_of(new, old):
    """`new` without the keys that `old` lacks."""
    if isinstance(old, dict):
        return {key: part_of(new[key], item) for key, item in old.items()}
    if isinstance(old, list):
        return [part_of(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_the_saved_run_opens_whole():
    assert STORE.history(RUN.suite, RUN.hardware) == ([RUN], [])


def test_the_baseline_opens_whole():
    baseline = STORE.baseline(RUN.suite, RUN.hardware)

    entry = replace(RUN.cases[0], verdicts={}, cause=None, exhibits=Exhibits(), origin=RUN.label)
    others = {RUN.label: RUN.software}
    assert baseline == Run(RUN.suite, RUN.hardware, RUN.software, RUN.started, (entry,), label=RUN.label, others=others)
    assert STORE.acceptances(RUN.suite, RUN.hardware) == [RUN.started]
    assert (STORE.root / "baselines" / baseline_name(RUN.suite, RUN.hardware)).is_file()


def test_a_program_written_against_format_1_finds_every_key():
    frozen = read_document(next(STORE.root.glob("*/0001_nightly.json")))

    assert part_of(to_document(RUN), frozen) == frozen


def test_a_history_of_times_holds_the_same_timings():
    ([run], []) = STORE.history(RUN.suite, RUN.hardware, times_only=True)

    assert (run.cases[0].samples, run.cases[0].value("epoch_s")) == (RUN.cases[0].samples, 0.412)
    assert (list(run.cases[0].readings), run.cases[0].verdicts) == (["epoch_s"], {})


@pytest.mark.parametrize("file", sorted(STORE.root.parent.glob("format1_*/*/*.json")), ids=lambda file: file.parts[-3])
def test_what_a_release_has_measured_opens_whole(file):
    """Release 1a2f60e wrote format1_measured, and 7c4105e wrote format1_revision4."""
    stored = read_document(file)
    stored.pop("accepted", None)
    assert part_of(to_document(read_run(file)), stored) == stored
