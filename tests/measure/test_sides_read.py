"""What an interleaved comparison reads and counts before it times anything."""

from dataclasses import replace

import pytest

from feedbench.compare.interleaved import measure_interleaved
from feedbench.measure import prepared
from feedbench.measure.request import Request
from feedbench.measure.runner import MeasureOptions, Runner
from feedbench.model.runs import Case
from support.measuring import counted, pipeline, surveyed

pytestmark = pytest.mark.tensorflow


@pytest.mark.parametrize(("name", "further_reads"), [("pipelines:healthy", 0), ("input_kinds:unseeded", 2)])
def test_sides_read_again_only_if_they_disagree(pool, side, tmp_path, monkeypatch, name, further_reads):
    reads, read = [], prepared.read_in_new_process
    monkeypatch.setattr(prepared, "read_in_new_process", lambda *arguments: reads.append(1) or read(*arguments))
    runner = Runner(pool, MeasureOptions(project=tmp_path), print)
    request = Request(Case("case"), pipeline(name, loop="step"))
    _, second = measure_interleaved(runner, request, [side, replace(side, label="other")], (), 1.0, 1)
    assert len(reads) == further_reads
    assert second.verdicts["examples"].outcome == "unchanged"
    assert (second.checksum is None) == bool(further_reads)


def test_bytes_that_are_counted_in_a_hurry_are_marked_and_agree_with_the_whole_count(pool, side):
    healthy = pipeline("pipelines:healthy", "pipelines:model")
    whole = counted(pool, side, healthy)[1]["h2d_bytes"]
    hurried = surveyed(pool, side, healthy).prepared.count_copies(longest_s=0.01).readings["h2d_bytes"]
    assert (whole.estimated, hurried.estimated) == (False, True)
    assert hurried.value == pytest.approx(whole.value, rel=0.01)
